// converter/pickle: writes a window of a trace as a pickle for https://pytorch.org/memory_viz. A pickle holds
// every event, so it is streamed from a cursor. It may include views and all that lies below it.
#pragma once

#include "converter/analysis/call_sites.h"
#include "converter/pickle/layers.h"
#include "converter/pickle/pickle_writer.h"
#include "converter/traces/window.h"

namespace gpumemtrace {

struct SnapshotOptions {
  Layers layers = Layers::all;
  bool categories = false;  // on its events
};

// Takes memory for the live blocks and the distinct stacks, and 16 bytes for each block that gets a name or a
// holder, however many events there are.
void write_snapshot(const OpenTrace& trace, const Window& window, SnapshotOptions options,
                    Symbolizer& symbolizer, PickleWriter::Sink sink);

}  // namespace gpumemtrace
