#include "preload/sources/python/cycles.h"

#include <map>
#include <memory>
#include <set>
#include <utility>

#include "preload/platform/log.h"
#include "preload/platform/process.h"
#include "preload/platform/shield.h"

namespace gpumemtrace::python {

struct Collection {
  std::map<uint64_t, std::string> chains;  // by the address of a tensor's storage
  std::string first_chain;  // stands for memory with no tensor object, such as saved activations
  std::map<std::string, uint64_t> freed_bytes;
};

namespace {

constexpr size_t kMaxAnnounced = 20;

void announce(const Collection& ended) {
  auto& announced = part<AnnouncedCycles>().chains;
  for (const auto& [chain, bytes] : ended.freed_bytes) {
    if (announced.size() == kMaxAnnounced || !announced.insert(chain).second) continue;
    say(Level::quiet, "a reference cycle held " + format_size(bytes) + " until Python's collector ran" +
                          (chain.empty() ? "" : ": " + chain) + "; for its stacks, run: gpumemtrace leaks " +
                          shell_quoted(settings().dir));
  }
}

}  // namespace

void tell_of_collection(CollectionPhase phase, uint64_t address, const char* chain) {
  shielded([&] {
    if (phase == CollectionPhase::held && collection) {
      collection->chains.try_emplace(address, chain);
      if (collection->first_chain.empty()) collection->first_chain = chain;
      return;
    }
    const std::unique_ptr<Collection> ended(
        std::exchange(collection, phase == CollectionPhase::begin ? new Collection : nullptr));
    if (ended) announce(*ended);
  });
}

std::optional<std::string_view> count_if_collecting(uint64_t address, uint64_t size) {
  if (!collection) return std::nullopt;
  const auto known = collection->chains.find(address);
  const std::string& chain = known != collection->chains.end() ? known->second : collection->first_chain;
  collection->freed_bytes[chain] += size;
  return chain;
}

}  // namespace gpumemtrace::python
