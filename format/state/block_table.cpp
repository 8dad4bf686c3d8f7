#include "format/state/block_table.h"

namespace gpumemtrace {
namespace {

// So many buckets cost little, so up to here there are four for each block, and beyond it one.
constexpr size_t kCheapBuckets = 1 << 16;

uint32_t high_half(uint64_t value) { return value >> 32; }
uint32_t low_half(uint64_t value) { return static_cast<uint32_t>(value); }

// The products do not wait for each other, as a chain of hashes would.
template <typename... Word>
size_t hash_of_words(Word... words) {
  uint64_t sum = 0, factor = 1;
  ((sum += static_cast<uint64_t>(words) * (factor *= 0xd1342543de82ef95)), ...);
  return KeyHash()(sum);
}

}  // namespace

inline size_t BlockTable::Setting::hash() const {
  return hash_of_words(stream, pool.first, pool.second, step, size_high, requested_high, index_high,
                       time_high, thread, heap, memory);
}

inline size_t BlockTable::SharedNotes::Key::hash() const {
  return hash_of_words(reinterpret_cast<uintptr_t>(context), reinterpret_cast<uintptr_t>(variable),
                       reinterpret_cast<uintptr_t>(holder), role);
}

void BlockTable::expand(Place place, Block& into) const {
  const Packed& block = at(place);
  const Setting& setting = settings_[block.setting];
  static_cast<Allocation&>(into) = allocation(place);
  static_cast<BlockNotes&>(into) = notes(place);
  into.birth.index = born(place);
  into.birth.time_us = whole(setting.time_high, block.time_us);
  into.birth.step = setting.step;
  into.birth.site = site(place);
  into.birth.thread = setting.thread;
  into.free_pending = block.free_pending;
}

[[gnu::always_inline]] inline uint32_t BlockTable::share_notes(const ContextRef& context, BlockRole role,
                                                               const ContextRef& variable,
                                                               const HolderRef& holder) {
  return notes_.acquire(SharedNotes::Key{context.get(), variable.get(), holder.get(), role},
                        [&] { return SharedNotes{{context, role, variable, holder}}; });
}

void BlockTable::add(const Allocation& block, const Stamp& birth, const SiteRef& site,
                     const ContextRef& context) {
  if (size_ >= (buckets_.size() < kCheapBuckets ? buckets_.size() / 4 : buckets_.size())) grow_buckets();
  if (size_ / kPageBlocks == pages_.size()) pages_.emplace_back().reserve(kPageBlocks);
  const Setting setting{block.stream,
                        block.pool,
                        birth.step,
                        high_half(block.size),
                        high_half(block.requested),
                        high_half(birth.index),
                        high_half(birth.time_us),
                        birth.thread,
                        block.heap,
                        block.memory,
                        block.backs_nested_heap,
                        block.uncharged};
  Place& first = buckets_[bucket_of(block.address)];
  pages_[size_ / kPageBlocks].push_back(
      {block.address, low_half(block.size), low_half(block.requested), low_half(birth.index),
       low_half(birth.time_us), sites_.acquire(SharedSite::Key{site.get()}, [&] { return SharedSite{site}; }),
       share_notes(context, BlockRole::unknown, nullptr, nullptr),
       settings_.acquire(setting, [&] { return setting; }), /*free_pending=*/false, first});
  first = size_++;
}

void BlockTable::put(const Block& block) {
  if (const Place replaced = find(block.address); replaced != kNowhere) erase(replaced);
  add(block, block.birth, block.birth.site, block.context);
  const Place place = size_ - 1;
  if (block.free_pending) set_pending(place);
  if (block.role != BlockRole::unknown || block.variable || block.holder)
    change_notes(place, block.role, block.variable, block.holder);
}

void BlockTable::grow_buckets() {
  const size_t count = 2 * buckets_.size();
  buckets_ = std::vector<Place>();  // first, so that the two never take room together
  buckets_.assign(count, kNowhere);
  for (Place place = 0; place < size_; ++place)
    at(place).next = std::exchange(buckets_[bucket_of(at(place).address)], place);
}

inline BlockTable::Place& BlockTable::link_to(Place place) {
  Place* link = &buckets_[bucket_of(at(place).address)];
  while (*link != place) link = &at(*link).next;
  return *link;
}

// The last block fills the hole.
void BlockTable::erase(Place place) {
  Packed& block = at(place);
  settings_.release(block.setting);
  sites_.release(block.site);
  notes_.release(block.notes);
  link_to(place) = block.next;
  const Place last = --size_;
  if (place != last) {
    link_to(last) = place;
    block = at(last);
  }
  pages_[last / kPageBlocks].pop_back();
  // One spare page stays, for a job that goes to and fro across a page's end.
  if (pages_.size() > last / kPageBlocks + 2) pages_.pop_back();
}

void BlockTable::change_notes(Place place, BlockRole role, const ContextRef& variable,
                              const HolderRef& holder) {
  const uint32_t changed = share_notes(notes(place).context, role, variable, holder);
  notes_.release(std::exchange(at(place).notes, changed));
}

void BlockTable::describe(Place place, BlockRole role, const ContextRef& variable) {
  change_notes(place, role, variable ? variable : notes(place).variable, notes(place).holder);
}

void BlockTable::hold(Place place, const HolderRef& holder) {
  change_notes(place, notes(place).role, notes(place).variable, holder);
}

void BlockTable::tidy() {
  sites_.tidy();
  notes_.tidy();
}

}  // namespace gpumemtrace
