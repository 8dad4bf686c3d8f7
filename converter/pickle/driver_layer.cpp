#include "converter/pickle/driver_layer.h"

#include "converter/symbols/owner.h"
#include "converter/symbols/pickled_words.h"

namespace gpumemtrace {
namespace {

// Above every real address, and well within the integers that the viewer holds exactly.
constexpr uint64_t kFirstMadeUpAddress = uint64_t{1} << 50;

Layers layer_of(int device) { return device == kHost ? Layers::pinned : Layers::all; }

const char* kind_name(Memory memory) {
  for (const auto& [kind, name] : kMemoryKinds) {
    if (kind == memory) return name;
  }
  return "device memory";
}

}  // namespace

ShownEvent from_driver(ShownEvent shown, Memory memory) {
  shown.from_driver = {memory, shown.device == kHost};
  if (shown.device == kHost) shown.device = 0;
  return shown;
}

std::string ownership(const ShownEvent& shown, const SiteRef& site) {
  if (!shown.from_driver) return {};
  const auto [memory, on_host] = *shown.from_driver;
  if (memory == Memory::pool_idle)
    return std::string(kIdleInPool) + (on_host ? " of pinned host memory" : "");
  if (memory == Memory::variable && shown.context) return shown.context->name + ": " + kind_name(memory);
  return std::string(owner_of(site).name) + ": " + (on_host ? "pinned host memory" : kind_name(memory));
}

// A nested heap's segments stand for the blocks that back them, and an import is its exporter's memory.
bool DriverLayer::is_shown(const Allocation& block, int device) const {
  return !block.backs_nested_heap && block.memory != Memory::imported && layers_ == layer_of(device);
}

// A free is recorded after it has succeeded, and by then another thread's new block may lie on its bytes.
bool DriverLayer::is_displaced(const Allocation& block, int device) const {
  if (!has_address(block.memory)) return false;
  const auto there = memory_.blocks().find(block.address);
  return there == memory_.blocks().end() || !there->second.from_driver ||
         (device != kHost && there->second.device != device);
}

uint64_t DriverLayer::make_up_address(const Allocation& block) {
  const uint64_t address = made_up_ends_.empty() ? kFirstMadeUpAddress : made_up_ends_.rbegin()->second;
  made_up_ends_[address] = address + block.size;
  return made_up_addresses_[{block.heap, block.address}] = address;
}

void DriverLayer::allocate(const Allocation& block, ShownEvent shown, const SiteRef& site) {
  if (!is_shown(block, shown.device)) return;
  shown = from_driver(std::move(shown), block.memory);
  if (!has_address(block.memory)) shown.address = make_up_address(block);
  memory_.apply(segment_around(shown), site);
  if (block.memory != Memory::pool_idle) memory_.apply(shown, site);
}

void DriverLayer::free(const Allocation& block, ShownEvent shown, const SiteRef& site) {
  if (!is_shown(block, shown.device) || is_displaced(block, shown.device)) return;
  shown.address = block.address;
  shown.size = block.size;
  if (const auto made_up = made_up_addresses_.extract({block.heap, block.address})) {
    shown.address = made_up.mapped();
    made_up_ends_.erase(shown.address);
  }
  for (const Action action : {Action::free_completed, Action::segment_free}) {
    shown.action = action;
    memory_.apply(shown, site);
  }
}

// Among the devices' events, a failure on the host would read as device 0's. It is an annotation there.
void DriverLayer::fail(const RequestFailed& request, ShownEvent shown, const SiteRef& site) {
  if (layers_ == layer_of(shown.device)) memory_.apply(from_driver(std::move(shown), request.memory), site);
}

}  // namespace gpumemtrace
