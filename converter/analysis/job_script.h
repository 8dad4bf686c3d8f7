// A trace's script for replays (see allocator/replay.h), whose blocks know their categories.
#pragma once

#include "converter/allocator/script.h"
#include "converter/analysis/categories.h"

namespace gpumemtrace {

// Where a job's story ends. A dump's copy of the ring may go on beyond the dump.
struct ScriptEnd {
  ScriptEnd(const Trace& trace, const std::optional<DumpMarker>& dump, CallSites& sites);

  RunSummary state;
  std::optional<Oom> oom;  // that the dump is of, or that the job is not known to have survived
};

// It ends with that OOM. Of a trace that is too long, it takes the part that leads there, or else to the
// device's peak.
Script script_of(const Trace& trace, const ScriptEnd& end, int device, CallSites& sites);

// Of just the events that are asked for.
Script categorised_script(const Trace& trace, ScriptRequest request, CallSites& sites);

inline Category category_of(const Script& script, const ScriptedBlock& block) {
  return static_cast<Category>(script.kind_of(block).tag);
}

}  // namespace gpumemtrace
