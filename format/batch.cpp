#include "format/batch.h"

namespace gpumemtrace {

void Batch::encode(std::string& out) const {
  out = ByteWriter().text(records).number(events.size()).take();
  std::vector<char> column(events.size() * kMaxVarintBytes);
  for_each_event_field([&](auto field) {
    char* end = column.data();
    uint64_t previous = 0;
    for (const Event& event : events) {
      const auto value = static_cast<uint64_t>(event.*field);
      end = put_varint(end, zigzag(value - previous));
      previous = value;
    }
    out += ByteWriter().number(end - column.data()).bytes();
    out.append(column.data(), end);
  });
}

void Batch::decode(std::string_view bytes) {
  ByteReader in(bytes);
  records = in.text();
  events.resize(in.count(kMaxBatchEvents));
  for_each_event_field([&]<typename Field>(Field Event::* field) {
    ByteReader column(in.text());
    uint64_t value = 0;
    for (Event& event : events) event.*field = static_cast<Field>(value += unzigzag(column.number()));
  });
}

}  // namespace gpumemtrace
