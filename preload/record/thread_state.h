// What each of the job's threads keeps between hooks. It lives on the heap: thread-local storage comes out
// of every thread's stack, which may be small.
#pragma once

#include "format/event.h"
#include "preload/stacks/origin.h"

namespace gpumemtrace {

// An NVTX or record_function range that has begun.
struct OpenRange {
  const void* owner;  // its NVTX domain, or PyTorch's object for it
  std::string name;
  bool recorded = false;
};

struct ThreadState {
  uint32_t id = 0;
  int optimizer_depth = 0;
  bool optimizer_failed = false;
  std::vector<Event> unreported_torch_events;
  ThreadStacks stacks;
  std::vector<OpenRange> nvtx_ranges, torch_ranges;
  HashMap<Digest, Site> autograd_nodes;  // those that this thread has run
};

// Null until this_thread() is first called.
inline constinit thread_local ThreadState* thread_state = nullptr;
ThreadState& make_thread_state();
inline ThreadState& this_thread() { return thread_state ? *thread_state : make_thread_state(); }
// In a forked child, where the thread has another id.
void forget_thread_state();

// With the kinds of stack that the settings ask for.
Origin allocation_origin();
Origin free_origin();

}  // namespace gpumemtrace
