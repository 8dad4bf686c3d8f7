// preload/stacks: where the calling thread is, in native code and in Python. It may include preload/platform.
//
// This header captures the kinds of stack that the settings ask for.
#pragma once

#include "preload/platform/per_thread.h"
#include "preload/platform/process.h"
#include "preload/stacks/origin.h"

namespace gpumemtrace {

inline ThreadStacks& thread_stacks() { return per_thread<ThreadStacks>(); }

// Gives the autograd node that this thread is running, or null. The session sets it before any hook's work.
using NodeProvider = const Site*();
inline constinit NodeProvider* running_node_provider = nullptr;
// Likewise, for a thread without Python frames, the call that it is working for.
inline constinit NodeProvider* served_call_provider = nullptr;

[[gnu::hot]] inline Origin allocation_origin(bool python_is_captured = false) {
  const Settings& wanted = settings();
  ThreadStacks& stacks = thread_stacks();
  Origin origin;
  if (wanted.native_stacks) origin.add_native(stacks.native);
  if (!wanted.python_stacks) return origin;
  if (!python_is_captured) stacks.python.capture();
  origin.add_python(stacks.python);
  if (!running_node_provider) return origin;
  const Site* node = running_node_provider();
  if (!node && stacks.python.digest() == Digest()) node = served_call_provider();
  if (node) origin.set_node(*node);
  return origin;
}

[[gnu::hot]] inline Origin free_origin() { return settings().free_stacks ? allocation_origin() : Origin(); }

}  // namespace gpumemtrace
