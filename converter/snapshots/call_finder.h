// Finds where a snapshot's model calls begin. They are the clock of a loop without an optimizer.
#pragma once

#include "converter/snapshots/stack_table.h"

namespace gpumemtrace {

// A snapshot has only stacks, and the layers of one call repeat theirs too. So the stack that opened a call
// opens the next only after some other stack has recurred many times, as it does in a model with layers.
class SnapshotCallFinder {
 public:
  // To be asked for each allocation in turn.
  bool begins_call(const StackTable::Meaning& stack);
  bool has_seen_repetition() const { return has_seen_repetition_; }

 private:
  std::optional<uint64_t> opener_;
  uint64_t latest_ = 0;
  HashMap<uint64_t, uint32_t> returns_;  // to each stack within the call, from another
  bool has_layers_ = false;
  bool has_seen_repetition_ = false;
};

}  // namespace gpumemtrace
