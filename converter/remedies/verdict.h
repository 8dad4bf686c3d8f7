// converter/remedies: what to change, and what that would save. It may include analysis and all below it.
//
// A Situation gathers the facts, each family makes Offers from them, the Outlook says what the job would need
// next, and the Pricer replays each offer. docs/verdicts.md gives the rules.
#pragma once

#include "converter/analysis/report.h"

namespace gpumemtrace {

struct Remedy {
  bool is_enough() const { return fits != false && !only_delays; }

  std::string name;               // a fixed word, for scripts
  std::vector<std::string> with;  // in a combination, the others
  std::string change;
  uint64_t saves = 0;  // at the failed request, or at the peak
  bool is_of_reserved = false;
  bool is_estimate = false;
  std::optional<bool> fits;
  bool only_delays = false;  // it gets past the request, but not through what is expected next
  Finding reason;            // the cause that it removes
};

struct Verdict {
  std::vector<Remedy> remedies;      // best first
  uint64_t still_to_come = 0;        // what the step is expected to need beyond the failed request
  std::optional<uint64_t> headroom;  // at a peak: what more could have been allocated
  std::vector<std::string> warnings;
  std::vector<std::string> caveats;
};

// The report must still have its blocks. Its findings and its shortfall are put in line with the remedies.
Verdict reach_verdict(const Trace& trace, RankReport& rank, CallSites& sites);

}  // namespace gpumemtrace
