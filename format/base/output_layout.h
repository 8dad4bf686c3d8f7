// What the recorder leaves in an output folder, and the converter looks for.
//
//   traces/rank0_HOST_PID/            a trace; `staging` may be a link into /dev/shm
//   traces/rank0_HOST_PID/queue/N     a link to each saved dump that awaits its pickle
//   traces/rank0_HOST_PID/queue/N.remove   a link to one that is to be deleted, with what was made from it
//   FOLDER/rank0_HOST_PID.dump-N/     a saved dump: the segments that hold its window and event N
//   dump-request                      whenever its content changes, every running rank dumps
//
// After queueing a dump the recorder starts `gpumemtrace finish [--analysis] TRACE`, which empties the queue.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>

namespace gpumemtrace {

constexpr const char* kTracesFolder = "traces";
constexpr const char* kFinalFolder = "final";
constexpr const char* kWeightFolder = "weight";
constexpr const char* kQueueFolder = "queue";
constexpr const char* kRemoveSuffix = ".remove";
constexpr const char* kDumpRequestName = "dump-request";
constexpr std::string_view kRequestForHolders = " holders\n";  // how such a request ends
constexpr std::string_view kSavedDumpInfix = ".dump-";
// As in rank0_memory_snapshot.1.pickle.
constexpr const char* kPickleSuffix = "_memory_snapshot";
// Of the folder with a rank's CSVs, beside its pickle: rank0_analysis.
constexpr const char* kAnalysisSuffix = "_analysis";
// In a saved dump, once its pickle is complete: that file's name.
constexpr const char* kConvertedName = "converted";
// In a saved OOM dump: a few lines that the recorder copies to stderr.
constexpr const char* kSummaryName = "summary.txt";
// The same, made again by `gpumemtrace finish --summarise DUMP TRACE` once the holders are in the dump.
constexpr const char* kSummaryWithHoldersName = "summary-with-holders.txt";

// How many events a dump holds when it has no window of its own.
constexpr uint64_t kRecentEvents = 300'000;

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
