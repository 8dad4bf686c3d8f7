// Version 1's checkpoints, in which each live thing is the event that made it.
#include "format/codec/censor.h"
#include "format/codec/checkpoint.h"
#include "format/codec/fields.h"
#include "format/version1/upgrade.h"
#include "format/version1/version1.h"

namespace gpumemtrace::version1 {
namespace {

// The other records of a checkpoint have kept their numbers.
constexpr Record kEntry{18};

RecordSink sink_into(Replayer& replayer) {
  return [&](Record type, std::string_view payload) { replayer.read(type, payload); };
}

struct Entry {
  Entry(ByteReader& in, Replayer& into) {
    ByteReader fields(in.text());
    for_each_field(flat, [&](auto& field) { from_stored(fields.signed_number(), field); });
    define_heaps(flat.device, sink_into(into));
    event = upgrade(flat);
    stamp = {in.number(), event.time_us, in.signed_number(), into.definitions()[event.site], event.thread};
  }

  FlatEvent flat;
  Event event;
  Stamp stamp;
};

void read_entry(ByteReader& in, Replayer& into) {
  in.number();  // the table that it is in, which its kind tells too
  const Entry entry(in, into);
  const Definitions& definitions = into.definitions();
  if (const auto* made = entry.event.as<BlockAllocated>()) {
    if (made->block.is_managed()) into.state.managed_bytes += made->block.size;
    // This version kept no totals for the host, so its peak stays unknown.
    if (entry.flat.device == kHost && !into.state.heap(made->block.heap).is_nested() &&
        !made->block.uncharged)
      into.state.host.current[Measure::device] += made->block.size;
    restore_block({made->block, {definitions[made->context]}, entry.stamp, entry.flat.has(kPendingFree)},
                  into.state);
  } else if (const auto* added = entry.event.as<SegmentAdded>()) {
    Segment segment{*added, entry.stamp};
    segment.for_small_blocks = entry.flat.has(kSmallPool);  // its size may be that of several pieces
    restore_segment(std::move(segment), into.state);
  } else if (const auto* failed = entry.event.as<RequestFailed>()) {
    Oom& oom = into.state.last_oom.emplace(Oom{*failed, entry.stamp});
    oom.device_free = into.state.stated_free_bytes(*failed);
  } else if (const auto* dump = entry.event.as<DumpRequested>()) {
    into.state.dumps.push_back({definitions[dump->folder], dump->reason, dump->window, entry.stamp.index});
  }
}

void read_device(ByteReader& in, RunSummary& summary) {
  DeviceSample& sample = summary.devices.emplace_back(read_totals(in)).sample;
  const uint64_t capacity = in.number(), used = in.number();
  if (capacity != 0) sample = {capacity, used};
  sample.traced = in.number();
  from_stored(in.number(), sample.process);
}

void read_span(ByteReader& in, Replayer& into) {
  const Entry entry(in, into);
  Span span{.begin = entry.stamp, .provisional = entry.flat.has(kProvisional)};
  if (entry.flat.kind != Kind::step) span.region = into.definitions()[TextId{entry.flat.site}];
  restore_span(std::move(span), in, into.state);
}

void read_cycle(ByteReader& in, Replayer& into) {
  Cycle cycle{Entry(in, into).stamp.site, censored(in.text().substr(0, kMaxTextBytes))};
  cycle.freed.blocks = in.number();
  cycle.freed.bytes = in.number();
  into.state.cycle_tally.cycles.push_back(std::move(cycle));
}

void read_series(ByteReader& in, Replayer& into) {
  const uint64_t clock = in.number();
  const FlatEvent flat{.site = static_cast<uint32_t>(in.number()),
                       .device = static_cast<int16_t>(in.signed_number()),
                       .kind = in.number() == 0 ? Kind::alloc : Kind::cuda_alloc,
                       .memory = static_cast<Memory>(in.number())};
  define_heaps(flat.device, sink_into(into));
  const Event event = upgrade(flat);
  restore_series(clock, {into.definitions()[event.site], event.as<BlockAllocated>()->block.heap, flat.memory},
                 in, into.state);
}

}  // namespace

void read_checkpoint_record(Record type, std::string_view payload, Replayer& into) {
  ByteReader in(payload);
  if (type == Record::counters) return read_counters(in, into.state);
  if (type == Record::device) return read_device(in, into.state);
  if (type == kEntry) return read_entry(in, into);
  if (type == Record::span) return read_span(in, into);
  if (type == Record::history_sample) return read_history_sample(in, into.state);
  if (type == Record::history_series) return read_series(in, into);
  if (type == Record::cycle) return read_cycle(in, into);
  upgrade(type, payload, sink_into(into));
}

}  // namespace gpumemtrace::version1
