#include "preload/sources/torch/model_inputs.h"

#include <atomic>

#include "preload/platform/next_function.h"
#include "preload/platform/parts.h"
#include "preload/sources/python/model_modules.h"
#include "preload/sources/python/objects.h"
#include "preload/sources/python/worker.h"
#include "preload/sources/torch/autograd.h"
#include "preload/sources/torch/block_roles.h"
#include "preload/sources/torch/tensor_memory.h"
#include "preload/stacks/python_stack.h"

namespace gpumemtrace::torch {
namespace {

constexpr size_t kMaxArguments = 256, kMaxTupleDepth = 3;

using TensorTest = bool(const void*);
std::atomic<TensorTest*> requires_grad{nullptr};

// Without the GIL, only what cannot change may be read: tuples, and the call's own dictionary of keywords.
struct ArgumentWalk {
  uintptr_t items_offset;
  size_t budget = kMaxArguments;

  void visit(const char* object, size_t depth) {
    if (!object || budget == 0) return;
    --budget;
    if (!python::is_tuple(object)) {
      // What has a gradient function was computed on the way, between the calls of a model's parts.
      const void* tensor = tensor_in(object);
      TensorTest* is_in_graph = requires_grad;
      if (tensor && !(is_in_graph && is_in_graph(tensor)))
        part<BlockRoles>().describe_input(storage_address(tensor));
    } else if (depth < kMaxTupleDepth) {
      const size_t length = python::length_of_tuple(object);
      const auto* items = reinterpret_cast<const char* const*>(object + items_offset);
      for (size_t i = 0; i < length && budget != 0; ++i) visit(items[i], depth + 1);
    }
  }
};

}  // namespace

void resolve_input_functions() {
  if (!requires_grad)
    requires_grad =
        reinterpret_cast<TensorTest*>(find_next_function("_ZNK3c1010TensorImpl13requires_gradEv"));
}

void InputWatch::describe_inputs() {
  const FrameReadGuard reading;
  const python::CApi* api = part<python::PythonWorker>().prepared_api();
  const char* const* locals = outermost_locals(python::kModuleCall, "torch/nn/modules/module.py");
  if (!locals || !api) return;
  // After `self`. From Python 3.14, a frame tags its references in their lowest bits.
  const auto local = [&](size_t place) {
    return reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(locals[place]) & ~uintptr_t{3});
  };
  char *positional = local(1), *keywords = local(2);
  if (!positional || !keywords || !python::is_tuple(positional) || !python::is_dict(keywords)) return;
  ArgumentWalk walk{python::size_of_instance(python::type_of(positional))};
  walk.visit(positional, 0);
  python::PyRef value = nullptr;
  for (ssize_t place = 0; api->next_in_dict(keywords, &place, nullptr, &value) != 0;)
    walk.visit(static_cast<const char*>(value), 1);
}

}  // namespace gpumemtrace::torch
