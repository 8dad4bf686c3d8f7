#include "converter/traces/source.h"

#include <fmt/core.h>

#include <algorithm>

#include "converter/output/redaction.h"
#include "format/base/values.h"
#include "format/events/facts.h"
#include "format/reader/trace_label.h"

namespace gpumemtrace {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRankPrefix = "rank";

int64_t rank_in_name(std::string_view name) {
  if (!name.starts_with(kRankPrefix)) return 0;
  name.remove_prefix(kRankPrefix.size());
  return parse_count(name.substr(0, name.find('_'))).value_or(0);
}

std::unique_ptr<TraceFiles> files_of(const ListedTrace& source) {
  if (source.is_snapshot()) return std::make_unique<TraceFiles>(source.folder, source.imported().segments);
  return std::make_unique<TraceFiles>(source.folder);
}

}  // namespace

std::vector<std::string> notices(const RunSummary& state) {
  std::vector<std::string> sentences;
  for (const auto& [name, value] : state.facts) {
    if (name.starts_with(fact::kNotice) && !value.empty()) sentences.push_back(value);
  }
  return sentences;
}

std::optional<std::string> stop_notice(const RunSummary& state) {
  const auto notice = state.fact(fact::kStopped);
  if (!notice) return std::nullopt;
  return std::string(*notice);
}

ListedTrace::ListedTrace(fs::path trace_folder)
    : folder(std::move(trace_folder)), process(folder.filename()), dump_index(saved_dump_index(process)) {
  if (dump_index) process.erase(process.rfind(kSavedDumpInfix));
  rank = rank_in_name(process);
  if (process.starts_with(kRankPrefix)) redact_host_in(process);
  try {
    TraceLabel label = TraceLabel::read(folder);
    Facts& facts = label.identity.facts;
    rank = parse_count(facts[fact::kRank]).value_or(rank);
    launch = facts[fact::kRun];
    run = launch.substr(0, launch.find(kLaunchInfix));
    restart = parse_count(facts[fact::kRestart]).value_or(0);
    start_time_us = parse_count(facts[fact::kStartTime]).value_or(0);
    ran_out_of_memory = label.identity.ran_out_of_memory;
    may_be_running = gpumemtrace::may_be_running(label.ending);
  } catch (const std::runtime_error& failure) {
    error = failure.what();
  }
}

ListedTrace::ListedTrace(fs::path file, std::function<ImportedTrace()> import)
    : folder(std::move(file)),
      import(std::async(std::launch::deferred, std::move(import))),
      process(folder.stem()) {}

std::optional<fs::path> ListedTrace::output_folder() const {
  const fs::path traces = folder.parent_path();
  if (dump_index || is_snapshot() || traces.filename() != kTracesFolder) return std::nullopt;
  return traces.parent_path();
}

fs::path ListedTrace::default_folder() const {
  if (is_snapshot()) return folder.parent_path() / kFinalFolder;
  return dump_index ? folder.parent_path() : output_folder().value_or(folder) / kFinalFolder;
}

std::string ListedTrace::name() const { return has_twin ? process : fmt::format("rank {}", rank); }

std::string ListedTrace::file_prefix() const {
  std::string prefix = has_twin ? without_hosts(process) : fmt::format("rank{}", rank);
  if (is_redacting()) std::ranges::replace(prefix, '*', 'x');
  return prefix;
}

bool ListedTrace::is_twin_of(const ListedTrace& other) const {
  return rank == other.rank && process != other.process && error.empty() && other.error.empty();
}

OpenTrace::OpenTrace(ListedTrace source) : Trace(files_of(source)), source_(std::move(source)) {
  if (!source_.dump_index) return;
  const auto take_own_from = [&](const RunSummary& state) {
    for (const DumpMarker& dump : state.dumps) {
      if (dump.index == source_.dump_index) marker_ = dump;
    }
  };
  take_own_from(summary());
  // A dump shares its newest segment with the ring, so later markers may have displaced its own.
  if (!marker_) take_own_from(state_at(*source_.dump_index + 1));
}

std::optional<std::string> OpenTrace::stoppage() const {
  if (marker_) return std::nullopt;  // recording went on at least to the end of its window
  if (const auto notice = stop_notice(summary())) {
    return "recording stopped early: " + notice->substr(0, notice->rfind("; recording has stopped"));
  }
  // Recording begins with an event, so an older recorder that failed at its start left just this.
  if (summary().events == 0 && ending() != TraceEnding::exited && !may_be_running(ending())) {
    return "recording stopped before the first event; the job's stderr may say why";
  }
  return std::nullopt;
}

std::vector<std::string> OpenTrace::losses() const {
  // Only its own window matters to a dump.
  const EventRange needed = marker_ ? marker_->window : EventRange{0, UINT64_MAX};
  std::vector<std::string> sentences;
  uint64_t in_gaps = 0;
  for (const EventRange gap : gaps()) {
    in_gaps += gap.size();
    if (gap.end <= needed.begin || gap.begin >= needed.end) continue;
    sentences.push_back(
        fmt::format("{}: {} events are missing, from event {} on", folder(), gap.size(), gap.begin));
  }
  // The job may be in the middle of writing a dump's newest segment, which then looks cut short.
  const auto is_cut = [](const TraceDamage& found) { return found.is_cut; };
  const bool window_is_whole = marker_ && sentences.empty() && range().begin <= needed.begin;
  if (window_is_whole && std::all_of(damage().begin(), damage().end(), is_cut)) return {};

  for (auto found = damage().rbegin(); found != damage().rend(); ++found)
    sentences.insert(sentences.begin(), found->sentence);
  if (marker_) return sentences;
  if (const uint64_t lost = summary().lost_events; lost > in_gaps) {
    sentences.push_back(fmt::format("{}: the recorder could not store {} events in all", folder(), lost));
  }
  if (ending() == TraceEnding::cut_short) sentences.push_back(folder() + ": the end of the trace is missing");
  if (const auto sentence = stoppage()) sentences.push_back(folder() + ": " + *sentence);
  return sentences;
}

}  // namespace gpumemtrace
