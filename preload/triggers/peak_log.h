// Peaks, as the log tells them.
#pragma once

#include "format/live_state.h"

namespace gpumemtrace {

void log_peak(const Span& ended);
std::string closing_line(const LiveState& state);

}  // namespace gpumemtrace
