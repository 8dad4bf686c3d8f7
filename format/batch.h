// A run of staged records as a chunk stores it: the events in columns, after every other record.
// That reordering is harmless because an epoch record can only come first in a batch.
#pragma once

#include <vector>

#include "format/event.h"
#include "format/records.h"

namespace gpumemtrace {

constexpr size_t kMaxBatchEvents = 1 << 18;

struct Batch {
  std::string records;
  std::vector<Event> events;

  void encode(std::string& out) const;
  void decode(std::string_view bytes);
  bool begins_epoch() const {
    return !records.empty() && records.front() == static_cast<char>(Record::epoch);
  }
};

}  // namespace gpumemtrace
