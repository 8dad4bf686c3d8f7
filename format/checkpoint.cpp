#include "format/checkpoint.h"

#include <algorithm>

#include "format/expansion.h"

namespace gpumemtrace {
namespace {

constexpr size_t kPartBytes = 1 << 20;

// Which table of the state an entry record belongs to. The numbers are part of the format.
enum class Table : uint8_t { blocks, segments, cuda_allocations, last_oom, dumps };
// Likewise for the records of a history.
enum class Clock : uint8_t { steps, time };

// The lists that the live state keeps short.
void check_lengths(const LiveState& state) {
  const auto check = [](const auto& list, size_t limit, const char* name) {
    if (list.size() > limit) throw FormatError(std::string("a checkpoint has too many ") + name);
  };
  check(state.devices, kMaxDevices, "devices");
  check(state.dumps, LiveState::kMaxDumps, "dumps");
  check(state.cycles, LiveState::kMaxCycles, "reference cycles");
  check(state.open_spans, LiveState::kMaxOpenSpans, "open spans");
  check(state.finished_spans, LiveState::kMaxFinishedSpans, "finished spans");
  for (const History* history : {&state.over_steps, &state.over_time}) {
    check(history->samples, History::kMaxSamples, "history samples");
    check(history->series, History::kMaxSeries, "history series");
  }
}

class CheckpointWriter {
 public:
  void write(Record type, std::string_view payload) {
    append_record(part_, type, payload);
    if (part_.bytes().size() >= kPartBytes) parts_.push_back(part_.take());
  }

  void write_entry(ByteWriter& out, const Entry& entry) {
    Event event = entry.event;
    event.site = definitions_.define(entry.site);
    ByteWriter fields;
    for_each_event_field([&](auto field) { fields.signed_number(static_cast<int64_t>(event.*field)); });
    out.text(fields.bytes()).number(entry.index).signed_number(entry.step);
  }

  void write(Table table, const Entry& entry) {
    ByteWriter out;
    write_entry(out.number(static_cast<uint8_t>(table)), entry);
    write(Record::entry, out.bytes());
  }

  void write(const DeviceUsage& usage) {
    ByteWriter out;
    for (const Measure measure : kMeasures) {
      const Peak& peak = usage.peak[measure];
      out.number(usage.current[measure]).number(peak.bytes).number(peak.index).number(peak.time_us);
      out.signed_number(peak.step);
    }
    const DeviceSample& sample = usage.sample;
    out.number(sample.capacity).number(sample.used).number(sample.traced);
    out.number(sample.process ? *sample.process + 1 : 0);
    write(Record::device, out.bytes());
  }

  void write(const Span& span) {
    ByteWriter out;
    write_entry(out, span.begin);
    out.number(span.end_index).number(span.end_time_us).number(span.peaks.size());
    for (const auto& peaks : span.peaks) {
      for (const uint64_t bytes : peaks) out.number(bytes);
    }
    write(Record::span, out.bytes());
  }

  void write(const Cycle& cycle) {
    ByteWriter out;
    write_entry(out, cycle.first_block);
    write(Record::cycle, out.text(cycle.chain).number(cycle.freed.blocks).number(cycle.freed.bytes).bytes());
  }

  void write(Clock clock, const History& history) {
    for (const History::Sample& sample : history.samples) {
      ByteWriter out;
      out.number(static_cast<uint8_t>(clock)).number(sample.index).number(sample.time_us);
      write(Record::history_sample, out.signed_number(sample.step).number(sample.steps_begun).bytes());
    }
    for (const History::Series& series : history.series) {
      ByteWriter out;
      out.number(static_cast<uint8_t>(clock)).number(definitions_.define(series.site));
      out.signed_number(series.device).number(static_cast<uint8_t>(series.kind));
      out.number(static_cast<uint8_t>(series.memory)).number(series.amounts.size());
      // As differences, nearly all of which are zero.
      Amount previous;
      for (const Amount& amount : series.amounts) {
        out.number(zigzag(amount.bytes - previous.bytes)).number(zigzag(amount.blocks - previous.blocks));
        previous = amount;
      }
      write(Record::history_series, out.bytes());
    }
  }

  std::vector<std::string> finish() {
    parts_.push_back(part_.take());
    return std::move(parts_);
  }

 private:
  ByteWriter part_;
  std::vector<std::string> parts_;
  DefinitionWriter definitions_{[this](Record type, std::string_view payload) { write(type, payload); }};
};

}  // namespace

Checkpoint make_checkpoint(const LiveState& state) {
  CheckpointWriter writer;
  ByteWriter counters;
  counters.number(state.events).number(state.lost_events).number(state.time_us);
  counters.signed_number(state.step).number(state.oom_count).number(state.steps_begun);
  writer.write(Record::counters, counters.bytes());
  for (const auto& [name, value] : state.facts) writer.write(Record::fact, fact_record(name, value));
  for (const DeviceUsage& usage : state.devices) writer.write(usage);

  // In order of birth, neighbours resemble each other and compress well.
  std::vector<const Entry*> blocks;
  blocks.reserve(state.blocks.size());
  for (const auto& [address, block] : state.blocks) blocks.push_back(&block);
  std::sort(blocks.begin(), blocks.end(), [](auto* a, auto* b) { return a->index < b->index; });
  for (const Entry* block : blocks) writer.write(Table::blocks, *block);

  for (const auto& [address, segment] : state.segments) writer.write(Table::segments, segment);
  for (const auto& [key, entry] : state.cuda_allocations) writer.write(Table::cuda_allocations, entry);
  if (state.last_oom) writer.write(Table::last_oom, *state.last_oom);
  for (const Entry& dump : state.dumps) writer.write(Table::dumps, dump);
  for (const Span& span : state.finished_spans) writer.write(span);
  for (const Span& span : state.open_spans) writer.write(span);
  for (const Cycle& cycle : state.cycles) writer.write(cycle);
  writer.write(Clock::steps, state.over_steps);
  writer.write(Clock::time, state.over_time);
  return {writer.finish(), state.events};
}

void CheckpointReader::read_part(std::string_view part, uint64_t stored_bytes) {
  for_each_record(part, [&](Record type, std::string_view payload) {
    definitions_.read(type, payload);
    read(type, ByteReader(payload));
    check_lengths(state_);
    check_expansion(shared_footprint() + table_footprint(state_), stored_bytes);
  });
}

Entry CheckpointReader::read_entry(ByteReader& in) const {
  Entry entry;
  ByteReader fields(in.text());
  for_each_event_field([&]<typename Field>(Field Event::* field) {
    entry.event.*field = static_cast<Field>(fields.signed_number());
  });
  entry.site = definitions_.site(entry.event.site);
  entry.index = in.number();
  entry.step = in.signed_number();
  return entry;
}

void CheckpointReader::read_history(Record type, ByteReader& in) {
  const uint64_t clock = in.number();
  if (clock > static_cast<uint8_t>(Clock::time)) return;
  History& history = static_cast<Clock>(clock) == Clock::steps ? state_.over_steps : state_.over_time;
  if (type == Record::history_sample) {
    if (!history.series.empty()) throw FormatError("a history has a sample after its series");
    history.samples.push_back({in.number(), in.number(), in.signed_number(), in.number()});
    return;
  }
  History::Series series{definitions_.site(in.number()), static_cast<int16_t>(in.signed_number()),
                         static_cast<Kind>(in.number()), static_cast<Memory>(in.number())};
  if (history.samples.empty() || in.number() != history.samples.size())
    throw FormatError("a series does not fit its history");
  for (Amount amount; series.amounts.size() < history.samples.size();) {
    amount.bytes += unzigzag(in.number());
    amount.blocks += unzigzag(in.number());
    series.amounts.push_back(amount);
  }
  history.series.push_back(std::move(series));
}

void CheckpointReader::read(Record type, ByteReader in) {
  if (type == Record::counters) {
    state_.events = in.number();
    state_.lost_events = in.number();
    state_.time_us = in.number();
    state_.step = in.signed_number();
    state_.oom_count = in.number();
    state_.steps_begun = in.number();
  } else if (type == Record::history_sample || type == Record::history_series) {
    read_history(type, in);
  } else if (type == Record::fact) {
    fact_bytes_ += read_fact(in, state_);
  } else if (type == Record::device) {
    DeviceUsage& usage = state_.devices.emplace_back();
    for (const Measure measure : kMeasures) {
      usage.current[measure] = in.number();
      usage.peak[measure] = {in.number(), in.number(), in.number(), in.signed_number()};
    }
    usage.sample = {.capacity = in.number(), .used = in.number(), .traced = in.number()};
    if (const uint64_t process = in.number(); process != 0) usage.sample.process = process - 1;
  } else if (type == Record::entry) {
    const auto table = static_cast<Table>(in.number());
    const Entry entry = read_entry(in);
    const uint64_t address = entry.event.address;
    if (table == Table::blocks) state_.blocks[address] = entry;
    if (table == Table::segments) state_.segments[address] = entry;
    if (table == Table::cuda_allocations) state_.cuda_allocations[{entry.event.memory, address}] = entry;
    if (table == Table::last_oom) state_.last_oom = entry;
    if (table == Table::dumps) state_.dumps.push_back(entry);
  } else if (type == Record::cycle) {
    Cycle& cycle = state_.cycles.emplace_back(
        Cycle{read_entry(in), std::string(in.text().substr(0, kMaxTextBytes)), {}});
    cycle.freed.blocks = in.number();
    cycle.freed.bytes = in.number();
  } else if (type == Record::span) {
    Span span{read_entry(in), in.number(), in.number(), {}};
    span.peaks.resize(in.count(kMaxDevices));
    for (auto& peaks : span.peaks) {
      for (uint64_t& bytes : peaks) bytes = in.number();
    }
    (span.end_index == 0 ? state_.open_spans : state_.finished_spans).push_back(std::move(span));
  }
}

}  // namespace gpumemtrace
