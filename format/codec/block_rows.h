// Live blocks as a checkpoint stores them: a few in each record, and each after the first as its differences
// from the one before. A million blocks are then written before the staging ring has filled.
#pragma once

#include "format/codec/definition_records.h"
#include "format/state/run_state.h"

namespace gpumemtrace {

// Gives `sink` the payloads of block records.
void write_blocks(const BlockTable& blocks, DefinitionWriter& definitions,
                  const std::function<void(std::string_view)>& sink);
// Throws FormatError.
void read_blocks(ByteReader in, const Definitions& definitions, RunState& state);

}  // namespace gpumemtrace
