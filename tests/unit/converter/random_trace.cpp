// random_trace FOLDER SEED EVENTS [gaps] [nonsense]
//
// Writes the trace of a made-up job on two devices, and prints its live blocks at the end, one
// "address size" a line. With `nonsense`, events also contradict each other.
#include <algorithm>
#include <cstdio>
#include <random>

#include "tests/unit/converter/trace_builder.h"

namespace gpumemtrace {
namespace {

constexpr uint64_t kPage = 2 << 20;
constexpr uint64_t kPages =
    48;  // a third each: PyTorch's segments, its mapped pages, other libraries' memory
constexpr uint64_t kBlock = kPage / 8;
constexpr uint64_t kBase = uint64_t{0x7f} << 40;

class Job {
 public:
  Job(const char* folder, uint64_t seed) : trace_(folder), random_(seed) {}

  uint64_t below(uint64_t limit) { return random_() % limit; }
  TraceBuilder& trace() { return trace_; }

  void act() {
    const uint64_t page = below(kPages);
    Event event{.address = kBase + page * kPage,
                .size = kPage,
                .thread = static_cast<uint32_t>(1 + below(2)),
                .device = static_cast<int16_t>(page / 8 % 2)};
    const LiveState& state = trace_.state();
    if (below(50) == 0) {
      trace_.step(state.step + 1);
    } else if (page >= kPages / 3 * 2) {
      const bool live = state.cuda_allocations.contains({Memory::linear, event.address});
      add(event, live ? Kind::cuda_free : Kind::cuda_alloc);
    } else if (!state.segment_at(event.address)) {
      add(event, page < kPages / 3 ? Kind::segment_alloc : Kind::segment_map);
    } else if (below(40) == 0) {
      release_page(event, page < kPages / 3 ? Kind::segment_free : Kind::segment_unmap);
    } else {
      advance_block(event, event.address + below(kPage / kBlock) * kBlock);
    }
  }

  void talk_nonsense() {
    constexpr Kind kKinds[] = {
        Kind::alloc,        Kind::free_requested, Kind::free_completed, Kind::segment_alloc,
        Kind::segment_free, Kind::segment_map,    Kind::segment_unmap,  Kind::oom,
        Kind::cuda_alloc,   Kind::cuda_free,      Kind::cuda_oom,       Kind::range_end,
        Kind::region_begin, Kind::region_end,     Kind::range_begin,    Kind{200}};
    const auto sometimes_wild = [&](uint64_t value) { return below(10) == 0 ? random_() : value; };
    add({.address = sometimes_wild(kBase + below(kPages * 8) * kBlock),
         .size = sometimes_wild(below(20) * kBlock),
         .rounded = sometimes_wild(0),
         .stream = sometimes_wild(0),
         .flags = static_cast<uint32_t>(sometimes_wild(0)),
         .device = static_cast<int16_t>(sometimes_wild(below(3) - 1))},
        kKinds[below(std::size(kKinds))]);
  }

 private:
  void advance_block(Event event, uint64_t address) {
    const auto& blocks = trace_.state().blocks;
    if (const auto block = blocks.find(address); block != blocks.end()) {
      Event free = block->second.event;
      free.flags = 0;
      add(free, block->second.event.has(flag::kPendingFree) ? Kind::free_completed : Kind::free_requested);
      return;
    }
    event.address = address;
    event.size = 1 + below(kBlock);
    event.rounded = kBlock;
    add(event, Kind::alloc);
  }

  void release_page(const Event& page, Kind kind) {
    for (uint64_t address = page.address; address < page.address + kPage; address += kBlock) {
      while (trace_.state().blocks.contains(address)) advance_block(page, address);
    }
    add(page, kind);
  }

  // The stack tells the size, so that a test can see whether a block kept its own.
  void add(Event event, Kind kind) {
    event.kind = kind;
    SiteRef& site = sites_[event.size % std::size(sites_)];
    if (!site) {
      const auto code = make_code(
          {.python_minor = 11, .path = "caf\xe9.py", .name = std::to_string(event.size % std::size(sites_))});
      site = make_site({.python = make_stack({{code, 0, true}}), .label = "\xff"});
    }
    trace_.add(event, site);
  }

  TraceBuilder trace_;
  std::mt19937_64 random_;
  SiteRef sites_[100];
};

}  // namespace
}  // namespace gpumemtrace

int main(int argc, char** argv) try {
  if (argc < 4) return 2;
  const auto has = [&](std::string_view word) { return std::count(argv + 4, argv + argc, word) != 0; };
  gpumemtrace::Job job(argv[1], std::strtoull(argv[2], nullptr, 10));
  const uint64_t events = std::strtoull(argv[3], nullptr, 10);
  for (uint64_t turn = 1; job.trace().state().events < events; ++turn) {
    job.act();
    if (has("nonsense") && job.below(5) == 0) job.talk_nonsense();
    if (turn % (events / 8) == 0) job.trace().rotate();
    if (has("gaps") && turn % (events / 4) == events / 16) job.trace().lose_events();
  }
  job.trace().exit();

  const gpumemtrace::LiveState& state = job.trace().state();
  for (const auto& [address, block] : state.blocks) std::printf("%lu %lu\n", address, block.event.size);
  for (const auto& [key, held] : state.cuda_allocations)
    std::printf("%lu %lu\n", key.second, held.event.size);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
