// Sixteen bytes for each of PyTorch's live blocks, by address.
//
// It is no library's table, because an entry must be fetched into the processor's cache before the lock that
// guards it is taken.
#pragma once

#include <atomic>
#include <utility>
#include <vector>

#include "format/base/hash.h"
#include "format/events/event.h"

namespace gpumemtrace::torch {

class RoleTable {
 public:
  struct Entry {
    uint64_t address;  // 0 in an empty place
    uint64_t requested : 48, heap_number : 10, role_number : 4, by_module : 1, has_details : 1;

    HeapId heap() const { return static_cast<HeapId>(heap_number); }
    BlockRole role() const { return static_cast<BlockRole>(role_number); }
  };
  static_assert(sizeof(Entry) == 16 && kMaxHeaps <= 1 << 10);

  // It alone needs no lock, since fetching from a table that has moved does no harm.
  void prefetch(uint64_t address) const {
    const uintptr_t entries = published_entries_.load(std::memory_order_relaxed);
    __builtin_prefetch(reinterpret_cast<const void*>(entries + home_of(address) * sizeof(Entry)), 1);
  }

  // Valid until an entry is added or erased.
  Entry* find(uint64_t address) {
    Entry& entry = place_of(address);
    return entry.address != 0 ? &entry : nullptr;
  }

  void put(const Entry& entry) {
    // A small table is kept sparse for speed, and a large one fuller for room.
    if ((size_ < kManyEntries ? 4 : 2) * size_ >= entries_.size()) [[unlikely]]
      grow();
    Entry& place = place_of(entry.address);
    size_ += place.address == 0;
    place = entry;
  }

  // The entries that had passed over it move up, so that every search still ends at the first empty place.
  void erase(Entry& entry) {
    size_t hole = &entry - entries_.data();
    for (size_t at = (hole + 1) & mask(); entries_[at].address != 0; at = (at + 1) & mask()) {
      if (((at - home_of(entries_[at].address)) & mask()) >= ((at - hole) & mask()))
        entries_[std::exchange(hole, at)] = entries_[at];
    }
    entries_[hole] = Entry();
    --size_;
  }

  size_t size() const { return size_; }

 private:
  static constexpr size_t kManyEntries = 1 << 14;

  size_t mask() const { return mask_.load(std::memory_order_relaxed); }
  size_t home_of(uint64_t address) const { return KeyHash()(address) & mask(); }

  Entry& place_of(uint64_t address) {
    size_t at = home_of(address);
    while (entries_[at].address != 0 && entries_[at].address != address) at = (at + 1) & mask();
    return entries_[at];
  }

  [[gnu::cold, gnu::noinline]] void grow() {
    const std::vector<Entry> old = std::exchange(entries_, std::vector<Entry>(2 * entries_.size()));
    mask_.store(entries_.size() - 1, std::memory_order_relaxed);
    published_entries_.store(reinterpret_cast<uintptr_t>(entries_.data()), std::memory_order_relaxed);
    for (const Entry& entry : old) {
      if (entry.address != 0) place_of(entry.address) = entry;
    }
  }

  std::vector<Entry> entries_ = std::vector<Entry>(2);
  std::atomic<size_t> mask_{1};
  std::atomic<uintptr_t> published_entries_{0};
  size_t size_ = 0;
};

}  // namespace gpumemtrace::torch
