// Runs a job on each selected trace, several at a time, and prints the results in order of rank.
#pragma once

#include <atomic>
#include <functional>
#include <nlohmann/json_fwd.hpp>

#include "converter/cli/exit_status.h"
#include "converter/traces/catalog.h"
#include "converter/traces/peaks.h"

namespace gpumemtrace {

// A job that throws keeps what it had put here.
struct TraceResult {
  nlohmann::json& data;            // an object, for --json; it names the trace and its rank already
  std::string text;                // whole lines
  std::vector<std::string> notes;  // these three go to stderr as well as into the JSON
  std::vector<std::string> losses;
  std::vector<std::string> errors;
  bool is_passed_over = false;  // then the JSON lists it only if it has troubles
};

enum class PrintMode : uint8_t {
  text,
  json,
  log,       // text on stderr, for when stdout belongs to a job
  troubles,  // nothing about a trace that has neither losses nor errors
};

// For reading and converting traces. It is not done at the start, since `run`'s job would inherit the limits.
void raise_limits();
ExitStatus status_of(const TraceResult& result);
// On stderr: its notes, losses and errors.
void say_remarks(const TraceResult& result, const std::string& note_prefix);

// It runs on any thread, and one trace's failure does not stop the others.
using TraceJob = std::function<void(const OpenTrace&, TraceResult&)>;

// Each rank of a job has a device of its own, so --device passes over the ranks that do not use it.
class DeviceFilter {
 public:
  DeviceFilter(std::optional<int> device, const TraceSelection& selection)
      : device_(device), left_(selection.sources.size()) {}

  // Once for each trace. If none uses the device, the last one is let through, to fail and say why.
  bool passes_over(const Trace& trace, TraceResult& result) {
    return result.is_passed_over = device_ && !uses_device(trace.summary(), *device_) && --left_ != 0;
  }

 private:
  std::optional<int> device_;
  std::atomic<size_t> left_;
};

enum class TraceOrder : uint8_t { any, by_rank };  // the latter is one at a time

// The status tells of the errors and of the losses, among which are those of the traces themselves.
ExitStatus for_each_trace(const TraceSelection& selection, PrintMode print_mode, const TraceJob& job,
                          TraceOrder order = TraceOrder::any);

}  // namespace gpumemtrace
