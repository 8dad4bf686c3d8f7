// A trace on disk, as it is listed and as it is opened.
#pragma once

#include <filesystem>
#include <functional>
#include <future>

#include "format/base/output_layout.h"
#include "format/codec/identity.h"
#include "format/reader/trace.h"

namespace gpumemtrace {

// Several `gpumemtrace run` commands, one on each node, say, can share a run. Each then appends this and an
// id to the run's name, to know its own traces.
constexpr std::string_view kLaunchInfix = "#launch-";

// One that is out of reach may be running on another node.
inline bool may_be_running(TraceEnding ending) {
  return ending == TraceEnding::running || ending == TraceEnding::out_of_reach;
}

// Sentences that say what the recorder could not capture.
std::vector<std::string> notices(const RunSummary& state);
// Why recording ended before the process did, if the recorder could still say so.
std::optional<std::string> stop_notice(const RunSummary& state);

// A trace that was made from a snapshot has this fact, which says who wrote the snapshot.
constexpr const char* kSnapshotFact = "snapshot";
constexpr const char* kPyTorchSnapshot = "PyTorch";
inline bool is_from_snapshot(const RunSummary& state) { return state.fact(kSnapshotFact).has_value(); }

struct ImportedTrace {
  std::vector<std::shared_ptr<const File>> segments;
  Identity identity;
};

// One process's ring, one of its saved dumps, or a snapshot.
struct ListedTrace {
  // Reads only the trace's label. When that fails, `error` says why and the name gives the rank.
  explicit ListedTrace(std::filesystem::path trace_folder);
  // A snapshot is read only when it is needed, and once for all copies of this.
  ListedTrace(std::filesystem::path file, std::function<ImportedTrace()> import);

  bool is_snapshot() const { return import.valid(); }
  // Throws what the import does.
  const ImportedTrace& imported() const { return import.get(); }
  // The output folder that a ring lies in, unless it was moved out.
  std::optional<std::filesystem::path> output_folder() const;
  // Where what is made from it goes: beside a dump, or else in final/.
  std::filesystem::path default_folder() const;
  // "rank 3", or rank3_HOST_PID among processes of equal rank.
  std::string name() const;
  // What the names of its files begin with: rank0, or rank0_HOST_PID among processes of equal rank.
  std::string file_prefix() const;
  // Whether the two need host and pid to be told apart.
  bool is_twin_of(const ListedTrace& other) const;

  std::filesystem::path folder;  // or a snapshot's file
  std::shared_future<ImportedTrace> import;
  std::string process;                 // the name of the ring, also for a dump
  std::optional<uint64_t> dump_index;  // of a saved dump's marker
  std::string error;
  int64_t rank = 0;
  std::string run;
  std::string launch;  // the run's name as recorded; see kLaunchInfix
  int64_t restart = 0;
  uint64_t start_time_us = 0;
  bool ran_out_of_memory = false;
  bool may_be_running = false;
  bool has_twin = false;
};

class OpenTrace : public Trace {
 public:
  explicit OpenTrace(ListedTrace source);

  const ListedTrace& source() const { return source_; }
  // Of a saved dump.
  const std::optional<DumpMarker>& marker() const { return marker_; }
  // "recording stopped early: WHY", when the recorder failed or shows no sign of having worked.
  std::optional<std::string> stoppage() const;
  // A sentence for each gap or piece of damage. A replay may bring more to light, so ask afterwards.
  std::vector<std::string> losses() const;

 private:
  ListedTrace source_;
  std::optional<DumpMarker> marker_;
};

}  // namespace gpumemtrace
