#include "converter/explorer/detail_pack.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>
#include <unordered_map>

#include "converter/analysis/lines.h"
#include "converter/analysis/survey.h"
#include "converter/traces/steps.h"

namespace gpumemtrace {
namespace {

using nlohmann::json;
using enum PackedColumn::Coding;

// Numbers things in order of their first use.
template <typename Key>
struct Numbering {
  uint32_t operator()(const Key& key) {
    const auto [place, is_new] = places.try_emplace(key, keys.size());
    if (is_new) keys.push_back(key);
    return place->second;
  }

  std::vector<Key> keys;
  std::unordered_map<Key, uint32_t> places;
};

class DetailPacker {
 public:
  DetailPacker(const RunTimeline& timeline, const Trace& trace, EventRange detail)
      : timeline_(timeline), trace_(trace), summary_(trace.summary()), detail_(detail) {
    texts_("");
  }

  ColumnPack::Packed pack(CallSites& sites) {
    add_blocks();
    add_kinds();
    add_segments();
    add_steps_and_spans();
    add_clock();
    json head = {{"tick_us", timeline_.marks.tick_us},
                 {"gaps", json::array()},
                 {"failures", json::array()},
                 {"sites", json::array()},
                 {"heaps", json::array()},
                 {"overviews", describe_overviews()}};
    for (const EventRange gap : timeline_.marks.gaps) head["gaps"].push_back({gap.begin, gap.end});
    for (const auto& [oom, device] : timeline_.marks.failures) {
      head["failures"].push_back({{"moment", oom.at.index + 1},
                                  {"device", device},
                                  {"size", oom.size},
                                  {"trial", is_trial(trace_, oom, sites)},
                                  {"line", sites.of(oom.at.site).line}});
    }
    for (const CallSite* call : calls_.keys) head["sites"].push_back(describe_call(*call));
    head["frames"] = std::move(frames_);
    head["texts"] = texts_.keys;
    for (const std::optional<Heap>& heap : summary_.heaps) {
      const Heap shown = heap.value_or(Heap());
      head["heaps"].push_back(
          {{"name", shown.name}, {"device", shown.device}, {"nested", shown.is_nested()}});
    }
    return pack_.finish(std::move(head));
  }

 private:
  static int64_t distance(uint64_t from, uint64_t to) {
    return to == kNever ? -1 : static_cast<int64_t>(to - from);
  }

  void add_blocks() {
    std::vector<const BlockRow*> rows;
    std::vector<std::pair<size_t, int64_t>> birth_steps;  // from that row on
    for (const BlockRow& row : timeline_.blocks) {
      if (row.born >= detail_.end || row.freed < detail_.begin) continue;
      if (birth_steps.empty() || birth_steps.back().second != row.birth_step)
        birth_steps.emplace_back(rows.size(), row.birth_step);
      rows.push_back(&row);
    }
    Numbering<uint64_t> addresses;
    pack_.add("born", differences, rows, [](auto* row) { return row->born; });
    pack_.add("used", plain, rows, [](auto* row) { return distance(row->born, row->let_go); });
    pack_.add("pending", plain, rows, [](auto* row) { return distance(row->let_go, row->freed); });
    pack_.add("kind", differences, rows, [&](auto* row) { return kinds_(row->kind); });
    pack_.add("place", differences, rows, [&](auto* row) { return addresses(row->address); });
    pack_.add("addresses", differences, addresses.keys, std::identity());
    pack_.add("birthRow", differences, birth_steps, [](auto& run) { return run.first; });
    pack_.add("birthStep", differences, birth_steps, [](auto& run) { return run.second; });
  }

  void add_kinds() {
    const auto add = [&](const char* name, auto value_of) {
      pack_.add(name, plain, kinds_.keys, [&](uint32_t kind) { return value_of(timeline_.kinds[kind]); });
    };
    add("size", [](const AlikeBlocks& kind) { return kind.size; });
    add("rounding", [](const AlikeBlocks& kind) { return kind.size - kind.requested; });
    add("heap", [](const AlikeBlocks& kind) { return kind.heap; });
    add("category", [](const AlikeBlocks& kind) { return kind.category; });
    add("hasAddress", [](const AlikeBlocks& kind) { return kind.has_address; });
    add("site", [&](const AlikeBlocks& kind) { return calls_(kind.call); });
    add("module", [&](const AlikeBlocks& kind) { return texts_(kind.label.module_text()); });
    add("shape", [&](const AlikeBlocks& kind) { return texts_(kind.label.shape_text()); });
    add("name", [&](const AlikeBlocks& kind) { return texts_(kind.label.name()); });
    add("holder", [&](const AlikeBlocks& kind) { return texts_(kind.label.holder_path()); });
    add("stream", [&](const AlikeBlocks& kind) { return texts_(fmt::format("{:#x}", kind.stream)); });
  }

  void add_segments() {
    std::vector<SegmentLifetime> rows;
    std::ranges::copy_if(timeline_.segments, std::back_inserter(rows), [&](const SegmentLifetime& row) {
      return row.from <= detail_.end && row.until >= detail_.begin;
    });
    pack_.add("segmentFrom", differences, rows, [](auto& row) { return row.from; });
    pack_.add("segmentLasts", plain, rows, [](auto& row) { return distance(row.from, row.until); });
    pack_.add("segmentAddress", differences, rows, [](auto& row) { return row.address; });
    pack_.add("segmentSize", plain, rows, [](auto& row) { return row.size; });
    pack_.add("segmentHeap", plain, rows, [](auto& row) { return row.heap; });
    pack_.add("segmentAsleep", plain, rows, [](auto& row) { return row.is_asleep; });
    pack_.add("segmentUse", plain, rows, [&](const SegmentLifetime& row) {
      const std::string pool =
          row.pool == PoolId() ? "" : fmt::format(", pool ({}, {})", row.pool.first, row.pool.second);
      return texts_(fmt::format("stream {:#x}{}{}{}", row.stream, pool,
                                row.for_small_blocks ? ", for small blocks" : "",
                                row.expandable ? ", expandable" : ""));
    });
  }

  // Outside the detail only the steps that the summary remembers are known. A stretch between those has no
  // name.
  void add_steps_and_spans() {
    const StepNames namer(summary_);
    std::map<uint64_t, std::string> names = {{0, namer.name(kSetUp, 0)}};
    const auto add_step = [&](uint64_t begin, int64_t number, uint64_t end) {
      names[begin] = namer.name(number, begin);
      if (end != 0) names.try_emplace(end);
    };
    for (const Span* step : remembered_steps(summary_))
      add_step(step->begin.index, step->begin.step, step->end_index);
    if (const Span* last = summary_.spans.open_step()) add_step(last->begin.index, last->begin.step, 0);
    const auto& steps = timeline_.marks.steps;
    for (size_t i = 0; i < steps.size() && steps[i].event <= detail_.end; ++i)
      add_step(steps[i].event, steps[i].number, i + 1 < steps.size() ? steps[i + 1].event : 0);
    pack_.add("stepBegin", differences, names, [](auto& step) { return step.first; });
    pack_.add("stepName", differences, names, [&](auto& step) { return texts_(step.second); });

    std::vector<RunMarks::NamedSpan> spans;
    std::ranges::copy_if(timeline_.marks.spans, std::back_inserter(spans), [&](const auto& span) {
      return span.events.begin < detail_.end && span.events.end > detail_.begin;
    });
    pack_.add("spanBegin", differences, spans, [](auto& span) { return span.events.begin; });
    pack_.add("spanLasts", plain, spans, [](auto& span) { return span.events.size(); });
    pack_.add("spanName", plain, spans, [&](auto& span) { return texts_(timeline_.marks.names[span.name]); });
  }

  void add_clock() {
    std::vector<RunMarks::Reading> readings = timeline_.early_births;
    for (const Span* step : remembered_steps(summary_)) {
      if (step->begin.index < timeline_.range.begin)
        readings.push_back({step->begin.index, step->begin.time_us});
    }
    std::ranges::copy(timeline_.marks.clock, std::back_inserter(readings));
    std::ranges::stable_sort(readings, {}, &RunMarks::Reading::event);
    pack_.add("clockEvent", differences, readings, [](auto& reading) { return reading.event; });
    pack_.add("clockTime", differences, readings, [](auto& reading) { return reading.time_us; });
  }

  json describe_overviews() const {
    json overviews = json::object();
    for (const auto& [device, overview] : timeline_.overviews) {
      json& points = overviews[std::to_string(device)] = json::array();
      for (const Plot::Point& point : overview.points()) {
        if (point.events < detail_.begin || point.events > detail_.end)
          points.push_back({point.events, point.reserved, point.bytes});
      }
    }
    return overviews;
  }

  uint32_t frame_number(const std::string& name, const std::string& source, bool is_python) {
    const std::array<uint32_t, 3> frame = {texts_(name), texts_(source), is_python};
    const auto [place, is_new] = frame_places_.try_emplace(frame, frames_.size());
    if (is_new) frames_.push_back(frame);
    return place->second;
  }

  // Outermost first.
  std::vector<uint32_t> frame_numbers(const ResolvedStack& stack) {
    std::vector<uint32_t> numbers;
    for (const ResolvedFrame* frame : stack | std::views::reverse) {
      const auto [known, is_new] = known_frames_.try_emplace(frame);
      if (is_new) known->second = frame_number(frame_name(*frame), frame->source, frame->python);
      numbers.push_back(known->second);
    }
    return numbers;
  }

  json describe_call(const CallSite& call) {
    const std::vector<uint32_t> frames = frame_numbers(with_origins(call.frames));
    std::vector<uint32_t> path;
    for (const std::string& name : call_path(call)) {
      const auto is_named = [&, text = texts_(name)](uint32_t frame) { return frames_[frame][0] == text; };
      const auto found = std::ranges::find_if(frames, is_named);
      path.push_back(found != frames.end() ? *found : frame_number(name, call.source, /*is_python=*/true));
    }
    return {{"line", texts_(call.line)},
            {"source", texts_(call.source)},
            {"operator", texts_(call.operator_name)},
            {"path", path},
            {"frames", frames},
            {"forward", frame_numbers(without_wrappers(with_origins(call.forward)))}};
  }

  const RunTimeline& timeline_;
  const Trace& trace_;
  const RunSummary& summary_;
  const EventRange detail_;
  ColumnPack pack_;
  Numbering<std::string> texts_;
  Numbering<uint32_t> kinds_;
  Numbering<const CallSite*> calls_;
  std::vector<std::array<uint32_t, 3>> frames_;  // name, source, and whether it is Python
  std::map<std::array<uint32_t, 3>, uint32_t> frame_places_;
  std::unordered_map<const ResolvedFrame*, uint32_t> known_frames_;
};

}  // namespace

ColumnPack::Packed pack_detail(const RunTimeline& timeline, const Trace& trace, EventRange detail,
                               CallSites& sites) {
  return DetailPacker(timeline, trace, detail).pack(sites);
}

}  // namespace gpumemtrace
