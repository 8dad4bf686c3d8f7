#include "preload/sources/torch/role_hooks.h"

#include <algorithm>

#include "preload/core/recording.h"
#include "preload/platform/export.h"
#include "preload/platform/next_function.h"
#include "preload/platform/process.h"
#include "preload/platform/shield.h"
#include "preload/sources/torch/abi.h"
#include "preload/sources/torch/block_roles.h"
#include "preload/sources/torch/tensor_memory.h"

#define SAVE_TENSOR "_ZN5torch8autograd13SavedVariableC1ERKN2at6TensorEbb"
#define SAVE_OPTIONAL "_ZN5torch8autograd13SavedVariableC1ERKSt8optionalIN2at6TensorEEbb"
#define NO_TENSOR "_ZN3c1019UndefinedTensorImpl10_singletonE"
#define GRADIENT_OF "_ZNK3c1010TensorImpl4gradEv"
#define MAKE_ACCUMULATOR "_ZN5torch8autograd14AccumulateGradC1EN2at6TensorE"
#define ACCUMULATE "_ZN5torch8autograd14AccumulateGrad5applyEOSt6vectorIN2at6TensorESaIS4_EE"
#define CACHED_CAST "_ZN2at8autocast11cached_castEN3c1010ScalarTypeERKNS_6TensorENS1_10DeviceTypeE"

namespace gpumemtrace::torch {

struct OptionalTensor {
  const char* object;
  bool has_value;
};

struct TensorVector {
  HostPointer begin, end, capacity;
};

GPUMEMTRACE_EXPORT void save_tensor(HostPointer* saved, const HostPointer& tensor, bool is_output,
                                    bool is_view) asm(SAVE_TENSOR);
GPUMEMTRACE_EXPORT void save_optional(HostPointer* saved, const OptionalTensor& tensor, bool is_output,
                                      bool is_view) asm(SAVE_OPTIONAL);
GPUMEMTRACE_EXPORT const HostPointer& gradient_of(const void* tensor) asm(GRADIENT_OF);
GPUMEMTRACE_EXPORT void make_accumulator(const void** node, HostPointer& leaf) asm(MAKE_ACCUMULATOR);
GPUMEMTRACE_EXPORT TensorVector accumulate_gradient(const void** node, void* gradients) asm(ACCUMULATE);
GPUMEMTRACE_EXPORT HostPointer cached_cast(int8_t type, const HostPointer& tensor,
                                           int8_t device_type) asm(CACHED_CAST);

namespace {

constinit NextFunction<decltype(save_tensor)> next_save_tensor(SAVE_TENSOR);
constinit NextFunction<decltype(save_optional)> next_save_optional(SAVE_OPTIONAL);
constinit NextFunction<const char> no_tensor(NO_TENSOR);
constinit NextFunction<decltype(gradient_of)> next_gradient_of(GRADIENT_OF);
constinit NextFunction<decltype(make_accumulator)> next_make_accumulator(MAKE_ACCUMULATOR);
constinit NextFunction<decltype(accumulate_gradient)> next_accumulate_gradient(ACCUMULATE);
constinit NextFunction<decltype(cached_cast)> next_cached_cast(CACHED_CAST);

// Where an AccumulateGrad keeps its leaf, in words. The first one that is made shows it.
std::atomic<size_t> leaf_place{0};
constexpr size_t kMaxNodeWords = 128;

template <typename Work>
void with_roles(Work work) {
  if (running_recorder() && settings().context) shielded_routine([&] { work(part<BlockRoles>()); });
}

// A pack hook, as of checkpointing or offloading, leaves no tensor in the SavedVariable, and may keep none.
void note_saved(const HostPointer& saved, const void* tensor, const void* none) {
  if (!none || saved.object == none) return;
  if (const uint64_t address = storage_address(tensor))
    with_roles([&](BlockRoles& roles) { roles.describe(address, BlockRole::saved); });
}

void note_gradient(const void* leaf, const HostPointer& gradient) {
  const uint64_t address = running_recorder() ? storage_address(gradient.object) : 0;
  if (address == 0) return;
  with_roles([&](BlockRoles& roles) {
    roles.describe_derived(address, BlockRole::gradient, storage_address(leaf));
  });
}

}  // namespace

std::string roles_without_hooks() {
  std::string missing;
  const auto need = [&](const char* what, std::initializer_list<const char*> names) {
    if (!std::ranges::all_of(names, find_next_function))
      missing.append(missing.empty() ? "" : ", ").append(what);
  };
  need("saved tensors", {SAVE_TENSOR, NO_TENSOR});
  need("gradients", {GRADIENT_OF, MAKE_ACCUMULATOR, ACCUMULATE});
  need("weight copies", {CACHED_CAST});
  return missing;
}

[[gnu::hot, gnu::flatten]] void save_tensor(HostPointer* saved, const HostPointer& tensor, bool is_output,
                                            bool is_view) {
  next_save_tensor.get()(saved, tensor, is_output, is_view);
  if (running_recorder()) note_saved(*saved, tensor.object, no_tensor.get());
}

[[gnu::hot]] void save_optional(HostPointer* saved, const OptionalTensor& tensor, bool is_output,
                                bool is_view) {
  next_save_optional.get()(saved, tensor, is_output, is_view);
  if (running_recorder() && tensor.has_value) note_saved(*saved, tensor.object, no_tensor.get());
}

// Compiled autograd and some trainers set gradients without the engine, but whoever uses one asks here.
[[gnu::hot, gnu::flatten]] const HostPointer& gradient_of(const void* tensor) {
  const HostPointer& gradient = next_gradient_of.get()(tensor);
  note_gradient(tensor, gradient);
  return gradient;
}

void make_accumulator(const void** node, HostPointer& leaf) {
  const void* tensor = leaf.object;
  next_make_accumulator.get()(node, leaf);
  if (leaf_place.load(std::memory_order_relaxed) != 0) return;
  // The search ends at the leaf, and so within the node.
  leaf_place = static_cast<size_t>(std::find(node, node + kMaxNodeWords, tensor) - node);
}

TensorVector accumulate_gradient(const void** node, void* gradients) {
  TensorVector outputs = next_accumulate_gradient.get()(node, gradients);
  const size_t place = leaf_place.load(std::memory_order_relaxed);
  const auto gradient =
      place != 0 && place < kMaxNodeWords && running_recorder() ? next_gradient_of.get() : nullptr;
  if (gradient && storage_address(node[place]) != 0) note_gradient(node[place], gradient(node[place]));
  return outputs;
}

[[gnu::hot]] HostPointer cached_cast(int8_t type, const HostPointer& tensor, int8_t device_type) {
  HostPointer copy = next_cached_cast.get()(type, tensor, device_type);
  const uint64_t address =
      running_recorder() && copy.object != tensor.object ? storage_address(copy.object) : 0;
  if (address != 0) {
    // Autocast caches the copies of trainable weights alone.
    with_roles([&](BlockRoles& roles) {
      roles.describe_derived(address, BlockRole::weight_copy, storage_address(tensor.object),
                             has_other_users(copy.object));
    });
  }
  return copy;
}

}  // namespace gpumemtrace::torch
