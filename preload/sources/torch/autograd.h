// Backward runs on a thread without Python frames. These hooks tell, without anomaly mode, which node it is
// running, who called backward(), and which forward line made that node.
#pragma once

#include "format/events/event.h"
#include "preload/stacks/origin.h"

namespace gpumemtrace::torch {

// All of these may run inside shielded_routine().

bool runs_node();
// Null unless this thread is running an autograd node.
const Site* running_node();
// That of the forward call which made the running node.
ModuleId module_of_running_node();

}  // namespace gpumemtrace::torch
