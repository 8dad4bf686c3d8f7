// fuzz_seeds FOLDER: writes the first inputs of each fuzzer to a folder of its name.
#include <fcntl.h>

#include <filesystem>
#include <random>

#include "format/batch.h"
#include "format/checkpoint.h"
#include "format/facts.h"
#include "format/file.h"
#include "format/settings.h"
#include "tests/fuzz/recipe.h"

using namespace gpumemtrace;

namespace {

constexpr std::string_view kLineTable = "\x80\x01\xd8\x04\x05\xe8\x43\x02\xf0\x03\x01\x05\x06\xf8";

class Recipe {
 public:
  explicit Recipe(uint64_t seed) : random_(seed) {}

  std::string make() {
    for (uint64_t i = random_() % 4 * 20; i > 0; --i) next_event();
    for (uint64_t i = 1 + random_() % 2; i > 0; --i) add_segment();
    for (uint64_t i = random_() % 8; i > 0; --i) {
      add(Step::staged, static_cast<char>(Record::event) + std::string(bytes_of(next_event())));
    }
    return steps_.take();
  }

 private:
  void add(Step step, std::string_view payload) { append_record(steps_, static_cast<Record>(step), payload); }

  void add_segment() {
    add(Step::segment, epoch_record(state_.events));
    add(Step::checkpoint_end, make_checkpoint(state_).parts.front());
    ByteWriter records;
    append_record(records, Record::epoch, epoch_record(state_.events));
    append_record(records, Record::fact, fact_record(fact::kExitStatus, "1"));
    DefinitionWriter([&](Record type, std::string_view payload) {
      append_record(records, type, payload);
    }).define(site_);
    Batch batch{records.take(), {}};
    while (batch.events.size() < 10) batch.events.push_back(next_event());
    std::string raw;
    batch.encode(raw);
    add(Step::batch, raw);
  }

  Event next_event() {
    constexpr uint8_t kKinds[] = {0,  0,  0,  1,  2,  3,  3,  4,  5,  6,  8,  32, 32,
                                  33, 34, 35, 64, 64, 64, 65, 66, 67, 68, 69, 70};
    const auto kind = static_cast<Kind>(kKinds[random_() % std::size(kKinds)]);
    const uint64_t size = kind == Kind::step ? state_.step + 1 : 512 << random_() % 4;
    const Event event{.time_us = state_.events << 16,
                      .address = (1 + random_() % 6) << 10,
                      .size = size,
                      .rounded = size,
                      .site = 1,
                      .flags = kind == Kind::free_requested ? flag::kByCycleCollector : 0,
                      .device = is_marker(kind) ? kNoDevice : int16_t{0},
                      .kind = kind};
    state_.apply(event, site_);
    return event;
  }

  std::mt19937_64 random_;
  ByteWriter steps_;
  LiveState state_;
  SiteRef site_ = make_site(
      {.native = make_stack({{make_code({.path = "libnccl.so"}), 16}, {nullptr, 32}}),
       .python = make_stack({{make_code({11, "a.py", "forward", "", 1, std::string(kLineTable)}), 2, true}}),
       .label = "name"});
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) return 2;
  auto write = [&, number = 0](const char* fuzzer, std::string_view input) mutable {
    const auto folder = std::filesystem::path(argv[1]) / fuzzer;
    std::filesystem::create_directories(folder);
    File(folder / std::to_string(number++), O_WRONLY | O_CREAT | O_TRUNC).write(0, input);
  };
  for (uint64_t seed = 0; seed < 32; ++seed) write("trace", Recipe(seed).make());
  write("python_lines", "\x0b\x01\x02" + std::string(kLineTable));
  write("python_lines", "\x0a\x01\x02\x04\x01\x02\x80\x06\xff");
  for (const Variable& variable : variables()) {
    for (const char* value : {variable.default_value, "3,10-12", "1.5G", "python:a.b"}) {
      write("settings", std::string(variable.name) + "=" + value);
    }
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
