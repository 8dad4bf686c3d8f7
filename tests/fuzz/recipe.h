// The trace fuzzer's input: a record list of steps that build a trace. Compressing and checksumming come
// after mutation, so that mutations reach the decoders behind them.
#pragma once

#include "format/records.h"

namespace gpumemtrace {

enum class Step : uint8_t {
  segment,          // begins a file; the payload is the next event's number
  checkpoint_part,  // these three are chunks, numbered as ChunkType is
  checkpoint_end,
  batch,
  segment_bytes,   // appended as they are
  staged,          // a record's type, then its payload
  staging_header,  // overwrites what follows the magic
  count
};

}  // namespace gpumemtrace
