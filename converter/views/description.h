// What a trace says about its process, as it goes into pickles and --json.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "converter/traces/window.h"

namespace gpumemtrace {

// "torch", "xla" and "cuda", as far as each was captured.
std::vector<std::string> layers(const RunSummary& state);

nlohmann::json describe_process(const OpenTrace& trace);
nlohmann::json describe_window(const Window& window);
nlohmann::json step_or_null(int64_t step);

}  // namespace gpumemtrace
