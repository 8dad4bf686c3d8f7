// A thread's table of results, for keys that come in much the same order again and again.
//
// The job's own work between two allocations empties the processor's caches, so a hash table would miss them
// at every lookup. Here each entry remembers the two that last followed it, and those are fetched while the
// job computes. The hash table is consulted only when the order changes.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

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
    std::array<Entry*, 2> followers{};
    Value value{};
  };

  // Some bits of the key spare most searches a look at other keys' entries.
  struct Link {
    uint16_t number = 0;  // of the entry, from 1
    uint16_t tag = 0;
  };
  static_assert(kMaxEntries <= UINT16_MAX);
  static constexpr size_t kPageEntries = 64;

  [[gnu::noinline]] Entry& look_up(Digest key) {
    if (size_ == kMaxEntries) forget_all();
    if (2 * size_ >= links_.size()) grow();
    Link& link = link_for(key);
    if (link.number == 0) {
      if (size_ == pages_.size() * kPageEntries) pages_.push_back(std::make_unique<Page>());
      link.number = ++size_;
      numbered(link.number) = blank(key);
      __builtin_prefetch(&numbered(link.number) + 1, 1);  // for the next new key
    }
    Entry& entry = numbered(link.number);
    latest_->followers = {&entry, latest_->followers.front()};
    return entry;
  }

  // For a new key, an empty one that has its tag.
  Link& link_for(Digest key) {
    const uint64_t hash = KeyHash()(key.low ^ KeyHash()(key.high));
    const auto tag = static_cast<uint16_t>(hash >> 48);
    for (size_t at = hash;; ++at) {
      Link& link = links_[at & (links_.size() - 1)];
      if (link.number == 0) link.tag = tag;
      if (link.number == 0 || (link.tag == tag && numbered(link.number).key == key)) return link;
    }
  }

  void grow() {
    links_.assign(std::max(2 * links_.size(), kPageEntries), {});
    for (size_t number = 1; number <= size_; ++number) link_for(numbered(number).key).number = number;
  }

  // The room is kept: a job with ever-new keys would otherwise churn the heap that it shares with us.
  void forget_all() {
    latest_ = &(start_ = blank(kNoKey));
    links_.assign(links_.size(), {});
    size_ = 0;
  }

  Entry& numbered(size_t number) {
    return (*pages_[(number - 1) / kPageEntries])[(number - 1) % kPageEntries];
  }
  Entry blank(Digest key) { return {key, {&start_, &start_}}; }

  static constexpr Digest kNoKey{UINT64_MAX, UINT64_MAX};
  Entry* latest_ = &start_;
  Entry start_ = blank(kNoKey);
  using Page = std::array<Entry, kPageEntries>;
  std::vector<std::unique_ptr<Page>> pages_;
  size_t size_ = 0;
  std::vector<Link> links_;  // a hash table, at most half full
};

}  // namespace gpumemtrace
