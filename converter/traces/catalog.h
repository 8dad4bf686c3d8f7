// converter/traces: which traces a PATH stands for, and which of their events a command works on. It may
// include converter/output and format/.
#pragma once

#include "converter/traces/source.h"
#include "format/base/values.h"

namespace gpumemtrace {

// Whatever is in an output folder, a dump's folder or one trace. Throws, naming the path, if there is none.
std::vector<ListedTrace> find_sources(const std::filesystem::path& path);

struct TraceFilter {
  std::optional<std::string> run;  // default: the newest
  std::optional<int64_t> restart;  // default: each rank's latest
  std::vector<NumberRange> ranks;  // empty: all
  bool out_of_memory = false;      // only those that ran out of memory, in any restart
};

struct TraceSelection {
  std::vector<ListedTrace> sources;     // by rank; never empty
  std::vector<ListedTrace> superseded;  // the same ranks' other restarts, and with --oom those without one
  std::vector<std::string> notes;       // what else there is
};

// Throws, saying what there is, when the filter leaves nothing.
TraceSelection select_sources(const std::filesystem::path& path, const TraceFilter& filter);
// The same among some of the sources that were found there.
TraceSelection select_sources(std::vector<ListedTrace> found, const std::filesystem::path& path,
                              const TraceFilter& filter);

// One ring, with has_twin set by the others in its output folder.
ListedTrace source_among_siblings(const std::filesystem::path& trace_folder);

}  // namespace gpumemtrace
