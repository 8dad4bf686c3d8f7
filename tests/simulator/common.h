// What the simulated driver, runtime and NVML share.
#pragma once

// As in NVIDIA's own builds, this makes the headers declare every ABI of a function under its exported name
// (cuMemAlloc_v2, cuMemAllocAsync_ptsz), so the compiler checks our definitions against them.
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>

#include <cstdint>

#define CUDASIM_TRY(call)                                                      \
  do {                                                                         \
    if (const CUresult status = (call); status != CUDA_SUCCESS) return status; \
  } while (false)

namespace cudasim {

constexpr int kMaxDevices = 16;
constexpr const char* kDeviceName = "Simulated GPU";

struct ErrorText {
  int code;  // The driver and the runtime number their errors alike.
  const char* driver_name;
  const char* runtime_name;
  const char* description;
};

// Covers the errors that the simulator can return; null for any other.
inline const ErrorText* find_error_text(int code) {
  static constexpr ErrorText kTexts[] = {
      {0, "CUDA_SUCCESS", "cudaSuccess", "no error"},
      {1, "CUDA_ERROR_INVALID_VALUE", "cudaErrorInvalidValue", "invalid argument"},
      {2, "CUDA_ERROR_OUT_OF_MEMORY", "cudaErrorMemoryAllocation", "out of memory"},
      {3, "CUDA_ERROR_NOT_INITIALIZED", "cudaErrorInitializationError", "initialization error"},
      {20, nullptr, "cudaErrorInvalidChannelDescriptor", "invalid channel descriptor"},
      {35, nullptr, "cudaErrorInsufficientDriver", "the driver is missing or older than the runtime"},
      {100, "CUDA_ERROR_NO_DEVICE", "cudaErrorNoDevice", "no CUDA-capable device is detected"},
      {101, "CUDA_ERROR_INVALID_DEVICE", "cudaErrorInvalidDevice", "invalid device ordinal"},
      {201, "CUDA_ERROR_INVALID_CONTEXT", "cudaErrorDeviceUninitialized", "invalid device context"},
      {304, "CUDA_ERROR_OPERATING_SYSTEM", "cudaErrorOperatingSystem", "OS call failed"},
      {400, "CUDA_ERROR_INVALID_HANDLE", "cudaErrorInvalidResourceHandle", "invalid resource handle"},
      {401, "CUDA_ERROR_ILLEGAL_STATE", "cudaErrorIllegalState", "not allowed in the present state"},
      {500, "CUDA_ERROR_NOT_FOUND", "cudaErrorSymbolNotFound", "not found"},
      {600, "CUDA_ERROR_NOT_READY", "cudaErrorNotReady", "device not ready"},
      {709, "CUDA_ERROR_CONTEXT_IS_DESTROYED", "cudaErrorContextIsDestroyed", "context is destroyed"},
      {712, "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED", "cudaErrorHostMemoryAlreadyRegistered",
       "host memory is already registered"},
      {713, "CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED", "cudaErrorHostMemoryNotRegistered",
       "host memory is not registered"},
      {801, "CUDA_ERROR_NOT_SUPPORTED", "cudaErrorNotSupported", "operation not supported"},
      {900, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "cudaErrorStreamCaptureUnsupported",
       "operation not permitted when stream is capturing"},
      {901, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", "cudaErrorStreamCaptureInvalidated",
       "operation failed due to a previous error during capture"},
      {902, "CUDA_ERROR_STREAM_CAPTURE_MERGE", "cudaErrorStreamCaptureMerge",
       "operation would merge two captures"},
      {903, "CUDA_ERROR_STREAM_CAPTURE_UNMATCHED", "cudaErrorStreamCaptureUnmatched",
       "the capture did not begin in this stream"},
      {906, "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT", "cudaErrorStreamCaptureImplicit",
       "operation would make the legacy stream depend on a capturing blocking stream"},
      {907, "CUDA_ERROR_CAPTURED_EVENT", "cudaErrorCapturedEvent",
       "operation not permitted on an event last recorded in a capturing stream"},
      {908, "CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD", "cudaErrorStreamCaptureWrongThread",
       "the capture began on another thread"},
  };
  for (const ErrorText& text : kTexts) {
    if (text.code == code) return &text;
  }
  return nullptr;
}

}  // namespace cudasim
