#include "converter/analysis/report.h"

#include <fmt/core.h>

#include <algorithm>

#include "converter/analysis/donation.h"
#include "converter/traces/snapshot_history.h"

namespace gpumemtrace {
namespace {

constexpr uint64_t kLeastPinned = 1 << 20;  // PyTorch pins a few bytes to read a scalar

std::optional<OomFate> last_fate_of(const Trace& trace, CallSites& sites) {
  return trace.summary().last_oom ? std::optional(judge_last_oom(trace, sites)) : std::nullopt;
}

bool is_about_oom(const OpenTrace& trace, const WindowRequest& request, std::optional<OomFate> last_fate) {
  if (request.part != WindowRequest::Part::automatic) return request.part == WindowRequest::Part::oom;
  return trace.marker() ? trace.marker()->is_of_oom()
                        : ends_with_oom(trace, request.gauge_for(trace)) && last_fate != OomFate::survived;
}

Window window_for(const OpenTrace& trace, WindowRequest request, std::optional<OomFate> last_fate) {
  if (!is_about_oom(trace, request, last_fate)) return analysis_window(trace, request);
  if (!trace.marker()) request.part = WindowRequest::Part::oom;
  return choose_window(trace, request);
}

// A rank whose figures are partial, or are the host's, would only shift the median.
std::optional<Outlier> outlier_among(const std::vector<RankReport>& ranks) {
  std::vector<size_t> places;
  std::vector<uint64_t> peaks;
  for (size_t i = 0; i < ranks.size(); ++i) {
    if ((ranks[i].missing && ranks[i].missing != kNoHistoryReason) || ranks[i].moment.is_on_host()) continue;
    places.push_back(i);
    peaks.push_back(ranks[i].peak());
  }
  const std::optional<Outlier> found = find_outlier(peaks);
  if (!found) return std::nullopt;
  return Outlier{places[found->highest], places[found->median]};
}

// Ranks mostly fail alike, so the first stands for all.
std::vector<std::string> doubts_about(const std::vector<RankReport>& ranks, const RankReport& focus) {
  std::vector<std::string> doubts;
  const auto is_partial = [](const RankReport& rank) { return rank.missing.has_value(); };
  const auto first = std::find_if(ranks.begin(), ranks.end(), is_partial);
  if (first != ranks.end()) {
    const auto count = std::count_if(first, ranks.end(), is_partial);
    doubts.push_back(fmt::format("Can't tell what {}{} did beyond what is shown: {}.", first->name(),
                                 count > 1 ? fmt::format(" and {} more", count - 1) : "",
                                 first->missing.value_or("")));
  }
  if (focus.ran_out() && focus.fate == OomFate::unknown) {
    doubts.emplace_back("Can't tell from this trace whether the job caught the error and ran on.");
  }
  return doubts;
}

}  // namespace

Growth growth_of_run(const OpenTrace& trace, CallSites& sites) {
  const std::optional<OomFate> last_fate = last_fate_of(trace, sites);
  if (!is_about_oom(trace, {}, last_fate)) return {trace, trace.summary(), sites};
  return {trace, trace.state_at(window_for(trace, {}, last_fate).events.end), sites};
}

RankReport::RankReport(const OpenTrace& trace, const WindowRequest& request, CallSites& sites, GroupKey key)
    : source(trace.source()), missing(trace.stoppage()) {
  const RunSummary& end = trace.summary();
  if (lacks_history(end)) missing = kNoHistoryReason;
  if (!missing && end.events == 0) missing = "the trace holds no events";
  const std::optional<OomFate> last_fate = last_fate_of(trace, sites);
  window = window_for(trace, request, last_fate);
  notes = window.notes;
  Survey survey = is_about_oom(trace, request, last_fate)
                      ? Survey::of_oom(trace, window, sites)
                      : Survey::of_peak(trace, window, request.gauge_for(trace), sites);
  moment = std::move(survey.moment);
  parts = Breakdown(moment);
  categories = sum_by_category(moment.blocks);
  lines = group_by_line(moment.blocks);
  blocks = like_blocks(moment.blocks);
  groups = group_blocks(moment.blocks, key);
  modules = fold_groups(group_blocks(moment.blocks, GroupKey::module));
  holdings = HolderTotals(moment, survey.holder_walk);
  notes.insert(notes.end(), holdings.notes.begin(), holdings.notes.end());
  // What an OOM's handler frees afterwards must not hide the leak that led to it.
  const RunSummary& latest = survey.summary ? *survey.summary : end;
  Growth growth(trace, latest, sites);
  regrowth = survey.regrowth;
  findings = diagnose(moment, parts, growth, regrowth);
  leaks = std::move(growth.leaks);
  if (moment.oom) {
    if (parts.free && *parts.free < moment.oom->size) shortfall = moment.oom->size - *parts.free;
    failed_call = &sites.of(moment.oom->at.site);
    const bool is_last = end.last_oom && end.last_oom->at.index == moment.oom->at.index;
    if (is_last && last_fate) fate = *last_fate;
    is_plan_search = is_trial(trace, *moment.oom, sites);
    diagnose_donation(moment, *failed_call, parts, findings);
    if (is_plan_search) findings = {plan_search_finding(*moment.oom)};
  }
  sleeps = find_sleeps(trace, latest, moment.device, sites);
  diagnose_sleeps(sleeps, moment, parts, findings);
  pinned_peak = PinnedPeak::of(trace, latest, sites);
  contexts = list_contexts(latest, sites);
  if (const auto stray = stray_context_finding(contexts)) findings.push_back(*stray);
  if (moment.pinned_bytes >= kLeastPinned && !moment.is_on_host())
    notes.push_back(
        fmt::format("the process also had {} of host memory pinned", format_size(moment.pinned_bytes)));

  if (!moment.oom && end.last_oom) {
    notes.push_back(fmt::format(
        "requests that failed: {}; --oom reports on the last{}", end.oom_count,
        is_probe(*end.last_oom, sites) ? ", which was PyTorch trying a workspace for cuDNN" : ""));
  }
  for (size_t device = 0; device < end.devices.size(); ++device) {
    const uint64_t peak = end.devices[device].peak[moment.measure].bytes;
    if (static_cast<int>(device) == moment.device || peak == 0) continue;
    notes.push_back(fmt::format("device {0} peaked at {1} {2}; --device {0} reports on it", device,
                                format_size(peak), measure_name(moment.measure)));
  }
  for (std::string& notice : notices(end)) {
    if (!missing || notice != stop_notice(end)) notes.push_back(std::move(notice));
  }
}

void RankReport::forget_blocks() {
  moment.blocks = std::vector<LiveBlock>();
  // One of each heap tells whose words to use.
  std::set<HeapId> heaps;
  std::erase_if(moment.segments,
                [&](const SegmentAdded& segment) { return !heaps.insert(segment.heap).second; });
  moment.segments.shrink_to_fit();
  leaks = std::vector<Leak>();
}

Report::Report(std::vector<RankReport> by_rank) : ranks(std::move(by_rank)) {
  outlier = outlier_among(ranks);
  const auto urgency = [](const RankReport& rank) {
    return std::tuple(rank.ran_out(), rank.moment.oom ? UINT64_MAX - rank.moment.oom->at.time_us : 0,
                      rank.peak());
  };
  focus = std::max_element(ranks.begin(), ranks.end(),
                           [&](auto& a, auto& b) { return urgency(a) < urgency(b); }) -
          ranks.begin();
  doubts = doubts_about(ranks, ranks[focus]);
  if (outlier) outlier_changes = changes(ranks[outlier->median].blocks, ranks[outlier->highest].blocks);
  gather_findings();
}

void Report::gather_findings() {
  findings = ranks[focus].findings;
  if (outlier) {
    const RankReport &highest = ranks[outlier->highest], &median = ranks[outlier->median];
    const uint64_t excess = highest.peak() - median.peak();
    Finding finding{"rank_outlier", excess,
                    fmt::format("{} holds {} more than {}, the median.", highest.name(), format_size(excess),
                                median.name()),
                    "Free that memory, or spread its work over the ranks."};
    if (const auto output = highest.source.output_folder(); output && !highest.source.has_twin) {
      finding.advice += fmt::format(" `gpumemtrace diff {}:rank={} :rank={}` lists every difference.",
                                    shell_quoted(output->string()), median.source.rank, highest.source.rank);
    }
    if (const StackChange* gain = largest_gain(outlier_changes)) {
      finding.evidence += fmt::format(" {} comes from {}.", format_size(gain->bytes()), gain->site->line);
    }
    findings.insert(ranks[focus].moment.oom ? findings.end() : findings.begin(), finding);
  }
  // Ranks mostly run the same code, so one of them stands for all that have the same trouble.
  for (const RankReport& rank : ranks) {
    if (rank.findings.empty()) continue;
    Finding first = rank.findings.front();
    if (std::any_of(findings.begin(), findings.end(),
                    [&](const Finding& f) { return f.cause == first.cause; }))
      continue;
    first.evidence = rank.name() + ": " + first.evidence;
    if (rank.ran_out() && !rank.source.has_twin && rank.moment.failed_in_nested_heap() &&
        !rank.moment.failed_in_arena())
      first.advice =
          fmt::format("Report on it alone, with --rank {}, to have its remedies priced.", rank.source.rank);
    findings.push_back(std::move(first));
  }
}

}  // namespace gpumemtrace
