// What PyTorch's live blocks have been said to be. It turns what hooks and searches learn about tensors into
// one event for each change.
#pragma once

#include "preload/core/recorder.h"
#include "preload/sources/torch/role_table.h"

namespace gpumemtrace::torch {

// A part. Use it inside shielded(), while a recording runs; for what hooks call, shielded_routine() will do.
// Each address is that of a storage which the caller keeps alive, and one that is no block's is ignored.
class BlockRoles {
 public:
  // Says that the address is about to be used.
  void expect(uint64_t address) const { blocks_.prefetch(address); }
  void allocated(const Allocation& block, bool by_module);
  // Before the free is recorded, so that no description can reach the next block at that address.
  void let_go(uint64_t address);
  bool is_block(uint64_t address);

  void describe(uint64_t address, BlockRole role);
  // Unless a module made it, for then it is only passed on.
  void describe_input(uint64_t address);
  // For a tensor of that many bytes. A block that many tensors share takes the name of none. False if this
  // was known.
  bool describe_variable(uint64_t address, BlockRole role, Context variable, uint64_t bytes);
  // For a gradient or a copy, which has that role if it belongs to a parameter, or if it `is_certain`.
  void describe_derived(uint64_t address, BlockRole role, uint64_t source, bool is_certain = false);
  // Catches up on those whose parameters were not yet known.
  void describe_waiting();

 private:
  using LiveBlock = RoleTable::Entry;
  struct Variable {
    ContextRef context;
    Numbered<ContextId> number;
  };
  // Of the few blocks that are variables, that wait for their source to turn out a parameter, or that are
  // waited for.
  struct Details {
    uint64_t serial;
    Variable variable, variable_of_copies;
    uint64_t source;  // 0 unless it waits
    uint64_t source_serial;
    BlockRole role_with_source;
  };

  Details& details_of(LiveBlock& block);
  void follow_parameter(LiveBlock& block, BlockRole role, const LiveBlock& parameter);
  // False if this was known.
  static bool tell(LiveBlock& block, BlockRole role);
  static void tell(LiveBlock& block, BlockRole role, Variable& variable);

  alignas(64) BriefMutex mutex_;  // taken before the recorder's
  bool has_overflowed_ = false;
  RoleTable blocks_;
  HashMap<uint64_t, Details> details_;  // by address
  uint64_t serials_ = 0;
};

}  // namespace gpumemtrace::torch
