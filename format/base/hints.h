// The recorder and the command both end a job's log by naming the next command. These let it be said once.
#pragma once

#include <string>
#include <string_view>

#include "format/base/values.h"

namespace gpumemtrace {

// In the environment of a job that `gpumemtrace run` started, which then has the last word.
constexpr const char* kUnderRunVariable = "UNDER_GPUMEMTRACE_RUN";
// Begins the last line of an OOM's summary, and is followed by the dump's path.
constexpr std::string_view kSummaryHint = "More: gpumemtrace report ";

inline std::string closing_hint(std::string_view output_folder) {
  return "next: gpumemtrace report " + shell_quoted(output_folder);
}

}  // namespace gpumemtrace
