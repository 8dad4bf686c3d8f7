// A verdict's remedies, as lines of text and as JSON.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "converter/remedies/verdict.h"

namespace gpumemtrace {

// "Short by 40.00 MiB for this request.", or nothing where that is unknown.
std::string shortfall_text(const RankReport& rank, const Verdict& verdict);
// "Saves an estimated 2.00 GiB, which gets past this request."
std::string worth_text(const Remedy& remedy, bool is_oom);
// The best `count`, in their order.
std::vector<const Remedy*> remedies_to_show(const Verdict& verdict, bool is_oom, size_t count);
nlohmann::json describe_remedies(const Verdict& verdict, bool is_oom);

}  // namespace gpumemtrace
