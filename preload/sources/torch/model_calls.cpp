#include "preload/sources/torch/model_calls.h"

#include <algorithm>

#include "preload/dumps/activity.h"
#include "preload/platform/export.h"
#include "preload/platform/next_function.h"
#include "preload/platform/shield.h"
#include "preload/sources/python/model_modules.h"
#include "preload/sources/torch/autograd.h"
#include "preload/stacks/capture.h"

#define TRACING_STATE "_ZN5torch3jit6tracer15getTracingStateEv"

namespace gpumemtrace::torch {

GPUMEMTRACE_EXPORT const void* tracing_state() asm(TRACING_STATE);

namespace {

constinit NextFunction<decltype(tracing_state)> next_tracing_state(TRACING_STATE);

constexpr size_t kMaxModulesOfCall = 1024;

// Modules that are called one after another, such as a model and its loss or the layers in a list, make one
// model call until one of them comes again.
void begin_call(Recorder& recorder, dumps::ThreadActivity& thread, const dumps::OuterCall& call) {
  if (runs_node()) return;  // a recomputation
  const PythonStack& stack = thread_stacks().python;
  thread.call = call.site;
  thread.call_frame = stack.frame_with(call.callers);
  const uintptr_t model = call.is_module ? stack.frame_with(call.callers - 1).first_argument : call.site;
  std::vector<uintptr_t>& called = thread.called_modules;
  if (called.size() == kMaxModulesOfCall || std::ranges::find(called, model) != called.end()) called.clear();
  if (called.empty())
    recorder.record({ModelCalled{call.is_module ? python::outermost_module() : ModuleId::none}}, Origin());
  called.push_back(model);
}

}  // namespace

void look_for_model_call(Recorder& recorder, const dumps::OuterCall& call) {
  auto& thread = per_thread<dumps::ThreadActivity>();
  if (call.site == thread.call) return;
  thread.call = 0;
  if (call.site != 0) rarely([&] { begin_call(recorder, thread, call); });
}

// Two calls from one line have the same frames, and nothing need be allocated or freed between them. What
// tells them apart is that each call of a module, or of a compiled function, first asks whether the JIT is
// tracing. Other code asks too, so this does as little as it can, and nothing that needs the shield.
[[gnu::hot]] const void* tracing_state() {
  dumps::ThreadActivity* thread = existing_per_thread<dumps::ThreadActivity>;
  if (thread && thread->call != 0 && tracing_enabled.load(std::memory_order_relaxed) &&
      is_entering(thread->call_frame)) {
    thread->call = 0;
  }
  return next_tracing_state.get()();
}

}  // namespace gpumemtrace::torch
