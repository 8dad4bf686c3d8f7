// A thread's table of results, for keys that come in much the same order again and again.
//
// The job's own work between two allocations empties the processor's caches, so a hash table would miss them
// at every lookup. Here each entry remembers the two that last followed it, and those are fetched while the
// job computes. The hash table is consulted only when the order changes.
#pragma once

#include <array>
#include <deque>

#include "format/base/hash.h"

namespace gpumemtrace {

template <typename Value, size_t kMaxEntries>
class Memo {
 public:
  Memo() = default;
  Memo(const Memo&) = delete;

  // A new key gets a default Value, and may make it forget all others. Until then the result stays valid.
  [[gnu::always_inline]] Value& operator[](Digest key) {
    if (latest_->key == key) return latest_->value;
    const auto [first, second] = latest_->followers;
    latest_ = first->key == key ? first : second->key == key ? second : &look_up(key);
    for (const Entry* follower : latest_->followers) {
      for (size_t at = 0; at < sizeof(Entry); at += kLineBytes)
        __builtin_prefetch(reinterpret_cast<const char*>(follower) + at);
    }
    return latest_->value;
  }

 private:
  static constexpr size_t kLineBytes = 64;
  struct alignas(kLineBytes) Entry {
    Digest key;
    std::array<Entry*, 2> followers;
    Value value{};
  };

  [[gnu::noinline]] Entry& look_up(Digest key) {
    if (entries_.size() == kMaxEntries) {
      latest_ = &(start_ = blank(kNoKey));
      by_hash_.clear();
      entries_.clear();
    }
    Entry*& entry = by_hash_[key.low ^ KeyHash()(key.high)];
    if (!entry || entry->key != key) entry = &entries_.emplace_back(blank(key));
    latest_->followers = {entry, latest_->followers.front()};
    return *entry;
  }

  Entry blank(Digest key) { return {key, {&start_, &start_}}; }

  static constexpr Digest kNoKey{UINT64_MAX, UINT64_MAX};
  Entry* latest_ = &start_;
  Entry start_ = blank(kNoKey);
  std::deque<Entry> entries_;
  HashMap<uint64_t, Entry*> by_hash_;
};

}  // namespace gpumemtrace
