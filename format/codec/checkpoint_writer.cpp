#include "format/codec/block_rows.h"
#include "format/codec/checkpoint.h"
#include "format/codec/fields.h"

namespace gpumemtrace {
namespace {

// Small, since the heap keeps the room of the largest part and of its compressed copy.
constexpr size_t kPartBytes = 120 << 10;

class CheckpointWriter {
 public:
  void write(const RunSummary& summary) {
    ByteWriter counters;
    counters.number(summary.events).number(summary.lost_events).number(summary.time_us);
    counters.signed_number(summary.step).number(summary.oom_count).number(summary.steps_begun);
    counters.number(summary.managed_bytes).number(summary.model_calls).number(summary.calls_in_step);
    counters.number(summary.calls_in_step_before).number(summary.allocations_end).number(summary.sleeps_end);
    write(Record::counters, counters.bytes());
    for (const auto& [name, value] : summary.facts) write(Record::fact, fact_record(name, value));
    for (size_t id = 0; id < summary.heaps.size(); ++id) {
      if (const auto& heap = summary.heaps[id])
        write(Record::heap, heap_record(static_cast<HeapId>(id), *heap));
    }
    for (size_t id = 0; id < summary.modules.size(); ++id) {
      if (const ModuleRef& module = summary.modules[id])
        write(Record::module, module_record(static_cast<ModuleId>(id), *module));
    }
    for (const DeviceUsage& usage : summary.devices) write(Record::device, usage);
    write(Record::host, summary.host);
    for (const GpuContext& context : summary.gpu_contexts)
      write(Record::gpu_context, stamped<GpuContextChanged>(context, context.birth).bytes());
    if (const auto& oom = summary.last_oom) {
      write(
          Record::oom,
          stamped<RequestFailed>(*oom, oom->at).number(oom->thread_went_on).number(oom->extra_call).bytes());
    }
    for (const DumpMarker& dump : summary.dumps) write(dump);
    for (const Span& span : summary.spans.finished) write(span);
    for (const Span& span : summary.spans.open) write(span);
    for (const Cycle& cycle : summary.cycle_tally.cycles) write(cycle);
    write(kByStep, summary.leak_sampler.over_steps);
    write(kByTime, summary.leak_sampler.over_time);
    write(kByCall, summary.leak_sampler.over_calls);
  }

  void write_ledger(const RunState& state) {
    for (const HeapLedger& heap : state.ledger.heaps())
      write_blocks(heap.blocks, definitions_, [this](std::string_view rows) { write(Record::block, rows); });
    state.ledger.for_each_segment([&](const Segment& segment) {
      write(Record::segment, stamped<SegmentAdded>(segment, segment.birth).number(segment.unbacked).bytes());
    });
    for (size_t id = 0; id < state.heaps.size(); ++id) {
      const AllocatorControls& controls = state.ledger[static_cast<HeapId>(id)].controls;
      if (controls != AllocatorControls()) write(id, controls);
    }
  }

  std::vector<std::string> finish() {
    parts_.push_back(part_.take());
    return std::move(parts_);
  }

 private:
  void write(Record type, std::string_view payload) {
    append_record(part_, type, payload);
    if (part_.bytes().size() >= kPartBytes) parts_.push_back(part_.take());
  }

  ByteWriter& put(ByteWriter& out, const Stamp& stamp) {
    out.number(stamp.index).number(stamp.time_us).signed_number(stamp.step);
    return out.number(to_stored(definitions_.define(stamp.site))).number(stamp.thread);
  }

  // Valid until the next call.
  template <typename Body>
  ByteWriter& stamped(const Body& body, const Stamp& stamp) {
    write_fields(fields_.clear(), body);
    return put(stamped_.clear().text(fields_.bytes()), stamp);
  }

  void write(Record type, const DeviceUsage& usage) {
    ByteWriter out;
    for (const Measure measure : kMeasures) {
      const Peak& peak = usage.peak[measure];
      out.number(usage.current[measure]).number(peak.bytes).number(peak.index).number(peak.time_us);
      out.signed_number(peak.step);
    }
    const DeviceSample& sample = usage.sample;
    out.number(to_stored(sample.capacity)).number(to_stored(sample.used)).number(to_stored(sample.process));
    out.number(sample.traced);
    for (const Peak& peak : usage.peak) out.number(peak.extra_call);
    write(type, out.bytes());
  }

  void write(const DumpMarker& dump) {
    ByteWriter out;
    out.text(dump.folder).number(to_stored(dump.reason)).number(dump.window.begin).number(dump.window.end);
    write(Record::dump, out.number(dump.index).bytes());
  }

  void write(const Span& span) {
    ByteWriter out;
    put(out, span.begin).number(span.provisional).number(span.region.has_value());
    if (span.region) out.text(*span.region);
    out.number(span.end_index).number(span.end_time_us).number(span.peaks.size());
    for (const auto& peaks : span.peaks) {
      for (const uint64_t bytes : peaks) out.number(bytes);
    }
    write(Record::span, out.bytes());
  }

  void write(const Cycle& cycle) {
    ByteWriter out;
    out.number(to_stored(definitions_.define(cycle.site))).text(cycle.chain);
    write(Record::cycle, out.number(cycle.freed.bytes).number(cycle.freed.blocks).bytes());
  }

  void write(HistoryClock clock, const History& history) {
    for (const History::Sample& sample : history.samples) {
      ByteWriter out;
      out.number(clock).number(sample.index).number(sample.time_us);
      write(Record::history_sample, out.signed_number(sample.step).number(sample.ticks).bytes());
    }
    for (const History::Series& series : history.series) {
      ByteWriter out;
      out.number(clock).number(to_stored(definitions_.define(series.site)));
      out.number(to_stored(series.heap)).number(to_stored(series.memory)).number(series.amounts.size());
      // As differences, nearly all of which are zero.
      Amount previous;
      for (const Amount& amount : series.amounts) {
        out.number(zigzag(amount.bytes - previous.bytes)).number(zigzag(amount.blocks - previous.blocks));
        previous = amount;
      }
      write(Record::history_series, out.bytes());
    }
  }

  void write(size_t heap, const AllocatorControls& controls) {
    ByteWriter out;
    out.number(heap).number(to_stored(controls.limit)).number(controls.settings.size());
    for (const std::string& settings : controls.settings) out.text(settings);
    out.number(controls.pools.size());
    for (const auto& [pool, use] : controls.pools) {
      out.number(pool.first).number(pool.second);
      for_each_field(use, [&](auto field) { out.number(field); });
    }
    out.number(controls.captures).number(controls.capturing_into.size());
    for (const PoolId& pool : controls.capturing_into) out.number(pool.first).number(pool.second);
    write(Record::controls, out.bytes());
  }

  ByteWriter part_, fields_, stamped_;
  std::vector<std::string> parts_;
  DefinitionWriter definitions_{[this](Record type, std::string_view payload) { write(type, payload); }};
};

}  // namespace

Checkpoint make_checkpoint(const RunState& state) {
  CheckpointWriter writer;
  writer.write(state);
  writer.write_ledger(state);
  return {writer.finish(), state.events, Identity::of(state)};
}

std::string summary_records(const RunSummary& summary) {
  CheckpointWriter writer;
  writer.write(summary);
  std::string records;
  for (const std::string& part : writer.finish()) records += part;
  return records;
}

}  // namespace gpumemtrace
