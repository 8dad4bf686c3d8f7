// Contexts, each thread's stack of them, and what goes away with one.
#include <deque>

#include "driver/handle_table.h"
#include "driver/memory.h"
#include "driver/streams.h"

namespace cudasim {
namespace {

// A destroyed context stays in memory, because it may still be current to other threads.
auto& contexts = *new std::deque<Context>;
Context* primary_contexts[kMaxDevices];
auto& green_contexts = *new HandleTable<CUgreenCtx, CUdevice>('G');

// A plain array has no destructor, so it still works while the thread exits.
constexpr int kMaxDepth = 32;
thread_local Context* stack[kMaxDepth];
thread_local int depth = 0;

CUcontext handle_of(Context* context) { return reinterpret_cast<CUcontext>(context); }

Context* find_context(CUcontext handle) {
  for (Context& context : contexts) {
    if (handle_of(&context) == handle) return &context;
  }
  return nullptr;
}

Context& new_context(CUdevice device, bool primary) {
  Context& context = contexts.emplace_back();
  context.device = device;
  context.primary = primary;
  return context;
}

Context& primary_context(CUdevice device) {
  if (!primary_contexts[device]) primary_contexts[device] = &new_context(device, true);
  return *primary_contexts[device];
}

CUresult start(Context& context) {
  if (!context.alive) CUDASIM_TRY(charge_context(context.device));
  context.alive = true;
  return CUDA_SUCCESS;
}

void stop(Context& context) {
  if (!context.alive) return;
  context.alive = false;
  remove_allocations_of(&context);
  remove_arrays_of(&context);
  remove_events_of(&context);
  remove_streams_of(&context);
  refund_context(context.device);
}

CUresult push(Context* context) {
  if (!context) return CUDA_ERROR_INVALID_CONTEXT;
  if (depth == kMaxDepth) return CUDA_ERROR_OUT_OF_MEMORY;
  stack[depth++] = context;
  return CUDA_SUCCESS;
}

CUresult retain_primary(CUdevice device) {
  CUDASIM_TRY(check_device(device));
  CUDASIM_TRY(start(primary_context(device)));
  ++primary_context(device).references;
  return CUDA_SUCCESS;
}

CUresult release_primary(CUdevice device) {
  CUDASIM_TRY(check_device(device));
  Context& context = primary_context(device);
  if (context.references == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (--context.references == 0) stop(context);
  return CUDA_SUCCESS;
}

}  // namespace

Context* current_context() { return depth > 0 ? stack[depth - 1] : nullptr; }

CUresult check_context(const Context* context) {
  if (!context) return CUDA_ERROR_INVALID_CONTEXT;
  return context->alive ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

}  // namespace cudasim

using namespace cudasim;

extern "C" {

CUresult cuCtxCreate_v2(CUcontext* handle, unsigned /*flags*/, CUdevice device) {
  CUDASIM_TRY(poison(handle));
  CUDASIM_ENTER(kNothing);
  CUDASIM_TRY(check_device(device));
  if (depth == kMaxDepth) return CUDA_ERROR_OUT_OF_MEMORY;
  Context& context = new_context(device, false);
  CUDASIM_TRY(start(context));
  *handle = handle_of(&context);
  return push(&context);
}

CUresult cuCtxCreate_v3(CUcontext* handle, CUexecAffinityParam*, int, unsigned flags, CUdevice device) {
  return cuCtxCreate_v2(handle, flags, device);
}

CUresult cuCtxCreate_v4(CUcontext* handle, CUctxCreateParams*, unsigned flags, CUdevice device) {
  return cuCtxCreate_v2(handle, flags, device);
}

CUresult cuCtxCreate(CUcontext*, unsigned, CUdevice) { return CUDA_ERROR_NOT_SUPPORTED; }  // 32-bit.

CUresult cuCtxDestroy_v2(CUcontext handle) {
  CUDASIM_ENTER(kNothing);
  if (!handle) return CUDA_ERROR_INVALID_VALUE;
  Context* context = find_context(handle);
  if (!context || context->primary || !context->alive) return CUDA_ERROR_INVALID_CONTEXT;
  stop(*context);
  if (context == current_context()) --depth;
  return CUDA_SUCCESS;
}

CUresult cuCtxDestroy(CUcontext handle) { return cuCtxDestroy_v2(handle); }

// Without cuCtxAttach the usage count is always one.
CUresult cuCtxAttach(CUcontext*, unsigned) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuCtxDetach(CUcontext handle) {
  return handle == handle_of(current_context()) ? cuCtxDestroy_v2(handle) : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  CUDASIM_TRY(poison(handle));
  CUDASIM_ENTER(kNothing);
  CUDASIM_TRY(retain_primary(device));
  *handle = handle_of(&primary_context(device));
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
  CUDASIM_ENTER(kNothing);
  return release_primary(device);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return cuDevicePrimaryCtxRelease_v2(device); }

// A reset keeps the references. The next retain starts the context again.
CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
  CUDASIM_ENTER(kNothing);
  CUDASIM_TRY(check_device(device));
  stop(primary_context(device));
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) { return cuDevicePrimaryCtxReset_v2(device); }

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  CUDASIM_TRY(poison(flags));
  CUDASIM_TRY(poison(active));
  CUDASIM_ENTER(kNothing);
  CUDASIM_TRY(check_device(device));
  *flags = 0;
  *active = primary_context(device).alive;
  return CUDA_SUCCESS;
}

// A green context is a reference to the primary one.
CUresult cuGreenCtxCreate(CUgreenCtx* handle, CUdevResourceDesc, CUdevice device, unsigned /*flags*/) {
  CUDASIM_TRY(poison(handle));
  CUDASIM_ENTER(kNothing);
  CUDASIM_TRY(retain_primary(device));
  *handle = green_contexts.add(device);
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxDestroy(CUgreenCtx handle) {
  CUDASIM_ENTER(kNothing);
  const CUdevice* device = green_contexts.find(handle);
  if (!device) return CUDA_ERROR_INVALID_CONTEXT;
  const CUresult released = release_primary(*device);
  green_contexts.remove(handle);
  return released;
}

CUresult cuCtxFromGreenCtx(CUcontext* context, CUgreenCtx handle) {
  CUDASIM_TRY(poison(context));
  CUDASIM_ENTER(kNothing);
  const CUdevice* device = green_contexts.find(handle);
  if (!device) return CUDA_ERROR_INVALID_CONTEXT;
  *context = handle_of(&primary_context(*device));
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext handle) {
  CUDASIM_ENTER(kNothing);
  return push(find_context(handle));
}

CUresult cuCtxPopCurrent_v2(CUcontext* handle) {
  poison(handle);
  CUDASIM_TRY(check_started());
  if (depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (handle) *handle = handle_of(current_context());
  --depth;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext handle) { return cuCtxPushCurrent_v2(handle); }
CUresult cuCtxPopCurrent(CUcontext* handle) { return cuCtxPopCurrent_v2(handle); }

CUresult cuCtxSetCurrent(CUcontext handle) {
  CUDASIM_ENTER(kNothing);
  Context* context = find_context(handle);
  if (handle && !context) return CUDA_ERROR_INVALID_CONTEXT;
  if (depth > 0) --depth;
  return context ? push(context) : CUDA_SUCCESS;
}

// This and cuCtxGetDevice are behind every cudaGetDevice, so they take no lock.
CUresult cuCtxGetCurrent(CUcontext* handle) {
  CUDASIM_TRY(poison(handle));
  CUDASIM_TRY(check_started());
  *handle = handle_of(current_context());
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  CUDASIM_TRY(poison(device));
  CUDASIM_TRY(check_started());
  const Context* context = current_context();
  CUDASIM_TRY(check_context(context));
  *device = context->device;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext handle) {
  CUDASIM_TRY(poison(device));
  CUDASIM_ENTER(kNothing);
  const Context* context = handle ? find_context(handle) : current_context();
  CUDASIM_TRY(check_context(context));
  *device = context->device;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize_v2(CUcontext handle) {
  CUDASIM_ENTER(kNothing);
  const Context* context = handle ? find_context(handle) : current_context();
  CUDASIM_TRY(check_context(context));
  CUDASIM_TRY(check_no_capture_in(context));
  complete_events(context, nullptr);
  trim_pools_to_threshold();
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }

}  // extern "C"
