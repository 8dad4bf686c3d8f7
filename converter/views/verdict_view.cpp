#include "converter/views/verdict_view.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "converter/output/json_values.h"
#include "format/base/values.h"

namespace gpumemtrace {

namespace {

constexpr uint64_t kLeastTold = 1 << 20;

}  // namespace

std::string shortfall_text(const RankReport& rank, const Verdict& verdict) {
  if (!rank.ran_out() || rank.shortfall.value_or(0) == 0) return "";
  const std::string more = verdict.still_to_come < kLeastTold
                               ? ""
                               : fmt::format(", and by an estimated {} more for what comes next",
                                             format_size(verdict.still_to_come));
  return fmt::format("Short by {} for this request{}.", format_size(rank.shortfall.value_or(0)), more);
}

std::string worth_text(const Remedy& remedy, bool is_oom) {
  const char* outcome = !is_oom                ? ""
                        : remedy.fits == true  ? ", and a whole step fits"
                        : remedy.fits == false ? ", which is not enough"
                        : remedy.only_delays ? ", which gets past this request but probably not much further"
                                             : ", which gets past this request";
  return fmt::format("Saves {}{}{}{}.", remedy.is_estimate ? "an estimated " : "", format_size(remedy.saves),
                     remedy.is_of_reserved && !is_oom ? " of reserved memory" : "", outcome);
}

std::vector<const Remedy*> remedies_to_show(const Verdict& verdict, bool is_oom, size_t count) {
  std::vector<const Remedy*> shown;
  for (const Remedy& remedy : verdict.remedies) {
    // Beside a way out, one example of what falls short is enough.
    if (is_oom && !shown.empty() && shown.front()->is_enough() && !shown.back()->is_enough()) break;
    shown.push_back(&remedy);
  }
  // No amount is enough at a peak, so the smallest savings give way. The last is the most intrusive.
  while (shown.size() > count) {
    shown.erase(is_oom ? shown.end() - 1
                       : std::ranges::min_element(shown, {}, [](const Remedy* one) { return one->saves; }));
  }
  return shown;
}

nlohmann::json describe_remedies(const Verdict& verdict, bool is_oom) {
  using nlohmann::json;
  json list = json::array();
  for (const Remedy& remedy : verdict.remedies) {
    list.push_back({{"remedy", remedy.name},
                    {"with", remedy.with},
                    {"change", remedy.change},
                    {"saves", remedy.saves},
                    {"of", remedy.is_of_reserved ? "reserved" : "allocated"},
                    {"estimate", remedy.is_estimate},
                    {"fits", or_null(remedy.fits)},
                    {"only_delays", remedy.only_delays},
                    {"worth", worth_text(remedy, is_oom)}});
  }
  return list;
}

}  // namespace gpumemtrace
