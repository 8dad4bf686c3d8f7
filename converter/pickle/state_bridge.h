// What must be made up to lead from one state to a later one: into a window, or across a gap.
#pragma once

#include "format/state/run_state.h"

namespace gpumemtrace {

struct StateBridge {
  StateBridge(const RunState& before, const RunState& after);

  // Of the earlier state, to be ended in this order.
  std::vector<BlockHandle> gone_nested_blocks;
  std::vector<Segment> gone_segments;
  std::vector<BlockHandle> gone_driver_blocks;

  // Of the later state, oldest first. No segment is younger than a block in it.
  std::vector<Segment> born_segments;
  std::vector<BlockHandle> born_blocks;
  std::vector<BlockHandle> pending_free;  // with those that were pending already
};

}  // namespace gpumemtrace
