#include <fmt/core.h>

#include "converter/analysis/survey.h"
#include "converter/export/exporter.h"
#include "converter/export/perfetto_writer.h"
#include "converter/output/progress.h"
#include "converter/traces/steps.h"

namespace gpumemtrace {
namespace {

using Track = PerfettoWriter::Track;

constexpr uint64_t kEventsPerProgressReport = 1 << 16;

// One trace's tracks.
class RankTracks final : public EventVisitor {
 public:
  RankTracks(const OpenTrace& trace, const ExportedPart& part, CallSites& sites, PerfettoWriter& out)
      : trace_(trace), part_(part), sites_(sites), out_(out), step_names_(trace.summary()) {
    root_ = out.track("GPU memory of " + trace.source().name());
    steps_.track = out.track("steps", root_);
    troubles_ = out.track("OOMs and gaps", root_);
  }

  void begin(const RunState& state) override {
    // A counter has no value before its first point, and a trace has no time before its first event.
    if (state.events != 0) count(state);
    under_way_ = state.spans.open;
  }

  void event(const Event& event, const Definitions& definitions, const RunState& state) override {
    // A window that opens with a step holds nothing of the step before.
    if (event.is<StepBegan>()) std::erase_if(under_way_, [](const Span& span) { return span.is_step(); });
    begin_those_under_way();
    if (const auto* step = event.as<StepBegan>()) {
      begin_step(step->number, state.events, event.time_us);
    } else if (const auto* region = event.as<RegionBegan>()) {
      begin_on(regions_of(event.thread), event.time_us, definitions[region->name]);
    } else if (event.is<RegionEnded>()) {
      end_on(regions_of(event.thread), event.time_us);
    }
  }

  void applied(const Event& event, const RunState& state) override {
    count(state);
    if (event.is<RequestFailed>() && state.last_oom) mark_oom(*state.last_oom, state);
    if (state.events % kEventsPerProgressReport == 0)
      show_activity("reading events", state.events - part_.events.begin, part_.events.size());
  }

  void gap(const RunState& before, const RunState& after) override {
    end_slices(before.time_us);
    out_.instant(troubles_, before.time_us, "events are missing", {{"events", after.events - before.events}});
    begin(after);
    for (Span& span : under_way_) span.begin.time_us = std::max(span.begin.time_us, before.time_us);
  }

  void end_slices(uint64_t time_us) {
    begin_those_under_way();
    end_on(steps_, time_us);
    for (auto& [thread, regions] : regions_) {
      while (regions.depth != 0) end_on(regions, time_us);
    }
  }

 private:
  struct Slices {
    Track track = Track::none;
    size_t depth = 0;
  };
  struct Counter {
    Track track = Track::none;
    uint64_t bytes = 0;
  };
  // The measures, and then the driver's figures.
  static constexpr std::array kCounterNames = {
      "allocated", "requested", "reserved", "from CUDA", "in use by all processes", "capacity"};

  // A counter that never leaves zero gets no track.
  void count(const RunSummary& state) {
    if (counters_.size() < state.devices.size()) counters_.resize(state.devices.size());
    for (size_t device = 0; device < state.devices.size(); ++device) {
      if (!part_.covers(static_cast<int>(device))) continue;
      const auto& [sample, current, peak] = state.devices[device];
      const std::array<uint64_t, kCounterNames.size()> values = {
          current[Measure::allocated], current[Measure::requested], current[Measure::reserved],
          current[Measure::device],    sample.used.value_or(0),     sample.capacity.value_or(0)};
      for (size_t i = 0; i < values.size(); ++i) {
        set(counters_[device][i], values[i], state.time_us, static_cast<int>(device), kCounterNames[i]);
      }
    }
    if (part_.covers(kHost))
      set(pinned_, state.host.current[Measure::device], state.time_us, kHost, "host memory");
  }

  void set(Counter& counter, uint64_t bytes, uint64_t time_us, int device, const char* name) {
    if (std::exchange(counter.bytes, bytes) == bytes) return;
    if (counter.track == Track::none) {
      const std::string place = device == kHost ? "pinned" : fmt::format("device {}", device);
      counter.track = out_.byte_counter(place + " " + name, root_, place);
    }
    out_.count(counter.track, time_us, bytes);
  }

  void mark_oom(const Oom& oom, const RunSummary& state) {
    const int device = state.heap(oom.heap).device;
    if (!part_.covers(device)) return;
    PerfettoWriter::Details details = {{"bytes", oom.size}};
    if (oom.device_free) details.emplace_back("device_free", *oom.device_free);
    const std::string what = device == kHost ? "out of pinned host memory"
                             : is_trial(trace_, oom, sites_)
                                 ? fmt::format("no room for a trial on device {}", device)
                                 : fmt::format("out of memory on device {}", device);
    out_.instant(troubles_, oom.at.time_us,
                 fmt::format("{}: {} asked for {}", what, sites_.of(oom.at.site).line, format_size(oom.size)),
                 details);
  }

  void begin_those_under_way() {
    for (const Span& span : under_way_) {
      if (span.region) {
        begin_on(regions_of(span.begin.thread), span.begin.time_us, *span.region);
      } else {
        begin_step(span.begin.step, span.begin.index, span.begin.time_us);
      }
    }
    under_way_.clear();
  }

  void begin_step(int64_t number, uint64_t index, uint64_t time_us) {
    end_on(steps_, time_us);
    if (!step_names_.is_tear_down(index)) begin_on(steps_, time_us, step_names_.name(number, index));
  }

  Slices& regions_of(uint32_t thread) {
    Slices& regions = regions_[thread];
    if (regions.track == Track::none)
      regions.track = out_.track(fmt::format("regions of thread {}", thread), root_);
    return regions;
  }

  void begin_on(Slices& slices, uint64_t time_us, std::string_view name) {
    out_.begin_slice(slices.track, time_us, name);
    ++slices.depth;
  }

  void end_on(Slices& slices, uint64_t time_us) {
    if (slices.depth == 0) return;
    out_.end_slice(slices.track, time_us);
    --slices.depth;
  }

  const Trace& trace_;
  const ExportedPart& part_;
  CallSites& sites_;
  PerfettoWriter& out_;
  StepNames step_names_;
  Track root_, troubles_;
  Slices steps_;
  Counter pinned_;
  std::map<uint32_t, Slices> regions_;                               // by thread
  std::vector<std::array<Counter, kCounterNames.size()>> counters_;  // by device
  std::vector<Span> under_way_;  // until the first event, and the first after a gap
};

class PerfettoExporter final : public Exporter {
 public:
  PerfettoExporter(OutputFile& file, CallSites& sites) : out_(file), sites_(sites) {}

  uint64_t add(const OpenTrace& trace, const ExportedPart& part) override {
    const uint64_t before = out_.events();
    RankTracks tracks(trace, part, sites_, out_);
    tracks.end_slices(trace.replay(part.events, tracks).time_us);
    out_.flush();
    return out_.events() - before;
  }

  const char* item_name() const override { return "points"; }

 private:
  PerfettoWriter out_;
  CallSites& sites_;
};

}  // namespace

std::unique_ptr<Exporter> perfetto_exporter(OutputFile& file, CallSites& sites) {
  return std::make_unique<PerfettoExporter>(file, sites);
}

}  // namespace gpumemtrace
