// One device's live memory by category, reduced to as many points as a plot can show.
#pragma once

#include "converter/analysis/categories.h"

namespace gpumemtrace {

class Plot {
 public:
  // The highest moment of some events in a row, so that no peak is lost.
  struct Point {
    uint64_t events = 0;  // how many came before it
    BytesByCategory bytes{};
    uint64_t reserved = 0;  // by nested heaps, and taken by other libraries
  };

  Plot(EventRange range, int device) : range_(range), device_(device) {}

  // The stretches of the range, in order.
  void add(const LifetimeTable& table, EventRange stretch, const Categories& categories);
  const std::vector<Point>& points() const { return points_; }

 private:
  bool is_plotted(const BlockLifetime& block) const;
  uint64_t column_of(uint64_t moment) const;
  std::vector<uint64_t> highest_moments(const LifetimeTable& table, EventRange stretch) const;

  EventRange range_;
  int device_;
  std::vector<Point> points_;
};

}  // namespace gpumemtrace
