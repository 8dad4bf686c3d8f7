// format/codec: the bytes of the current format version, which docs/format.md specifies. It writes and
// decodes single files, and may include format/state, format/events and format/base.
//
// This header has the types of record, and lists of them as chunks store them.
#pragma once

#include <functional>

#include "format/base/bytes.h"

namespace gpumemtrace {

constexpr uint8_t kFormatVersion = 2;

// The numbers are part of the format. Readers skip those that they do not know.
enum class Record : uint8_t {
  epoch = 2,  // forget every definition but the heaps and the modules
  code = 3,
  stack = 4,
  site = 5,
  fact = 6,
  text = 7,
  context = 8,
  heap = 9,
  module = 10,

  // In checkpoints and summaries only.
  counters = 16,
  device = 17,
  block = 18,
  span = 19,
  history_sample = 20,
  history_series = 21,
  cycle = 22,
  segment = 23,
  oom = 24,
  dump = 25,
  controls = 26,
  host = 27,
  gpu_context = 28,

  // In the staging ring only.
  short_allocation = 48,
  short_free = 49,
  short_description = 50,
  // In the staging ring only, plus the event's type. Chunks store events in columns.
  first_event = 64,
};

using RecordSink = std::function<void(Record, std::string_view payload)>;

inline void append_record(ByteWriter& list, Record type, std::string_view payload) {
  list.number(static_cast<uint8_t>(type)).text(payload);
}

inline void for_each_record(std::string_view list, const RecordSink& sink) {
  for (ByteReader in(list); !in.done();) {
    const uint64_t type = in.number();
    const std::string_view payload = in.text();
    if (type <= UINT8_MAX) sink(static_cast<Record>(type), payload);
  }
}

inline std::string epoch_record(uint64_t next_event) { return ByteWriter().number(next_event).take(); }

inline std::string fact_record(std::string_view name, std::string_view value) {
  return ByteWriter().text(name).text(value).take();
}

}  // namespace gpumemtrace
