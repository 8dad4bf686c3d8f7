// Writing pickles, for the commands that do.
#pragma once

#include "converter/commands/each_trace.h"
#include "converter/symbols/symbolizer.h"
#include "converter/traces/window.h"

namespace gpumemtrace {

std::string pickle_name(const Source& source);

// Writes it and tells of it in the result, whose data lists it under "pickles".
void write_pickle(const OpenTrace& trace, const Window& window, const std::filesystem::path& path,
                  Symbolizer& symbolizer, Result& result);

// Gives a pickle to each dump of this ring that has none: those in its queue, and, once the process has
// ended, those that it never got to save. A dump that fails goes into the result's errors and stays due.
void finish_dumps(const OpenTrace& ring, Symbolizer& symbolizer, Result& result);

}  // namespace gpumemtrace
