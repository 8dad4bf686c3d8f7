// The tensors that a model is called with.
#pragma once

#include "format/events/event.h"
#include "preload/platform/shield.h"
#include "preload/sources/torch/autograd.h"

namespace gpumemtrace::torch {

// Of one thread. Reading a call's arguments at each allocation would cost too much. So that is done at the
// first one in a module after one outside any, and whenever that module allocates again.
class InputWatch {
 public:
  // Inside shielded_routine().
  void allocated_in(ModuleId module) {
    if (module == ModuleId::none) {
      first_module_ = module;
    } else if ((first_module_ == ModuleId::none || first_module_ == module) && !runs_node()) {
      rarely(describe_inputs);
      first_module_ = module;
    }
  }

 private:
  static void describe_inputs();

  ModuleId first_module_ = ModuleId::none;
};

// Done ahead, so that the loader's lock is not first needed under the allocator's.
void resolve_input_functions();

}  // namespace gpumemtrace::torch
