#include "format/codec/batch.h"

#include <array>
#include <memory>
#include <span>

#include "format/codec/fields.h"

namespace gpumemtrace {
namespace {

// Each type of event has columns of its own: the time, the thread, the site, and then its fields. Times are
// most of what is stored, as all else repeats from step to step, and they compress better by type: the second
// half of a free, for one, takes no time at all.
constexpr size_t kMaxColumns = 16;

// A column holds each value's difference from the one before, and ends with its last change. Most never
// change, and so cost next to nothing.
struct ColumnReader {
  [[gnu::always_inline]] uint64_t get() {
    if (!numbers.done()) latest += unzigzag(numbers.number());
    return latest;
  }

  ByteReader numbers;
  uint64_t latest = 0;
};

template <typename Body>
constexpr size_t kColumnsOf = 3 + kFieldsOf<Body>;

// Writes the columns of one type of event, one after the other.
class ColumnWriter {
 public:
  ColumnWriter(ByteWriter& out, const std::vector<Event>& events)
      : out_(out),
        events_(events),
        room_(std::make_unique_for_overwrite<char[]>(events.size() * kMaxVarintBytes)) {}

  template <typename Body>
  void write(std::span<const uint32_t> places) {
    static_assert(kColumnsOf<Body> <= kMaxColumns);
    out_.number(kColumnsOf<Body>);
    write_times(places);
    write_changes(places, [](const Event& event) { return event.thread; });
    write_changes(places, [](const Event& event) { return event.site; });
    [&]<size_t... field>(std::index_sequence<field...>) {
      (write_changes(places,
                     [](const Event& event) { return std::get<field>(Body::fields(*event.as<Body>())); }),
       ...);
    }(std::make_index_sequence<kColumnsOf<Body> - 3>());
  }

 private:
  void write_times(std::span<const uint32_t> places) {
    const Event* const events = events_.data();
    char* end = room_.get();
    for (const uint32_t place : places)
      end = put_varint(end, events[place].time_us - (place == 0 ? 0 : events[place - 1].time_us));
    out_.text({room_.get(), end});
  }

  template <typename Field>
  void write_changes(std::span<const uint32_t> places, Field field_of) {
    const Event* const events = events_.data();
    const auto value_at = [&](size_t row) { return to_stored(field_of(events[places[row]])); };
    size_t rows = places.size();
    for (const uint64_t last = value_at(rows - 1); rows > 1 && value_at(rows - 2) == last;) --rows;
    char* end = room_.get();
    uint64_t latest = 0;
    for (size_t row = 0; row < rows; ++row) {
      const uint64_t value = value_at(row);
      end = put_varint(end, zigzag(value - std::exchange(latest, value)));
    }
    out_.text({room_.get(), end});
  }

  ByteWriter& out_;
  const std::vector<Event>& events_;
  std::unique_ptr<char[]> room_;  // NOLINT(modernize-avoid-c-arrays): only the pages that get used cost RAM
};

}  // namespace

void Batch::encode(std::string& out) const {
  std::string types(events.size(), '\0');
  std::array<std::vector<uint32_t>, kEventTypes> places;
  for (uint32_t place = 0; place < events.size(); ++place) {
    const size_t type = events[place].body.index();
    types[place] = static_cast<char>(type);
    places[type].push_back(place);
  }

  ByteWriter whole;
  whole.text(records).text(types);
  ColumnWriter columns(whole, events);
  for (size_t type = 0; type < kEventTypes; ++type) {
    if (places[type].empty()) continue;
    whole.number(type);
    with_event_type(type,
                    [&]<typename Body>(std::type_identity<Body>) { columns.write<Body>(places[type]); });
  }
  out = whole.take();
}

void Batch::decode(std::string_view bytes) {
  ByteReader in(bytes);
  records = in.text();
  const std::string_view types = in.text();
  if (types.size() > kMaxBatchEvents) throw FormatError("a length is out of range");

  std::array<std::array<ColumnReader, kMaxColumns>, kEventTypes> columns;
  std::array<ByteReader, 256> times;  // of unknown types too, since later times build on theirs
  while (!in.done()) {
    const auto type = static_cast<uint8_t>(in.number());
    for (size_t column = 0, count = in.count(); column < count; ++column) {
      const ByteReader numbers(in.text());
      if (column == 0) times[type] = numbers;
      if (type < kEventTypes && column < kMaxColumns) columns[type][column].numbers = numbers;
    }
  }

  events.resize(types.size());
  uint64_t time_us = 0;
  for (size_t i = 0; i < types.size(); ++i) {
    const auto type = static_cast<uint8_t>(types[i]);
    Event& event = events[i];
    if (type >= kEventTypes) event = {};
    event.time_us = time_us += times[type].number();
    with_event_type(type, [&]<typename Body>(std::type_identity<Body>) {
      ColumnReader* column = &columns[type][1];
      from_stored(column++->get(), event.thread);
      from_stored(column++->get(), event.site);
      for_each_field(event.body.emplace<Body>(), [&](auto& field) { from_stored(column++->get(), field); });
    });
  }
}

}  // namespace gpumemtrace
