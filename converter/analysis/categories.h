// What each allocation is for, judged from its stack and from how long it lived. docs/analysis.md gives the
// rules.
#pragma once

#include "converter/analysis/call_sites.h"
#include "format/trace.h"

namespace gpumemtrace {

enum class Category : uint8_t {
  parameters,
  optimizer_state,
  activations,
  gradients,
  temporaries,
  workspace,
  communication,
  kv_cache,
  other,
};
constexpr std::array kCategoryNames = {"parameters",    "optimizer state", "activations",
                                       "gradients",     "temporaries",     "workspace",
                                       "communication", "KV cache",        "other"};
inline const char* category_name(Category category) { return kCategoryNames[static_cast<size_t>(category)]; }

using BytesByCategory = std::array<uint64_t, kCategoryNames.size()>;

// Whether a cuda_alloc takes device memory that no segment of PyTorch's accounts for.
inline bool is_foreign(const Event& allocation) {
  return !allocation.has(flag::kBacksTorch | flag::kUncharged);
}

class Categories {
 public:
  // Replays the range, and a little beyond it, to learn its blocks' fates. Keeps a bit for each event.
  Categories(const Trace& trace, EventRange range, CallSites& sites);

  // Of an alloc or a cuda_alloc. One from before the range has outlived its pass.
  Category of(const Entry& birth) const;

 private:
  class Fates;

  CallSites& sites_;
  // By the index of a block's birth, in pages so that a gap costs nothing: whether its own pass freed it, or
  // for a block of no pass, whether the backward pass did.
  static constexpr uint64_t kPageBits = 1 << 16;
  HashMap<uint64_t, std::vector<bool>> consumed_;
};

}  // namespace gpumemtrace
