// Made-up events that lead from one live state to a later one: into a window, or across a gap.
#pragma once

#include "format/live_state.h"

namespace gpumemtrace {

struct StateBridge {
  StateBridge(const LiveState& before, const LiveState& after);

  // Each is the entry that made the thing.
  std::vector<Entry> gone;          // blocks, then segments, then CUDA allocations
  std::vector<Entry> born;          // oldest first, but a segment always before its blocks
  std::vector<Entry> pending_free;  // blocks whose free was requested in between
};

}  // namespace gpumemtrace
