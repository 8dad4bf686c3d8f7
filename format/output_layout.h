// What the recorder leaves in an output folder, and the converter looks for.
//
//   traces/rank0_HOST_PID/            a trace; `staging` may be a link into /dev/shm
//   traces/rank0_HOST_PID/queue/N     a link to each saved dump that awaits its pickle
//   traces/rank0_HOST_PID/queue/N.remove   a link to one that is to be deleted, with what was made from it
//   FOLDER/rank0_HOST_PID.dump-N/     a saved dump: the segments that hold its window, and its marker, event
//   N dump-request                      whenever its content changes, every running rank dumps
//
// After queueing a dump the recorder starts `gpumemtrace finish [--analysis] TRACE`, which empties the queue.
#pragma once

#include <charconv>

#include "format/trace.h"

namespace gpumemtrace {

constexpr const char* kTracesFolder = "traces";
constexpr const char* kFinalFolder = "final";
constexpr const char* kWeightFolder = "weight";
constexpr const char* kQueueFolder = "queue";
constexpr const char* kRemoveSuffix = ".remove";
constexpr const char* kDumpRequestName = "dump-request";
constexpr std::string_view kSavedDumpInfix = ".dump-";
// Of the folder with a rank's CSVs, beside its pickle: rank0_analysis.
constexpr const char* kAnalysisSuffix = "_analysis";
// In a saved dump, once its pickle is complete: that file's name.
constexpr const char* kConvertedName = "converted";
// In a saved OOM dump: a few lines that the recorder copies to stderr.
constexpr const char* kSummaryName = "summary.txt";

// How many events a dump holds when it has no window of its own.
constexpr uint64_t kRecentEvents = 300'000;

// The numbers are part of the format.
enum class DumpReason : uint8_t { window, periodic, weight, oom, fatal_oom, signal, region, call, exit };

// An event of Kind::dump. The fact kDumpsHandled tells which of them the recorder never got to.
struct DumpMarker {
  explicit DumpMarker(const Entry& entry)
      : folder(entry.label()),
        reason(static_cast<DumpReason>(entry.event.stream)),
        window{entry.event.address, entry.event.address + entry.event.size},
        index(entry.index) {}

  static Event event(DumpReason reason, EventRange window) {
    return {.address = window.begin,
            .size = window.size(),
            .stream = static_cast<uint64_t>(reason),
            .kind = Kind::dump};
  }

  bool is_of_oom() const { return reason == DumpReason::oom || reason == DumpReason::fatal_oom; }

  std::string folder;  // relative to the output folder
  DumpReason reason;
  EventRange window;
  uint64_t index;
};

// Steps, regions and dump markers say from which event on the ring must not wrap, for a dump still to come.
constexpr uint64_t kNothingNeeded = UINT64_MAX;
inline void set_oldest_needed(Event& marker, uint64_t index) { marker.rounded = index + 1; }
inline uint64_t oldest_needed(const Event& marker) { return marker.rounded - 1; }

inline std::string saved_dump_name(const std::string& trace_name, uint64_t marker_index) {
  return trace_name + std::string(kSavedDumpInfix) + std::to_string(marker_index);
}

inline std::optional<uint64_t> saved_dump_index(std::string_view name) {
  const size_t infix = name.rfind(kSavedDumpInfix);
  if (infix == std::string_view::npos) return std::nullopt;
  uint64_t index = 0;
  const auto [end, error] = std::from_chars(name.begin() + infix + kSavedDumpInfix.size(), name.end(), index);
  return error == std::errc() && end == name.end() ? std::optional(index) : std::nullopt;
}

}  // namespace gpumemtrace
