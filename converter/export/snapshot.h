// A window of a trace as a pickle for https://pytorch.org/memory_viz.
#pragma once

#include "converter/export/pickle_writer.h"
#include "converter/symbols/symbolizer.h"
#include "converter/traces/window.h"

namespace gpumemtrace {

// Takes memory for the live blocks and the distinct stacks, however many events there are.
void write_snapshot(const OpenTrace& trace, const Window& window, Symbolizer& symbolizer,
                    PickleWriter::Sink sink);

}  // namespace gpumemtrace
