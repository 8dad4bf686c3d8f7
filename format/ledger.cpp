#include "format/ledger.h"

namespace gpumemtrace {

bool Ledger::read(Record type, std::string_view payload) {
  ByteReader in(payload);
  if (type == Record::epoch) {
    definitions_.forget();
    return in.number() == state_.events;
  }
  if (type == Record::fact) {
    const std::string name(in.text());
    state_.facts[name] = in.text();
  }
  definitions_.read(type, payload);
  return true;
}

}  // namespace gpumemtrace
