// A trace's timeline in the form that page/detail.js reads.
#pragma once

#include "converter/explorer/column_pack.h"
#include "converter/explorer/run_timeline.h"

namespace gpumemtrace {

// With the blocks that exist at some moment from the begin of `detail` to its end, both included.
ColumnPack::Packed pack_detail(const RunTimeline& timeline, const Trace& trace, EventRange detail,
                               CallSites& sites);

}  // namespace gpumemtrace
