#include "format/codec/block_rows.h"
#include "format/codec/censor.h"
#include "format/codec/checkpoint.h"
#include "format/codec/fields.h"

namespace gpumemtrace {
namespace {

template <typename Field>
Field read_one(ByteReader& in) {
  Field field{};
  from_stored(in.number(), field);
  return field;
}

// The fields are a text of their own, so that a later release can add to them.
template <typename Body>
Body read_body(ByteReader& in) {
  ByteReader fields(in.text());
  return read_fields<Body>(fields);
}

// A field that the record did not always have.
uint64_t read_trailing(ByteReader& in) { return in.done() ? 0 : in.number(); }

std::string read_text(ByteReader& in) { return std::string(in.text().substr(0, kMaxTextBytes)); }

Stamp read_stamp(ByteReader& in, const Definitions& definitions) {
  return {in.number(), in.number(), in.signed_number(), definitions[read_one<SiteId>(in)],
          read_one<uint32_t>(in)};
}

DeviceUsage read_usage(ByteReader& in) {
  using Optional = std::optional<uint64_t>;
  DeviceUsage usage = read_totals(in);
  usage.sample = {read_one<Optional>(in), read_one<Optional>(in), read_one<Optional>(in), in.number()};
  for (Peak& peak : usage.peak) peak.extra_call = in.number();
  return usage;
}

// Null for a clock of a later release.
History* history_of(uint64_t clock, RunSummary& summary) {
  if (clock == kByStep) return &summary.leak_sampler.over_steps;
  if (clock == kByCall) return &summary.leak_sampler.over_calls;
  return clock == kByTime ? &summary.leak_sampler.over_time : nullptr;
}

void read_controls(ByteReader& in, RunState& state) {
  const auto heap = read_one<HeapId>(in);
  state.heap(heap);
  AllocatorControls& controls = state.ledger.to_change(heap).controls;
  from_stored(in.number(), controls.limit);
  controls.settings.resize(in.count(kMaxSettingsKept));
  for (std::string& settings : controls.settings) settings = read_text(in);
  constexpr size_t kMaxPools = 1 << 20;
  for (size_t left = in.count(kMaxPools); left > 0; --left) {
    const PoolId pool{in.number(), in.number()};
    for_each_field(controls.pools[pool], [&](auto& field) { from_stored(in.number(), field); });
  }
  from_stored(in.number(), controls.captures);
  controls.capturing_into.resize(in.count(AllocatorControls::kMaxCaptures));
  for (PoolId& pool : controls.capturing_into) pool = {in.number(), in.number()};
}

}  // namespace

void read_checkpoint_record(Record type, std::string_view payload, Replayer& into) {
  ByteReader in(payload);
  RunState& state = into.state;
  const Definitions& definitions = into.definitions();
  switch (type) {
    case Record::counters:
      read_counters(in, state);
      state.managed_bytes = in.number();
      state.model_calls = in.number();
      state.calls_in_step = in.number();
      state.calls_in_step_before = in.number();
      state.allocations_end = in.number();
      state.sleeps_end = read_trailing(in);
      return;
    case Record::device:
      return state.devices.push_back(read_usage(in));
    case Record::host:
      state.host = read_usage(in);
      return;
    case Record::gpu_context:
      state.gpu_contexts.push_back({read_body<GpuContextChanged>(in), read_stamp(in, definitions)});
      state.heap(state.gpu_contexts.back().heap);
      return;
    case Record::block:
      return read_blocks(in, definitions, state);
    case Record::segment:
      return restore_segment({read_body<SegmentAdded>(in), read_stamp(in, definitions), read_trailing(in)},
                             state);
    case Record::oom: {
      Oom oom{read_body<RequestFailed>(in), read_stamp(in, definitions), read_one<bool>(in), in.number()};
      state.heap(oom.heap);
      state.last_oom = std::move(oom);
      return;
    }
    case Record::dump:
      return state.dumps.push_back(
          {read_text(in), read_one<DumpReason>(in), {in.number(), in.number()}, in.number()});
    case Record::span: {
      Span span{.begin = read_stamp(in, definitions), .provisional = read_one<bool>(in)};
      if (in.number() != 0) span.region = read_text(in);
      return restore_span(std::move(span), in, state);
    }
    case Record::cycle:
      return state.cycle_tally.cycles.push_back(
          {definitions[read_one<SiteId>(in)], censored(read_text(in)), {in.number(), in.number()}});
    case Record::history_sample:
      return read_history_sample(in, state);
    case Record::history_series: {
      const uint64_t clock = in.number();
      return restore_series(
          clock, {definitions[read_one<SiteId>(in)], read_one<HeapId>(in), read_one<Memory>(in)}, in, state);
    }
    case Record::controls:
      return read_controls(in, state);
    default:
      return into.read(type, payload);
  }
}

void check_lengths(const RunSummary& summary) {
  const auto check = [](const auto& list, size_t limit, const char* name) {
    if (list.size() > limit) throw FormatError(std::string("a checkpoint has too many ") + name);
  };
  check(summary.devices, kMaxDevices, "devices");
  check(summary.gpu_contexts, RunSummary::kMaxGpuContexts, "contexts");
  check(summary.dumps, RunSummary::kMaxDumps, "dumps");
  check(summary.cycle_tally.cycles, CycleTally::kMaxCycles, "reference cycles");
  check(summary.spans.open, Spans::kMaxOpen, "open spans");
  check(summary.spans.finished, Spans::kMaxFinished, "finished spans");
  const LeakSampler& sampler = summary.leak_sampler;
  for (const History* history : {&sampler.over_steps, &sampler.over_time, &sampler.over_calls}) {
    check(history->samples, History::kMaxSamples, "history samples");
    check(history->series, History::kMaxSeries, "history series");
  }
}

void restore_block(const Block& block, RunState& state) {
  state.heap(block.heap);
  state.ledger.to_change(block.heap).blocks.put(block);
}

void restore_segment(Segment segment, RunState& state) {
  state.heap(segment.heap);
  auto& segments = state.ledger.to_change(segment.heap).segments;
  segments.add(std::move(segment));
}

void read_history_sample(ByteReader& in, RunSummary& summary) {
  History* history = history_of(in.number(), summary);
  if (!history) return;
  if (!history->series.empty()) throw FormatError("a history has a sample after its series");
  history->samples.push_back({in.number(), in.number(), in.signed_number(), in.number()});
}

void restore_series(uint64_t clock, History::Series series, ByteReader& in, RunSummary& summary) {
  History* history = history_of(clock, summary);
  if (!history) return;
  summary.heap(series.heap);
  if (history->samples.empty() || in.number() != history->samples.size())
    throw FormatError("a series does not fit its history");
  for (Amount amount; series.amounts.size() < history->samples.size();) {
    amount.bytes += unzigzag(in.number());
    amount.blocks += unzigzag(in.number());
    series.amounts.push_back(amount);
  }
  history->series.push_back(std::move(series));
}

void restore_span(Span span, ByteReader& in, RunSummary& summary) {
  span.end_index = in.number();
  span.end_time_us = in.number();
  span.peaks.resize(in.count(kMaxDevices));
  for (auto& peaks : span.peaks) {
    for (uint64_t& bytes : peaks) bytes = in.number();
  }
  (span.end_index == 0 ? summary.spans.open : summary.spans.finished).push_back(std::move(span));
}

void read_counters(ByteReader& in, RunSummary& summary) {
  summary.events = in.number();
  summary.lost_events = in.number();
  summary.time_us = in.number();
  summary.step = in.signed_number();
  summary.oom_count = in.number();
  summary.steps_begun = in.number();
}

DeviceUsage read_totals(ByteReader& in) {
  DeviceUsage usage;
  for (const Measure measure : kMeasures) {
    usage.current[measure] = in.number();
    usage.peak[measure] = {in.number(), in.number(), in.number(), in.signed_number()};
  }
  return usage;
}

}  // namespace gpumemtrace
