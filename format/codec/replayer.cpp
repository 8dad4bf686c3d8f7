#include "format/codec/replayer.h"

#include "format/codec/censor.h"

namespace gpumemtrace {
namespace {

// Generous, because a job may really keep thousands of deep stacks alive that differ in one frame.
constexpr uint64_t kExpansionAllowance = 512 << 20;

}  // namespace

void Replayer::read(Record type, std::string_view payload) {
  if (type == Record::epoch) {
    state.ledger.tidy();
    definition_reader.forget();
  }
  if (type == Record::fact) read_fact(ByteReader(payload));
  if (type == Record::heap) read_heap(ByteReader(payload));
  if (type == Record::module) read_module(ByteReader(payload));
  definition_reader.read(type, payload);
}

void Replayer::read_fact(ByteReader in) {
  const std::string_view name = in.text(), value = in.text();
  const auto kept = censor_in_force ? censor_in_force->edited_fact(name, value) : std::string(value);
  if (!kept) return;
  const auto [fact, is_new] = state.facts.try_emplace(std::string(name));
  const size_t before = fact->second.capacity();
  fact->second = *kept;
  lasting_text_bytes_ += (is_new ? name.size() : 0) + fact->second.capacity() - before;
}

void Replayer::read_heap(ByteReader in) {
  const uint64_t id = in.number();
  const std::string_view name = in.text().substr(0, kMaxTextBytes);
  const int64_t device = in.signed_number();
  const uint64_t parent = in.number();
  if (id == 0 || id >= kMaxHeaps || parent >= id || device < kHost || device >= kMaxDevices)
    throw FormatError("a heap is out of range");
  const Heap heap{std::string(name), static_cast<int16_t>(device), static_cast<HeapId>(parent)};
  if (state.heaps.size() <= id) state.heaps.resize(id + 1);
  if (state.heaps[id] && state.heaps[id] != heap) throw FormatError("a heap is defined in two ways");
  state.heaps[id] = heap;
}

void Replayer::read_module(ByteReader in) {
  const uint64_t id = in.number();
  if (id == 0 || id >= kMaxModules) throw FormatError("a module is out of range");
  const auto read_text = [&] { return std::string(in.text().substr(0, kMaxTextBytes)); };
  const auto bytes_of = [](const ModuleRef& named) {
    return named ? named->path.size() + named->type.size() : 0;
  };
  ModuleRef module = std::make_shared<const ModuleName>(ModuleName{read_text(), read_text()});
  if (state.modules.size() <= id) state.modules.resize(id + 1);
  lasting_text_bytes_ += bytes_of(module) - bytes_of(state.modules[id]);
  state.modules[id] = std::move(module);
}

void Replayer::check_expansion(uint64_t stored_bytes) const {
  const uint64_t footprint = definition_reader.footprint() + lasting_text_bytes_ +
                             kBytesPerItem * (state.ledger.item_count() + state.facts.size());
  if (footprint > kExpansionAllowance + kExpansionPerStoredByte * stored_bytes)
    throw FormatError("it expands to more memory than a file of its size may take");
}

}  // namespace gpumemtrace
