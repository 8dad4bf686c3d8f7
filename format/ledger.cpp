#include "format/ledger.h"

#include "format/expansion.h"

namespace gpumemtrace {

bool Ledger::read(Record type, std::string_view payload) {
  ByteReader in(payload);
  if (type == Record::epoch) {
    definitions_.forget();
    return in.number() == state_.events;
  }
  if (type == Record::fact) fact_bytes_ += read_fact(in, state_);
  definitions_.read(type, payload);
  return true;
}

uint64_t Ledger::footprint() const {
  return definitions_.footprint() + fact_bytes_ + table_footprint(state_);
}

}  // namespace gpumemtrace
