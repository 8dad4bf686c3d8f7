// Hooks on the CUDA runtime.
#include <cuda_runtime_api.h>

#include "preload/hooks/cuda_allocations.h"
#include "preload/hooks/export.h"
#include "preload/hooks/next_function.h"
#include "preload/hooks/torch_allocator.h"
#include "preload/record/shield.h"
#include "preload/sampler/cuda_calls.h"

using namespace gpumemtrace;

namespace {

constinit NextFunction<decltype(cudaMalloc)> next_malloc("cudaMalloc");
constinit NextFunction<decltype(cudaFree)> next_free("cudaFree");
constinit NextFunction<decltype(cudaGetDevice)> next_get_device("cudaGetDevice");

int16_t current_device() {
  int device = 0;
  if (const auto get_device = next_get_device.get()) get_device(&device);
  return static_cast<int16_t>(device);
}

}  // namespace

extern "C" GPUMEMTRACE_EXPORT cudaError_t cudaMalloc(void** pointer, size_t size) {
  const auto next = next_malloc.get();
  if (!next) return cudaErrorInitializationError;
  sampler::call_begins();
  const cudaError_t result = next(pointer, size);
  shielded([&] {
    if (result == cudaSuccess && *pointer) {
      cuda::allocated(
          {.address = reinterpret_cast<uintptr_t>(*pointer), .size = size, .device = current_device()});
    } else if (result == cudaErrorMemoryAllocation) {
      cuda::allocation_failed({.size = size, .device = current_device()}, 0);
    }
  });
  sampler::call_ends();
  return result;
}

extern "C" GPUMEMTRACE_EXPORT cudaError_t cudaFree(void* pointer) {
  const auto next = next_free.get();
  if (!next) return cudaErrorInitializationError;
  cuda::FreeTicket ticket;
  shielded([&] { ticket = cuda::before_free(Memory::linear, reinterpret_cast<uintptr_t>(pointer)); });
  sampler::call_begins();
  const cudaError_t result = next(pointer);
  if (result == cudaSuccess) shielded([&] { cuda::freed(ticket); });
  sampler::call_ends();
  return result;
}

extern "C" GPUMEMTRACE_EXPORT cudaError_t cudaGetDevice(int* device) {
  const auto next = next_get_device.get();
  if (!next) return cudaErrorInitializationError;
  torch::device_queried_by(GPUMEMTRACE_CALLER());
  return next(device);
}
