#include "converter/cli/each_trace.h"

#include <fmt/core.h>
#include <malloc.h>
#include <sys/resource.h>

#include <atomic>
#include <csignal>
#include <nlohmann/json.hpp>
#include <sstream>
#include <thread>

#include "converter/output/json_text.h"
#include "converter/output/messages.h"
#include "converter/output/progress.h"
#include "converter/output/redaction.h"

namespace gpumemtrace {
namespace {

// More would only compete for the disk, on a login node that others share.
constexpr size_t kMaxThreads = 8;

void attempt_job(const ListedTrace& source, const TraceJob& job, TraceResult& result) {
  std::optional<OpenTrace> trace;
  try {
    job(trace.emplace(source), result);
  } catch (const std::exception& error) {
    result.errors.emplace_back(error.what());
  }
  if (!trace) return;
  for (std::string& loss : trace->losses()) result.losses.push_back(std::move(loss));
}

void run_jobs(const std::vector<ListedTrace>& sources, const TraceJob& job, TraceOrder order,
              std::vector<TraceResult>& results) {
  // Each trace needs the memory that the one before has freed, and the kernel would clear it in between.
  if (sources.size() > kMaxThreads) {
    mallopt(M_TRIM_THRESHOLD, 64 << 20);
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
  }
  show_traces_done(0, sources.size());
  std::atomic<size_t> next = 0, done = 0;
  const auto work = [&] {
    for (size_t i = next++; i < sources.size(); i = next++) {
      attempt_job(sources[i], job, results[i]);
      show_activity("");
      show_traces_done(++done, sources.size());
    }
  };
  const size_t threads = std::min({sources.size(), kMaxThreads, size_t{std::thread::hardware_concurrency()}});
  std::vector<std::jthread> helpers;
  for (size_t i = 1; order == TraceOrder::any && i < threads; ++i) helpers.emplace_back(work);
  work();
}

void print(const ListedTrace& source, const TraceResult& result, PrintMode print_mode) {
  if (print_mode == PrintMode::text) fmt::print("{}", without_hosts(result.text));
  std::fflush(stdout);
  std::istringstream lines(print_mode == PrintMode::log ? result.text : "");
  for (std::string line; std::getline(lines, line);) say(line);
  if (print_mode == PrintMode::troubles && status_of(result) == ExitStatus::done) return;
  say_remarks(result, source.name() + ": ");
}

}  // namespace

void raise_limits() {
  // An open trace holds a descriptor for each of its segments.
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
  // Makes a file size limit a failed write, after which the partial file is removed.
  std::signal(SIGXFSZ, SIG_IGN);
}

ExitStatus status_of(const TraceResult& result) {
  if (!result.errors.empty()) return ExitStatus::failed;
  return result.losses.empty() ? ExitStatus::done : ExitStatus::damaged;
}

void say_remarks(const TraceResult& result, const std::string& note_prefix) {
  for (const std::string& note : result.notes) say(note_prefix + note);
  for (const std::string& loss : result.losses) say(loss);
  for (const std::string& error : result.errors) say(error);
}

ExitStatus for_each_trace(const TraceSelection& selection, PrintMode print_mode, const TraceJob& job,
                          TraceOrder order) {
  raise_limits();
  for (const std::string& note : selection.notes) say(note);
  nlohmann::json::array_t traces;
  for (const ListedTrace& source : selection.sources) {
    traces.push_back({{"trace", source.folder.string()}, {"rank", source.rank}});
  }
  std::vector<TraceResult> results;
  for (nlohmann::json& data : traces) results.push_back({data});
  run_jobs(selection.sources, job, order, results);

  ExitStatus status = ExitStatus::done;
  nlohmann::json::array_t listed;
  for (size_t i = 0; i < results.size(); ++i) {
    const TraceResult& result = results[i];
    print(selection.sources[i], result, print_mode);
    result.data.update({{"notes", result.notes}, {"losses", result.losses}, {"errors", result.errors}});
    if (!result.is_passed_over || status_of(result) != ExitStatus::done)
      listed.push_back(std::move(result.data));
    if (status != ExitStatus::failed && status_of(result) != ExitStatus::done) status = status_of(result);
  }
  if (print_mode == PrintMode::json) {
    fmt::print("{}\n", json_text({{"traces", listed}, {"notes", selection.notes}}, 2));
  }
  return status;
}

}  // namespace gpumemtrace
