// converter/analysis: calculates answers, and prints none. It may include model and the folders below that.
//
// A survey is the one pass over a trace that gathers all that a report needs.
#pragma once

#include "converter/analysis/holders.h"
#include "converter/analysis/regrowth.h"
#include "converter/traces/window.h"

namespace gpumemtrace {

struct Survey {
  // Of the peak within the window, on the device where it was highest.
  static Survey of_peak(const Trace& trace, const Window& window, Gauge gauge, CallSites& sites);
  // Of the OOM that the window ends with.
  static Survey of_oom(const Trace& trace, const Window& window, CallSites& sites);

  Moment moment;
  std::optional<uint64_t> window_start_us;  // if the pass came by there
  std::optional<HolderWalk> holder_walk;    // see take_later_holders()
  // These two are for an OOM.
  std::optional<RunSummary> summary;  // as it failed
  std::optional<Regrowth> regrowth;
};

// Whether PyTorch was only trying what fits, and catches this OOM by itself.
bool is_probe(const Oom& oom, CallSites& sites);
// As fate_of_last_oom(), but it sees when PyTorch itself caught the OOM, whatever ended the process later.
OomFate judge_last_oom(const Trace& trace, CallSites& sites);
// A probe of which the job did not die.
bool is_trial(const Trace& trace, const Oom& oom, CallSites& sites);

// The window in which to look for a peak. Unlike a pickle's, it is by default all that the ring holds.
Window analysis_window(const OpenTrace& trace, WindowRequest request);

}  // namespace gpumemtrace
