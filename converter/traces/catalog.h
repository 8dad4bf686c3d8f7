// Which traces a PATH stands for.
#pragma once

#include "converter/traces/source.h"
#include "format/values.h"

namespace gpumemtrace {

// Whatever is in an output folder, a dump's folder or one trace. Throws, naming the path, if there is none.
std::vector<Source> find_sources(const std::filesystem::path& path);

struct SourceFilter {
  std::optional<std::string> run;  // default: the newest
  std::optional<int64_t> restart;  // default: each rank's latest
  std::vector<NumberRange> ranks;  // empty: all
  bool out_of_memory = false;      // only those that ran out of memory, in any restart
};

struct Selection {
  std::vector<Source> sources;     // by rank; never empty
  std::vector<Source> superseded;  // the same ranks in the run's other restarts
  std::vector<std::string> notes;  // what else there is
};

// Throws, saying what there is, when the filter leaves nothing.
Selection select_sources(const std::filesystem::path& path, const SourceFilter& filter);
// The same among some of the sources that were found there.
Selection select_sources(std::vector<Source> found, const std::filesystem::path& path,
                         const SourceFilter& filter);

// One ring, with has_twin set by the others in its output folder.
Source source_among_siblings(const std::filesystem::path& trace_folder);

}  // namespace gpumemtrace
