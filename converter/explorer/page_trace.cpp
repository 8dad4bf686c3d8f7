#include "converter/explorer/page_trace.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "converter/explorer/detail_pack.h"
#include "converter/output/progress.h"
#include "converter/traces/steps.h"
#include "format/events/facts.h"

namespace gpumemtrace {
namespace {

using nlohmann::json;

constexpr uint64_t kEventsPerClockReading = 24;
// The browser's time and memory go with what is unpacked, however well that was compressed.
constexpr uint64_t kMaxExpansion = 4;

struct OutlinePoint {
  uint64_t moment = 0, live = 0, reserved = 0;
};

// That many events of the range. More of them come before the moment, since those led to it.
EventRange around(uint64_t moment, EventRange range, uint64_t count) {
  count = std::min(count, range.size());
  const uint64_t end =
      std::clamp(moment + std::min(count / 4, UINT64_MAX - moment), range.begin + count, range.end);
  return {end - count, end};
}

// Of the steps that ended by that event.
std::vector<OutlinePoint> step_peaks(const RunSummary& summary, int device, uint64_t end) {
  std::vector<OutlinePoint> points;
  for (const Span* step : remembered_steps(summary)) {
    if (std::max(step->begin.index + 1, step->end_index) > end) break;
    if (static_cast<size_t>(device) >= step->peaks.size()) continue;
    const ByMeasure<uint64_t>& peak = step->peaks[device];
    const bool has_nested_heap = peak[Measure::reserved] != 0;
    points.push_back({step->begin.index, peak[has_nested_heap ? Measure::allocated : Measure::device],
                      std::max(peak[Measure::reserved], peak[Measure::device])});
  }
  return points;
}

// The highest of each few in a row.
json thinned(const std::vector<OutlinePoint>& points, size_t count) {
  json list = json::array();
  const size_t stride = points.size() / count + 1;
  for (size_t i = 0; i < points.size(); i += stride) {
    const auto few = std::span(points).subspan(i, std::min(stride, points.size() - i));
    const OutlinePoint& highest = *std::ranges::max_element(few, {}, &OutlinePoint::live);
    list.push_back({highest.moment, highest.live, highest.reserved});
  }
  return list;
}

// Those that page/summary.js shows. A card shows only the first.
json describe_facts(const RunSummary& summary, bool in_full) {
  json facts = json::object();
  for (const char* name :
       {fact::kHost, fact::kCommand, fact::kPythonVersion, fact::kTorchVersion, fact::kJaxVersion,
        fact::kDriverVersion, fact::kDriverCudaVersion, fact::kAllocatorConfig, fact::kRecorderVersion}) {
    if (const auto value = summary.fact(name)) facts[name] = *value;
    if (!in_full) break;
  }
  return facts;
}

// Null for a device on which the process had nothing.
json describe_lane(const RankReport& rank, const RunSummary& summary, int device, const RunTimeline* timeline,
                   size_t outline_points) {
  const bool is_reported = device == rank.moment.device;
  const bool has_usage = static_cast<size_t>(device) < summary.devices.size();
  const DeviceUsage usage = has_usage ? summary.devices[device] : DeviceUsage();
  std::vector<OutlinePoint> outline;
  if (!timeline) {
    outline = step_peaks(summary, device, UINT64_MAX);
  } else if (const auto overview = timeline->overviews.find(device); overview != timeline->overviews.end()) {
    for (const Plot::Point& point : overview->second.points()) {
      const uint64_t live = std::accumulate(point.bytes.begin(), point.bytes.end(), uint64_t{0});
      outline.push_back({point.events, live, point.reserved});
    }
  }
  const auto highest = std::ranges::max_element(outline, {}, &OutlinePoint::live);
  const OutlinePoint peak = highest == outline.end() ? OutlinePoint() : *highest;
  if (!is_reported && peak.live == 0) return {};

  const auto capacity = is_reported && rank.parts.capacity ? rank.parts.capacity : usage.sample.capacity;
  const auto fact_of_device = [&](const char* prefix) {
    return summary.fact(prefix + std::to_string(device)).value_or("");
  };
  const uint64_t reported_bytes =
      std::accumulate(rank.categories.begin(), rank.categories.end(), uint64_t{0});
  json lane = {{"device", device},
               {"reported", is_reported},
               {"moment", is_reported ? rank.moment.events : peak.moment},
               {"bytes", is_reported ? reported_bytes : peak.live},
               {"capacity", capacity && device != kHost ? json(*capacity) : json()},
               {"card", fact_of_device(fact::kDeviceName)},
               {"uuid", fact_of_device(fact::kDeviceUuid)},
               {"outline", thinned(outline, outline_points)},
               {"earlier", json::array()},
               {"footprint", json::array()}};
  if (!timeline) return lane;
  lane["earlier"] = thinned(step_peaks(summary, device, timeline->range.begin), outline_points);
  if (const auto found = timeline->marks.footprints.find(device); found != timeline->marks.footprints.end()) {
    for (const auto& [time_us, most, last] : found->second)
      lane["footprint"].push_back({time_us, most, last});
  }
  return lane;
}

}  // namespace

EventRange shown_range(const Trace& trace, const RankReport& rank, const WindowRequest& request) {
  const bool is_chosen =
      request.part == WindowRequest::Part::steps || request.part == WindowRequest::Part::last;
  return is_chosen ? rank.window.events : trace.range();
}

PageTrace::PageTrace(const RankReport& rank, const WindowRequest& request, const PageShare& share,
                     CallSites& sites) {
  const OpenTrace trace(rank.source);
  const RunSummary& summary = trace.summary();
  const EventRange range = shown_range(trace, rank, request);
  about = {{"facts", describe_facts(summary, /*in_full=*/share.events != 0)},
           {"range", {range.begin, range.end}},
           {"end_us", summary.time_us},
           {"detail", nullptr},
           {"lanes", json::array()}};

  std::optional<RunTimeline> timeline;
  if (share.events != 0) {
    std::optional<RankReport> again;  // for the blocks that a report on several ranks has forgotten
    const Moment& reported =
        rank.moment.blocks.empty() ? again.emplace(trace, request, sites).moment : rank.moment;
    EventRange kept = around(rank.moment.events, range, share.events);
    timeline.emplace(trace, range, kept, share.events / kEventsPerClockReading + 1, reported, sites);
    show_activity("packing the page");
    while (true) {
      ColumnPack::Packed packed = pack_detail(*timeline, trace, kept, sites);
      const uint64_t cost = std::max<uint64_t>(packed.text.size(), packed.unpacked_bytes / kMaxExpansion);
      detail = std::move(packed.text);
      if (cost <= share.bytes || kept.size() == 0) break;
      const double part = 0.9 * static_cast<double>(share.bytes) / static_cast<double>(cost);
      kept = around(rank.moment.events, kept, static_cast<uint64_t>(part * static_cast<double>(kept.size())));
    }
    show_activity("");
    about["detail"] = {kept.begin, kept.end};
  }

  std::set<int> devices = {rank.moment.device};
  for (const std::optional<Heap>& heap : summary.heaps) {
    if (heap) devices.insert(heap->device);
  }
  for (const int device : devices) {
    json lane = describe_lane(rank, summary, device, timeline ? &*timeline : nullptr, share.outline_points);
    if (!lane.is_null()) about["lanes"].push_back(std::move(lane));
  }
}

}  // namespace gpumemtrace
