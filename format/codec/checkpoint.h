// A state as records, with the definitions that they need.
#pragma once

#include "format/codec/identity.h"
#include "format/codec/replayer.h"

namespace gpumemtrace {

// Which history a record belongs to. The numbers are part of the format.
enum HistoryClock : uint8_t { kByStep, kByTime, kByCall };

struct Checkpoint {
  std::vector<std::string> parts;  // record lists, each small enough for one chunk
  uint64_t next_event = 0;
  Identity identity;
};

Checkpoint make_checkpoint(const RunState& state);
// A checkpoint without the ledger, as one record list.
std::string summary_records(const RunSummary& summary);

// Of either. Afterwards, check_lengths() must pass before the state is used.
void read_checkpoint_record(Record type, std::string_view payload, Replayer& into);
// Throws FormatError when a list is longer than the state keeps it.
void check_lengths(const RunSummary& summary);

// The pieces of that reader which do not depend on how an event is stored. Each throws FormatError for what
// cannot be.
void restore_block(const Block& block, RunState& state);
void restore_segment(Segment segment, RunState& state);
void read_history_sample(ByteReader& in, RunSummary& summary);
// `in` holds its amounts.
void restore_series(uint64_t clock, History::Series series, ByteReader& in, RunSummary& summary);
// `in` holds its end and its peaks.
void restore_span(Span span, ByteReader& in, RunSummary& summary);
// Without the managed bytes.
void read_counters(ByteReader& in, RunSummary& summary);
// Without its sample.
DeviceUsage read_totals(ByteReader& in);

}  // namespace gpumemtrace
