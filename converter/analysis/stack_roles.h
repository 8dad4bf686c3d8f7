// Which part of a training program a stack belongs to. Categories go by this where the job told nothing.
#pragma once

#include "converter/symbols/symbolizer.h"

namespace gpumemtrace {

// The tables in stack_roles.cpp give the rules.
enum class Role : uint8_t {
  forward,
  backward,
  optimizer,
  recomputation,  // a forward pass inside the backward pass
  module_set_up,
  constructor,  // any __init__ outside torch.nn
  workspace,
  communication,
  gathering,  // of a sharded parameter, for as long as its module runs
  kv_cache,
  other,
};

// `in_node`: whether an autograd node was running.
Role role_of(const ResolvedStack& frames, bool in_node);
// Whether a sharded tensor is being put together, as by full_tensor(). The result is no buffer of the
// collective's, but the caller's to keep.
bool is_gathering_for_caller(const ResolvedStack& frames);

}  // namespace gpumemtrace
