// What two moments hold differently, and which rank stands out from the others.
#pragma once

#include "converter/analysis/moment.h"

namespace gpumemtrace {

// Live blocks that no comparison tells apart.
struct LikeBlocks {
  const CallSite* site = nullptr;
  Category category = Category::other;
  BlockLabel label;
  uint64_t size = 0;  // of each
  uint64_t count = 0;
};
// Without pending frees.
std::vector<LikeBlocks> like_blocks(const std::vector<LiveBlock>& blocks);

// What one line holds for one operator, category and module, with repeated layers as one.
struct StackChange {
  const CallSite* site = nullptr;  // where most of the change is
  Category category = Category::other;
  Amount before, after;
  // Of the blocks that have no match on the other side. Shapes are largest first.
  std::vector<std::string> modules, shapes_before, shapes_after;

  int64_t bytes() const { return static_cast<int64_t>(after.bytes - before.bytes); }
};

// Largest first. They add up to the whole difference. Code that merely moved or was renamed makes none;
// docs/diff.md says how blocks are matched.
std::vector<StackChange> changes(const std::vector<LikeBlocks>& before, const std::vector<LikeBlocks>& after);
// Null when nothing grew.
const StackChange* largest_gain(const std::vector<StackChange>& changes);

// "+4.00 MiB"
std::string signed_size(int64_t bytes);

// Places in a list of peaks.
struct Outlier {
  size_t highest = 0;
  size_t median = 0;
};
// Nothing unless the highest is well above both the median and the spread of the others.
std::optional<Outlier> find_outlier(const std::vector<uint64_t>& peaks);

}  // namespace gpumemtrace
