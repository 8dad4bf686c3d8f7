// One device's live memory by category, reduced to as many points as a plot can show.
#pragma once

#include "converter/analysis/categories.h"

namespace gpumemtrace {

struct Timeline {
  // The highest moment of a stretch of events, so that no peak is lost.
  struct Point {
    uint64_t events = 0;  // how many came before it
    int64_t step = kSetUp;
    BytesByCategory bytes{};
    uint64_t reserved = 0;  // by PyTorch, and taken by other libraries
  };

  Timeline(const Trace& trace, EventRange range, int device, CallSites& sites);

  std::vector<Point> points;
};

}  // namespace gpumemtrace
