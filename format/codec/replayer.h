// Turns a stream of records and events into a state.
#pragma once

#include "format/codec/definition_records.h"
#include "format/state/run_state.h"

namespace gpumemtrace {

class Replayer {
 public:
  // Takes the records of a batch, and ignores others.
  void read(Record type, std::string_view payload);
  void apply(const Event& event) { state.apply(event, definitions()); }
  const Definitions& definitions() const { return definition_reader.definitions(); }

  // Bounds the memory that reading a segment takes by the bytes that were read of it. A checksum does not: it
  // is easily forged, and a few compressed bytes can stand for millions of definitions or live blocks.
  // Throws FormatError.
  void check_expansion(uint64_t stored_bytes) const;
  static constexpr uint64_t kExpansionPerStoredByte = 2048;
  // A segment's, or that of a block which has nothing in common with any other.
  static constexpr uint64_t kBytesPerItem = 256;

  RunState state;
  DefinitionReader definition_reader;

 private:
  void read_fact(ByteReader in);
  void read_heap(ByteReader in);
  void read_module(ByteReader in);

  uint64_t lasting_text_bytes_ = 0;
};

}  // namespace gpumemtrace
