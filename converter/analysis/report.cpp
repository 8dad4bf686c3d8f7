#include "converter/analysis/report.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "converter/export/description.h"

namespace gpumemtrace {
namespace {

constexpr size_t kMaxDetails = 3;

bool is_about_oom(const OpenTrace& trace, const WindowRequest& request) {
  if (request.part != WindowRequest::Part::automatic) return request.part == WindowRequest::Part::oom;
  return trace.marker() ? trace.marker()->is_of_oom() : died_out_of_memory(trace);
}

Window window_for(const OpenTrace& trace, WindowRequest request) {
  if (!is_about_oom(trace, request)) return analysis_window(trace, request);
  // A dump's copy of the ring may hold a later OOM than its own.
  const bool is_own = trace.marker() && trace.marker()->is_of_oom();
  request.part = is_own ? WindowRequest::Part::automatic : WindowRequest::Part::oom;
  return choose_window(trace, request);
}

// "NCCL 1.00 GiB, cuBLAS 8.00 MiB"
std::string largest_of(std::vector<std::pair<uint64_t, std::string>> items) {
  std::sort(items.rbegin(), items.rend());
  std::vector<std::string> texts;
  for (const auto& [bytes, name] : items) {
    if (bytes == 0 || texts.size() > kMaxDetails) break;
    texts.push_back(texts.size() == kMaxDetails ? "..." : name + " " + format_size(bytes));
  }
  return fmt::format("{}", fmt::join(texts, ", "));
}

}  // namespace

RankReport::RankReport(const OpenTrace& trace, const WindowRequest& request, Symbolizer& symbolizer)
    : source(trace.source()),
      sites(std::make_unique<CallSites>(symbolizer)),
      window(window_for(trace, request)),
      moment(is_about_oom(trace, request) ? Moment::at_oom(trace, window, *sites)
                                          : Moment::at_peak(trace, window, request.measure, *sites)),
      failed_call(moment.oom ? &sites->of(moment.oom->site) : nullptr),
      parts(moment),
      categories(sum_by_category(moment.holdings)),
      lines(group_by_line(moment.holdings)),
      stacks(group_by_stack(moment.holdings)),
      notes(window.notes) {
  const LiveState& end = trace.final_state();
  // What an OOM's handler frees afterwards must not hide the leak that led to it.
  findings = diagnose(moment, parts,
                      moment.oom ? Growth(trace.state_at(moment.events), *sites) : Growth(end, *sites),
                      moment.oom ? find_regrowth(trace, moment, *sites) : std::nullopt);
  moment.holdings = std::vector<Holding>();
  moment.segments = std::vector<Event>();

  if (!moment.oom && end.oom_count != 0) {
    notes.push_back(fmt::format("requests that failed: {}; --oom reports on the last", end.oom_count));
  }
  for (size_t device = 0; device < end.devices.size(); ++device) {
    const uint64_t peak = end.devices[device].peak[moment.measure].bytes;
    if (static_cast<int>(device) == moment.device || peak == 0) continue;
    notes.push_back(
        fmt::format("device {} peaked at {} {}", device, format_size(peak), measure_name(moment.measure)));
  }
  for (std::string& notice : notices(end)) notes.push_back(std::move(notice));
}

std::string RankReport::name() const {
  return source.has_twin ? source.process : fmt::format("rank {}", source.rank);
}

Report::Report(std::vector<RankReport> by_rank) : ranks(std::move(by_rank)) {
  std::vector<uint64_t> peaks;
  for (const RankReport& rank : ranks) peaks.push_back(rank.peak());
  outlier = find_outlier(peaks);
  const auto urgency = [](const RankReport& rank) {
    return std::pair(rank.moment.oom ? UINT64_MAX - rank.moment.oom->event.time_us : 0, rank.peak());
  };
  focus = std::max_element(ranks.begin(), ranks.end(),
                           [&](auto& a, auto& b) { return urgency(a) < urgency(b); }) -
          ranks.begin();
  findings = ranks[focus].findings;

  if (outlier) {
    const RankReport &highest = ranks[outlier->highest], &median = ranks[outlier->median];
    outlier_changes = changes(median.stacks, highest.stacks);
    const uint64_t excess = highest.peak() - median.peak();
    Finding finding{
        "rank_outlier", excess,
        fmt::format("{} holds {} more than {}, the median.", highest.name(), format_size(excess),
                    median.name()),
        "Free that memory, or spread its work over the ranks. `gpumemtrace diff` lists every stack."};
    const auto gain = std::find_if(outlier_changes.begin(), outlier_changes.end(),
                                   [](const Change& change) { return change.bytes() > 0; });
    if (gain != outlier_changes.end()) {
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
    findings.push_back(std::move(first));
  }
}

std::string headline(const RankReport& rank) {
  const Moment& moment = rank.moment;
  const std::string place =
      fmt::format("on device {}{}", moment.device, moment.step_name.empty() ? "" : " in " + moment.step_name);
  if (!moment.oom)
    return fmt::format("peak of {} {} {}", format_size(rank.peak()), measure_name(moment.measure), place);
  return fmt::format("out of memory {}: {} asked for {}", place, rank.failed_call->line,
                     format_size(moment.oom->event.size));
}

std::vector<Part> list_parts(const RankReport& rank) {
  const Breakdown& parts = rank.parts;
  // The stream that matters is the failed request's, or else the default one.
  const uint64_t stream =
      rank.moment.oom && rank.moment.oom->event.kind == Kind::oom ? rank.moment.oom->event.stream : 0;
  auto streams = parts.cache_by_stream;
  const Cache own = std::exchange(streams[stream], {});
  std::vector<std::pair<uint64_t, std::string>> by_stream, by_pool, by_library;
  for (const auto& [id, cache] : streams)
    by_stream.emplace_back(cache.bytes, fmt::format("stream {:#x}:", id));
  for (const auto& [id, cache] : parts.cache_by_pool) {
    by_pool.emplace_back(cache.bytes, fmt::format("pool ({}, {}):", id.first, id.second));
  }
  for (const auto& [name, bytes] : parts.libraries) by_library.emplace_back(bytes, name + ":");

  return {
      {"live_tensors", "live tensors", parts.live_tensors,
       parts.live_in_pools != 0 ? format_size(parts.live_in_pools) + " in graph pools" : ""},
      {"pending_frees", "frees pending on another stream", parts.pending_frees},
      {"cache", fmt::format("cache of stream {:#x}", stream), own.bytes,
       own.bytes == 0 ? ""
                      : fmt::format("largest free block {}; {} fragmented", format_size(own.largest),
                                    format_size(own.bytes - own.releasable))},
      {"stream_cache", "cache of other streams", total_of(streams).bytes, largest_of(by_stream)},
      {"graph_pools", "unused in graph pools", total_of(parts.cache_by_pool).bytes, largest_of(by_pool)},
      {"libraries", "outside PyTorch's allocator", parts.library_bytes(), largest_of(by_library)},
      {"remainder", "remainder", parts.remainder,
       !parts.remainder        ? ""
       : parts.other_processes ? "context, kernels, the driver's rounding"
                               : "with other processes"},
      {"other_processes", "other processes", parts.other_processes},
      {"free", "free", parts.free},
  };
}

}  // namespace gpumemtrace
