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
  // `stored_bytes` is how much of the segment has been read, which limits what it may expand to.
  void read_part(std::string_view part, uint64_t stored_bytes = 0);
  // The memory that the state takes beside its tables.
  uint64_t shared_footprint() const { return definitions_.footprint() + fact_bytes_; }
  LiveState take() { return std::move(state_); }

 private:
  void read(Record type, ByteReader in);
  void read_history(Record type, ByteReader& in);
  Entry read_entry(ByteReader& in) const;

  DefinitionReader definitions_;
  LiveState state_;
  uint64_t fact_bytes_ = 0;
};

}  // namespace gpumemtrace
