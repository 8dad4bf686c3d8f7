#include "converter/analysis/plot.h"

#include <algorithm>
#include <numeric>

namespace gpumemtrace {
namespace {

constexpr uint64_t kMaxPoints = 1000;

uint64_t total(const Plot::Point& point) {
  return std::accumulate(point.bytes.begin(), point.bytes.end(), uint64_t{0});
}

// Adds up amounts that each last over a run of places, in time that does not depend on the runs' lengths.
class RunningSum {
 public:
  explicit RunningSum(size_t places) : changes_(places + 1) {}

  void add(size_t begin, size_t end, uint64_t amount) {
    if (begin >= end) return;
    changes_[begin] += amount;
    changes_[end] -= amount;
  }
  std::vector<uint64_t> sums() && {
    std::partial_sum(changes_.begin(), changes_.end(), changes_.begin());
    return std::move(changes_);
  }

 private:
  std::vector<uint64_t> changes_;
};

}  // namespace

bool Plot::is_plotted(const BlockLifetime& block) const {
  return block.device == device_ && block.is_listed();
}

uint64_t Plot::column_of(uint64_t moment) const {
  return (moment - range_.begin) / (range_.size() / kMaxPoints + 1);
}

std::vector<uint64_t> Plot::highest_moments(const LifetimeTable& table, EventRange stretch) const {
  const size_t moments = stretch.size() + 1;
  // The place of the moment just after this event.
  const auto place_after = [&](uint64_t index) {
    return index < stretch.begin ? 0 : std::min<uint64_t>(index - stretch.begin, moments - 1) + 1;
  };
  RunningSum live(moments);
  for (const BlockLifetime& block : table.blocks) {
    if (is_plotted(block)) live.add(place_after(block.born), place_after(block.let_go), block.size);
  }
  const std::vector<uint64_t> bytes = std::move(live).sums();

  std::vector<uint64_t> highest;
  for (size_t place = 0; place < moments; ++place) {
    const uint64_t moment = stretch.begin + place;
    if (table.known_moment(moment) != moment) continue;
    if (highest.empty() || column_of(highest.back()) != column_of(moment)) highest.push_back(moment);
    if (bytes[place] > bytes[highest.back() - stretch.begin]) highest.back() = moment;
  }
  return highest;
}

void Plot::add(const LifetimeTable& table, EventRange stretch, const Categories& categories) {
  const std::vector<uint64_t> moments = highest_moments(table, stretch);
  const auto count_up_to = [&](uint64_t moment) {
    return static_cast<size_t>(std::upper_bound(moments.begin(), moments.end(), moment) - moments.begin());
  };
  std::vector<RunningSum> by_category(kCategoryNames.size(), RunningSum(moments.size()));
  RunningSum reserved(moments.size());
  for (size_t row = 0; row < table.blocks.size(); ++row) {
    const BlockLifetime& block = table.blocks[row];
    if (!is_plotted(block)) continue;
    const size_t begin = count_up_to(block.born), end = count_up_to(block.let_go);
    if (begin >= end) continue;
    by_category[static_cast<size_t>(categories.of(row))].add(begin, end, block.size);
    if (!block.in_nested_heap) reserved.add(begin, end, block.size);
  }
  for (const SegmentLifetime& segment : table.segments) {
    if (segment.device != device_) continue;
    reserved.add(segment.from == 0 ? 0 : count_up_to(segment.from - 1), count_up_to(segment.until),
                 segment.size);
  }

  std::vector<std::vector<uint64_t>> category_bytes;
  for (RunningSum& sum : by_category) category_bytes.push_back(std::move(sum).sums());
  const std::vector<uint64_t> reserved_bytes = std::move(reserved).sums();
  for (size_t i = 0; i < moments.size(); ++i) {
    Point point{.events = moments[i], .reserved = reserved_bytes[i]};
    for (size_t category = 0; category < kCategoryNames.size(); ++category)
      point.bytes[category] = category_bytes[category][i];
    // A column may have begun in the stretch before.
    if (points_.empty() || column_of(points_.back().events) != column_of(point.events))
      points_.push_back(point);
    if (total(point) > total(points_.back())) points_.back() = point;
  }
}

}  // namespace gpumemtrace
