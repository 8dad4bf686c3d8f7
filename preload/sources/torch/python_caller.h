// What the calling thread's Python frames say of the work that it is doing for PyTorch.
#pragma once

#include "preload/dumps/activity.h"
#include "preload/sources/torch/autograd_graphs.h"

namespace gpumemtrace::torch {

// What follows from the frames alone, and is so worked out once for each distinct stack.
struct KnownFrames {
  dumps::Activity activity;
  AutogradGraphs::StackNumber stack{};
  std::optional<uint16_t> module_call;  // the position of the innermost one
};

struct PythonCaller {
  KnownFrames* frames;  // null unless Python stacks are recorded. Valid until the thread's next call
  // The innermost module that the thread is calling. In backward, that of the forward call which made the
  // running node.
  ModuleId module;
};

// Inside shielded_routine(). With Python stacks, it captures the thread's.
PythonCaller find_python_caller();

}  // namespace gpumemtrace::torch
