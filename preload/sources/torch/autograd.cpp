#include "preload/sources/torch/autograd.h"

#include <unwind.h>

#include "preload/core/recording.h"
#include "preload/dumps/auto_steps.h"
#include "preload/platform/export.h"
#include "preload/platform/next_function.h"
#include "preload/platform/process.h"
#include "preload/platform/shield.h"
#include "preload/sources/python/model_modules.h"
#include "preload/sources/torch/abi.h"
#include "preload/sources/torch/autograd_graphs.h"
#include "preload/sources/torch/custom_nodes.h"
#include "preload/sources/torch/python_caller.h"
#include "preload/stacks/capture.h"

#define NEXT_SEQUENCE_NUMBER "_ZN2at15sequence_number17get_and_incrementEv"
#define THREAD_NUMBER "_ZN2at14RecordFunction15currentThreadIdEv"
#define EXECUTE "_ZN5torch8autograd6Engine23execute_with_graph_taskERKSt10shared_ptrINS0_9GraphTaskEE"
#define EXECUTE_SHARED_NODE EXECUTE "S2_INS0_4NodeEEONS0_11InputBufferE"
#define EXECUTE_INTRUSIVE_NODE                                                                  \
  EXECUTE                                                                                       \
  "N3c1013intrusive_ptrINS0_4NodeENS7_6detail34intrusive_target_default_null_typeIS9_EEEEONS0_" \
  "11InputBufferE"
#define EVALUATE                                                                                  \
  "_ZN5torch8autograd6Engine17evaluate_functionERSt10shared_ptrINS0_9GraphTaskEEPNS0_4NodeERNS0_" \
  "11InputBufferERKS2_INS0_10ReadyQueueEE"

namespace gpumemtrace::torch {

GPUMEMTRACE_EXPORT uint64_t next_sequence_number() asm(NEXT_SEQUENCE_NUMBER);
GPUMEMTRACE_EXPORT HostPointer execute_shared(void* engine, const HostPointer& task, void* root,
                                              void* inputs) asm(EXECUTE_SHARED_NODE);
GPUMEMTRACE_EXPORT HostPointer execute_intrusive(void* engine, const HostPointer& task, void* root,
                                                 void* inputs) asm(EXECUTE_INTRUSIVE_NODE);
GPUMEMTRACE_EXPORT void evaluate(void* engine, HostPointer& task, const char* node, void* inputs,
                                 void* queue) asm(EVALUATE);

namespace {

constinit NextFunction<decltype(next_sequence_number)> next_next_sequence_number(NEXT_SEQUENCE_NUMBER);
constinit NextFunction<uint64_t()> thread_number(THREAD_NUMBER);
constinit NextFunction<decltype(execute_shared)> next_execute_shared(EXECUTE_SHARED_NODE);
constinit NextFunction<decltype(execute_intrusive)> next_execute_intrusive(EXECUTE_INTRUSIVE_NODE);
constinit NextFunction<decltype(evaluate)> next_evaluate(EVALUATE);

// The size of a node's base class, which shows in the name of execute().
constexpr size_t kSharedNodeHeader = 24, kIntrusiveNodeHeader = 16;

// By one thread.
struct NodesRun {
  AutogradGraphs::NodeSites sites;
  CustomNodeNames custom;
};

// On the stack of evaluate(). They nest when a node calls backward().
struct NodeEvaluation {
  const void* task;
  const char* node;
  NodeEvaluation* outer;
  AutogradGraphs::NodeOrigin origin{};  // without a site until it is needed
};
constinit thread_local NodeEvaluation* evaluation = nullptr;

// The host's unwinder calls this as an exception leaves evaluate(). A destructor would do the same through
// this library's own unwinder, which must not be mixed with the host's.
[[gnu::used]] _Unwind_Reason_Code leave_evaluation(int, _Unwind_Action, uint64_t, void*,
                                                   void*) asm("gpumemtrace.leave_evaluation");
_Unwind_Reason_Code leave_evaluation(int, _Unwind_Action actions, uint64_t, void*, void*) {
  if ((actions & _UA_CLEANUP_PHASE) && evaluation) evaluation = evaluation->outer;
  return _URC_CONTINUE_UNWIND;
}

bool wants_nodes() { return running_recorder() && (settings().python_stacks || settings().context); }

const AutogradGraphs::NodeOrigin& origin_of(NodeEvaluation& running) {
  if (!running.origin.site)
    running.origin =
        part<AutogradGraphs>().describe(running.task, running.node, per_thread<NodesRun>().sites);
  return running.origin;
}

// Whether non-reentrant checkpointing is running a forward function again.
[[gnu::noinline]] bool is_recomputing() {
  const FrameReadGuard reading;
  const char* argument = nullptr;
  return first_arguments("unpack_hook", {&argument, 1}) != 0;
}

HostPointer execute(decltype(execute_shared)* next, size_t node_header, void* engine, const HostPointer& task,
                    void* root, void* inputs) {
  shielded([&] {
    part<dumps::AutoSteps>().backward_called();
    if (wants_nodes()) part<AutogradGraphs>().backward_called(task.object, node_header, running_node());
  });
  return next(engine, task, root, inputs);
}

}  // namespace

bool runs_node() { return evaluation != nullptr; }

[[gnu::hot, gnu::flatten]] const Site* running_node() {
  if (!evaluation) return nullptr;
  const Site* site = origin_of(*evaluation).site;
  if (site->node != std::string_view("PyNode")) return site;
  return rarely([&] { return per_thread<NodesRun>().custom.named(site, evaluation->node); });
}

ModuleId module_of_running_node() {
  if (!evaluation) return ModuleId::none;
  const AutogradGraphs::NodeOrigin& origin = origin_of(*evaluation);
  return origin.checkpointing != origin.module && is_recomputing() ? origin.checkpointing : origin.module;
}

[[gnu::hot]] uint64_t next_sequence_number() {
  const uint64_t number = next_next_sequence_number.get()();
  if (const auto thread = wants_nodes() ? thread_number.get() : nullptr) {
    shielded_routine([&] {
      const PythonCaller caller = find_python_caller();
      part<AutogradGraphs>().node_made(thread(), number, caller.module,
                                       caller.frames ? &caller.frames->stack : nullptr);
    });
  }
  return number;
}

HostPointer execute_shared(void* engine, const HostPointer& task, void* root, void* inputs) {
  return execute(next_execute_shared.get(), kSharedNodeHeader, engine, task, root, inputs);
}

HostPointer execute_intrusive(void* engine, const HostPointer& task, void* root, void* inputs) {
  return execute(next_execute_intrusive.get(), kIntrusiveNodeHeader, engine, task, root, inputs);
}

// Nothing here may need a personality routine of the compiler's, as this frame names its own.
[[gnu::hot, gnu::no_sanitize_thread]] void evaluate(void* engine, HostPointer& task, const char* node,
                                                    void* inputs, void* queue) {
  asm(".cfi_personality 0x1b, \"gpumemtrace.leave_evaluation\"");  // 0x1b: a 32-bit relative address
  NodeEvaluation current{task.object, node, evaluation};
  if (evaluation) evaluation->origin.site = nullptr;  // the thread's table may move meanwhile
  evaluation = &current;
  next_evaluate.get()(engine, task, node, inputs, queue);
  evaluation = current.outer;
}

}  // namespace gpumemtrace::torch
