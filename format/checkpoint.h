// A live state as records, with the definitions that they need.
#pragma once

#include "format/definitions.h"
#include "format/live_state.h"

namespace gpumemtrace {

struct Checkpoint {
  std::vector<std::string> parts;  // record lists, each small enough for one chunk
  uint64_t next_event = 0;
};

Checkpoint make_checkpoint(const LiveState& state);

class CheckpointReader {
 public:
  void read_part(std::string_view part);
  LiveState take() { return std::move(state_); }

 private:
  void read(Record type, ByteReader in);
  void read_history(Record type, ByteReader& in);
  Entry read_entry(ByteReader& in) const;

  DefinitionReader definitions_;
  LiveState state_;
};

}  // namespace gpumemtrace
