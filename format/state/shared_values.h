// Values that many blocks have in common, each kept once under a number.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

namespace gpumemtrace {

// A value is looked up by its key(), which owns nothing, so that finding one touches no atomic count. A Key
// has hash() and ==. A value that has lost its last user stays for a while, since the next step will want it
// again: up to about `kSpare` do, or as many as are in use.
template <typename Value, size_t kSpare>
class SharedValues {
 public:
  const Value& operator[](uint32_t number) const { return entries_[number].value; }

  // `make` gives the value, if it is new.
  template <typename Key, typename Make>
  [[gnu::always_inline]] uint32_t acquire(const Key& key, Make make) {
    const size_t mask = index_.size() - 1;
    for (size_t slot = key.hash() & mask; index_[slot] != kEmpty; slot = (slot + 1) & mask) {
      Entry& entry = entries_[index_[slot]];
      if (entry.value.key() != key) continue;
      ++entry.users;
      return index_[slot];
    }
    return add(make());
  }
  void release(uint32_t number) { --entries_[number].users; }

  // Drops the unused values, unless too few have been added to pay for the search.
  void tidy() {
    if (4 * added_ > entries_.size()) drop_unused();
  }

 private:
  static constexpr uint32_t kEmpty = UINT32_MAX;

  struct Entry {
    Value value;
    uint32_t users = 0;
    bool is_taken = false;
  };

  size_t count() const { return entries_.size() - free_.size(); }

  void drop_unused() {
    free_.clear();
    for (size_t number = entries_.size(); number-- > 0;) {
      if (entries_[number].users != 0) continue;
      entries_[number] = Entry();
      free_.push_back(number);
    }
    added_ = 0;
    drop_at_ = std::max({2 * count(), count() + kSpare, entries_.size()});
    rebuild_index();
  }

  [[gnu::noinline]] uint32_t add(Value value) {
    if (count() >= drop_at_) drop_unused();
    if (2 * (count() + 1) > index_.size()) rebuild_index();
    if (free_.empty()) {
      entries_.emplace_back();
      free_.push_back(entries_.size() - 1);
    }
    const uint32_t number = free_.back();
    free_.pop_back();
    entries_[number] = {std::move(value), 1, true};
    enter(number);
    ++added_;
    return number;
  }

  void rebuild_index() {
    index_.assign(std::bit_ceil(3 * (count() + 1)), kEmpty);
    for (uint32_t number = 0; number < entries_.size(); ++number) {
      if (entries_[number].is_taken) enter(number);
    }
  }

  void enter(uint32_t number) {
    const size_t mask = index_.size() - 1;
    size_t slot = entries_[number].value.key().hash() & mask;
    while (index_[slot] != kEmpty) slot = (slot + 1) & mask;
    index_[slot] = number;
  }

  std::vector<Entry> entries_;
  std::vector<uint32_t> free_;
  std::vector<uint32_t> index_{kEmpty};  // of numbers, and at most half full
  size_t added_ = 0;                     // since the last drop
  size_t drop_at_ = kSpare;
};

}  // namespace gpumemtrace
