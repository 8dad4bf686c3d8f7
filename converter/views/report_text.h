// converter/views: turns analyses into text, JSON and CSV, and calculates nothing. It may include
// remedies and all that lies below it.
#pragma once

#include "converter/remedies/verdict.h"
#include "converter/views/group_table.h"

namespace gpumemtrace {

std::string report_text(const Report& report, const Verdict& verdict, const GroupChoice& choice);
// A few lines, for the stderr of a job that has just run out of memory.
std::string oom_summary(const RankReport& rank, const Verdict& verdict);

}  // namespace gpumemtrace
