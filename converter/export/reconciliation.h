// The trace's total for a device beside the driver's own figures.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "format/live_state.h"

namespace gpumemtrace {

// "uuid", "name" and "sample". What is unknown is null.
nlohmann::json describe_card(const LiveState& state, size_t device);
// The same as lines of text; none for a device that the process has not used.
std::vector<std::string> card_lines(const LiveState& state, size_t device);

}  // namespace gpumemtrace
