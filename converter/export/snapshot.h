// A window of a trace as a pickle for https://pytorch.org/memory_viz.
#pragma once

#include "converter/export/pickle_writer.h"
#include "converter/symbols/symbolizer.h"
#include "converter/traces/window.h"

namespace gpumemtrace {

// Names the category of an alloc or a cuda_alloc. It may be empty.
using Categorise = std::function<const char*(const Entry&)>;

// Takes memory for the live blocks and the distinct stacks, however many events there are.
void write_snapshot(const OpenTrace& trace, const Window& window, Symbolizer& symbolizer,
                    const Categorise& categorise, PickleWriter::Sink sink);

}  // namespace gpumemtrace
