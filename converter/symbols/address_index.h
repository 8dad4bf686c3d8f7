// Finds the address range that holds an address. It is filled first and searched afterwards.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

namespace gpumemtrace {

template <typename Value>
class AddressIndex {
 public:
  // Of ranges that begin together, the last one added counts.
  void add(uint64_t begin, uint64_t end, Value value) {
    // Linkers leave the ranges of discarded code at address 0 or 1.
    if (begin > 1 && begin < end) ranges_.push_back({begin, end, value});
  }

  Value* find(uint64_t address) {
    if (!std::exchange(sorted_, true)) {
      std::stable_sort(ranges_.begin(), ranges_.end(), [](auto& a, auto& b) { return a.begin < b.begin; });
    }
    auto range =
        std::partition_point(ranges_.begin(), ranges_.end(), [&](auto& r) { return r.begin <= address; });
    if (range == ranges_.begin()) return nullptr;
    --range;
    return address < range->end ? &range->value : nullptr;
  }

 private:
  struct Range {
    uint64_t begin, end;
    Value value;
  };
  std::vector<Range> ranges_;
  bool sorted_ = false;
};

}  // namespace gpumemtrace
