// A digest of pairs of words that takes one multiplication for each pair, and needs no copy of them.
//
// It is NH, the hash of UMAC. Two different lists have the same sum with a chance of at most 2^-64.
#pragma once

#include <array>

#include "format/base/hash.h"
#include "format/events/site.h"

namespace gpumemtrace {

class KeySum {
 public:
  // Each position, which must be below kMaxFrames, is for one pair.
  void add(size_t position, uint64_t first, uint64_t second) {
    sum_ += static_cast<__uint128_t>(first + kKeys[2 * position]) * (second + kKeys[2 * position + 1]);
  }
  // Zero for no pairs. A product's lowest bits are poorly mixed, and tables go by those.
  Digest digest() const {
    const auto high = static_cast<uint64_t>(sum_ >> 64);
    return {static_cast<uint64_t>(sum_) ^ high, high};
  }

 private:
  // Arbitrary bits.
  static constexpr auto kKeys = [] {
    std::array<uint64_t, 2 * kMaxFrames> keys{};
    __uint128_t state = 1;
    for (uint64_t& key : keys) {
      state = state * 0xda942042e4dd58b5 + 0x9e3779b97f4a7c15;
      key = state >> 64;
    }
    return keys;
  }();

  __uint128_t sum_ = 0;
};

}  // namespace gpumemtrace
