// Every pickle is written through this.
#pragma once

#include "converter/commands/each_trace.h"
#include "converter/symbols/symbolizer.h"
#include "converter/traces/window.h"

namespace gpumemtrace {

std::string pickle_name(const Source& source);

// Writes it and tells of it in the result, whose data lists it under "pickles".
void write_pickle(const OpenTrace& trace, const Window& window, const std::filesystem::path& path,
                  Symbolizer& symbolizer, Result& result);

}  // namespace gpumemtrace
