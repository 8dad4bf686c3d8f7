#include "format/batch.h"

#include <array>
#include <span>

namespace gpumemtrace {
namespace {

// Columns are visited for a few events at a time, which stay in the processor's first cache meanwhile.
constexpr size_t kTileEvents = 128;
constexpr size_t kTimeColumn = 0;
constexpr size_t kKinds = 256;

template <typename AnyEvent, typename Visit>
void for_each_tile_of_column(std::span<AnyEvent> events, Visit visit) {
  for (size_t first = 0; first < events.size(); first += kTileEvents) {
    const auto tile = events.subspan(first, std::min(kTileEvents, events.size() - first));
    size_t column = 0;
    for_each_event_field([&](auto field) {
      if (column != kTimeColumn) visit(tile, field, column);
      ++column;
    });
  }
}

// Times are most of what is stored, as all else repeats. They compress better by kind: the second half of a
// free, for one, takes no time at all.
std::string encode_times(std::span<const Event> events) {
  std::array<ByteWriter, kKinds> by_kind;
  uint64_t previous = 0;
  for (const Event& event : events) {
    by_kind[static_cast<size_t>(event.kind)].number(event.time_us - std::exchange(previous, event.time_us));
  }
  ByteWriter column;
  for (size_t kind = 0; kind < kKinds; ++kind) {
    if (!by_kind[kind].bytes().empty()) column.number(kind).text(by_kind[kind].bytes());
  }
  return column.take();
}

void decode_times(ByteReader column, std::span<Event> events) {
  std::array<ByteReader, kKinds> by_kind;
  while (!column.done()) {
    ByteReader& numbers = by_kind[static_cast<uint8_t>(column.number())];
    numbers = ByteReader(column.text());
  }
  uint64_t time_us = 0;
  for (Event& event : events) event.time_us = time_us += by_kind[static_cast<size_t>(event.kind)].number();
}

}  // namespace

void Batch::encode(std::string& out) const {
  std::array<std::string, kEventFields> columns;
  std::array<uint64_t, kEventFields> latest{};
  for_each_tile_of_column(std::span(events), [&](auto tile, auto field, size_t column) {
    char bytes[kTileEvents * kMaxVarintBytes];
    char* end = bytes;
    uint64_t previous = latest[column];
    for (const Event& event : tile) {
      const auto value = static_cast<uint64_t>(event.*field);
      end = put_varint(end, zigzag(value - std::exchange(previous, value)));
    }
    latest[column] = previous;
    columns[column].append(bytes, end);
  });
  columns[kTimeColumn] = encode_times(events);
  ByteWriter whole;
  whole.text(records).number(events.size());
  for (const std::string& column : columns) whole.text(column);
  out = whole.take();
}

void Batch::decode(std::string_view bytes) {
  ByteReader in(bytes);
  records = in.text();
  events.resize(in.count(kMaxBatchEvents));
  std::array<ByteReader, kEventFields> columns;
  for (ByteReader& column : columns) column = ByteReader(in.text());
  std::array<uint64_t, kEventFields> latest{};
  for_each_tile_of_column(std::span(events),
                          [&]<typename Field>(auto tile, Field Event::* field, size_t column) {
                            ByteReader numbers = columns[column];
                            uint64_t value = latest[column];
                            for (Event& event : tile)
                              event.*field = static_cast<Field>(value += unzigzag(numbers.number()));
                            columns[column] = numbers;
                            latest[column] = value;
                          });
  decode_times(columns[kTimeColumn], events);
}

}  // namespace gpumemtrace
