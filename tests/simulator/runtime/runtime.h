// The runtime keeps no books. It finds the driver, binds a context to the thread, and forwards.
#pragma once

#include "common.h"

// After common.h, which selects the declarations.
#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

// The driver functions in use, each with the version of its ABI. STREAM adds the version of the per-thread
// twin. Like NVIDIA's runtime, ours asks for the old ABI of primary context release and reset.
#define CUDASIM_DRIVER_FUNCTIONS(PLAIN, STREAM)            \
  PLAIN(cuInit, 2000)                                      \
  PLAIN(cuDriverGetVersion, 2020)                          \
  PLAIN(cuDeviceGetCount, 2000)                            \
  PLAIN(cuDeviceGetName, 2000)                             \
  PLAIN(cuDeviceGetUuid, 11040)                            \
  PLAIN(cuDeviceGetPCIBusId, 4010)                         \
  PLAIN(cuDeviceGetAttribute, 2000)                        \
  PLAIN(cuDeviceTotalMem, 3020)                            \
  PLAIN(cuDeviceCanAccessPeer, 4000)                       \
  PLAIN(cuDevicePrimaryCtxRetain, 7000)                    \
  PLAIN(cuDevicePrimaryCtxRelease, 7000)                   \
  PLAIN(cuDevicePrimaryCtxReset, 7000)                     \
  PLAIN(cuDevicePrimaryCtxGetState, 7000)                  \
  PLAIN(cuCtxGetCurrent, 4000)                             \
  PLAIN(cuCtxSetCurrent, 4000)                             \
  PLAIN(cuCtxGetDevice, 2000)                              \
  PLAIN(cuCtxSynchronize, 2000)                            \
  PLAIN(cuCtxGetStreamPriorityRange, 5050)                 \
  PLAIN(cuMemGetInfo, 3020)                                \
  PLAIN(cuMemAlloc, 3020)                                  \
  PLAIN(cuMemAllocPitch, 3020)                             \
  PLAIN(cuMemAllocManaged, 6000)                           \
  PLAIN(cuMemFree, 3020)                                   \
  PLAIN(cuMemHostAlloc, 2020)                              \
  PLAIN(cuMemFreeHost, 2000)                               \
  PLAIN(cuMemHostRegister, 6050)                           \
  PLAIN(cuMemHostUnregister, 4000)                         \
  PLAIN(cuMemHostGetDevicePointer, 3020)                   \
  PLAIN(cuPointerGetAttributes, 7000)                      \
  PLAIN(cuArray3DCreate, 3020)                             \
  PLAIN(cuArrayDestroy, 2000)                              \
  PLAIN(cuMipmappedArrayCreate, 5000)                      \
  PLAIN(cuMipmappedArrayDestroy, 5000)                     \
  PLAIN(cuIpcGetMemHandle, 4010)                           \
  PLAIN(cuIpcOpenMemHandle, 11000)                         \
  PLAIN(cuIpcCloseMemHandle, 4010)                         \
  PLAIN(cuIpcOpenEventHandle, 4010)                        \
  PLAIN(cuImportExternalMemory, 10000)                     \
  PLAIN(cuExternalMemoryGetMappedBuffer, 10000)            \
  PLAIN(cuExternalMemoryGetMappedMipmappedArray, 10000)    \
  PLAIN(cuDestroyExternalMemory, 10000)                    \
  STREAM(cuMemAllocAsync, 11020, 11020)                    \
  STREAM(cuMemAllocFromPoolAsync, 11020, 11020)            \
  STREAM(cuMemFreeAsync, 11020, 11020)                     \
  PLAIN(cuMemPoolCreate, 11020)                            \
  PLAIN(cuMemPoolDestroy, 11020)                           \
  PLAIN(cuMemPoolTrimTo, 11020)                            \
  PLAIN(cuMemPoolGetAttribute, 11020)                      \
  PLAIN(cuMemPoolSetAttribute, 11020)                      \
  PLAIN(cuMemPoolExportToShareableHandle, 11020)           \
  PLAIN(cuMemPoolImportFromShareableHandle, 11020)         \
  PLAIN(cuMemPoolExportPointer, 11020)                     \
  PLAIN(cuMemPoolImportPointer, 11020)                     \
  PLAIN(cuDeviceGetDefaultMemPool, 11020)                  \
  PLAIN(cuDeviceGetMemPool, 11020)                         \
  PLAIN(cuDeviceSetMemPool, 11020)                         \
  PLAIN(cuMemGetDefaultMemPool, 13000)                     \
  PLAIN(cuMemGetMemPool, 13000)                            \
  PLAIN(cuMemSetMemPool, 13000)                            \
  PLAIN(cuStreamCreateWithPriority, 5050)                  \
  PLAIN(cuStreamDestroy, 4000)                             \
  STREAM(cuStreamSynchronize, 2000, 7000)                  \
  STREAM(cuStreamQuery, 2000, 7000)                        \
  STREAM(cuStreamWaitEvent, 3020, 7000)                    \
  STREAM(cuStreamGetPriority, 5050, 7000)                  \
  STREAM(cuStreamGetFlags, 5050, 7000)                     \
  STREAM(cuStreamGetId, 12000, 12000)                      \
  STREAM(cuStreamGetDevice, 12080, 12080)                  \
  STREAM(cuStreamBeginCapture, 10010, 10010)               \
  STREAM(cuStreamBeginCaptureToGraph, 12030, 12030)        \
  STREAM(cuStreamEndCapture, 10000, 10000)                 \
  STREAM(cuStreamIsCapturing, 10000, 10000)                \
  STREAM(cuStreamGetCaptureInfo, 12030, 12030)             \
  PLAIN(cuThreadExchangeStreamCaptureMode, 10010)          \
  PLAIN(cuEventCreate, 2000)                               \
  PLAIN(cuEventDestroy, 4000)                              \
  STREAM(cuEventRecord, 2000, 7000)                        \
  STREAM(cuEventRecordWithFlags, 11010, 11010)             \
  PLAIN(cuEventQuery, 2000)                                \
  PLAIN(cuEventSynchronize, 2000)                          \
  PLAIN(cuEventElapsedTime, 12080)                         \
  STREAM(cuMemcpy, 4000, 7000)                             \
  STREAM(cuMemcpyAsync, 4000, 7000)                        \
  STREAM(cuMemsetD8Async, 3020, 7000)                      \
  STREAM(cuLaunchKernel, 4000, 7000)                       \
  STREAM(cuLaunchHostFunc, 10000, 10000)                   \
  PLAIN(cuOccupancyMaxActiveBlocksPerMultiprocessor, 6050) \
  PLAIN(cuGraphCreate, 10000)                              \
  PLAIN(cuGraphDestroy, 10000)                             \
  PLAIN(cuGraphGetNodes, 10000)                            \
  PLAIN(cuGraphNodeGetType, 10000)                         \
  PLAIN(cuGraphAddNode, 12030)                             \
  PLAIN(cuGraphAddMemAllocNode, 11040)                     \
  PLAIN(cuGraphAddMemFreeNode, 11040)                      \
  PLAIN(cuGraphMemAllocNodeGetParams, 11040)               \
  PLAIN(cuGraphMemFreeNodeGetParams, 11040)                \
  PLAIN(cuGraphInstantiateWithFlags, 11040)                \
  STREAM(cuGraphInstantiateWithParams, 12000, 12000)       \
  PLAIN(cuGraphExecDestroy, 10000)                         \
  STREAM(cuGraphUpload, 11010, 11010)                      \
  STREAM(cuGraphLaunch, 10000, 10000)                      \
  PLAIN(cuDeviceGraphMemTrim, 11040)                       \
  PLAIN(cuDeviceGetGraphMemAttribute, 11040)               \
  PLAIN(cuDeviceSetGraphMemAttribute, 11040)

// Defines a runtime function as `result`, an expression of `driver` evaluated with a context current.
#define CUDASIM_FORWARD(name, parameters, result) CUDASIM_FORWARD_AS(name, kLegacy, parameters, result)

// The same for a function and its _ptsz twin.
#define CUDASIM_FORWARD_WITH_TWIN(name, parameters, result) \
  CUDASIM_FORWARD_AS(name, kLegacy, parameters, result)     \
  CUDASIM_FORWARD_AS(name##_ptsz, kPerThread, parameters, result)

#define CUDASIM_FORWARD_AS(name, default_stream, parameters, result)                                    \
  cudaError_t name parameters {                                                                         \
    return with_context([&](const Driver& driver) { return (result); }, DefaultStream::default_stream); \
  }

namespace cudasim {

struct Driver {
  PFN_cuGetProcAddress_v12000 cuGetProcAddress;
#define CUDASIM_MEMBER(name, version, ...) PFN_##name##_v##version name;
  CUDASIM_DRIVER_FUNCTIONS(CUDASIM_MEMBER, CUDASIM_MEMBER)
#undef CUDASIM_MEMBER
};

enum class DefaultStream { kLegacy, kPerThread };

// Defined by abi12.cpp or abi13.cpp.
extern const int kRuntimeVersion;

// start.cpp
CUresult start();
const Driver& started_driver(DefaultStream default_stream = DefaultStream::kLegacy);
CUresult bind_context();
bool restart_primary_context();
cudaError_t report(CUresult result);  // Keeps a failure as the thread's last error.

// For calls that must not create a context.
template <typename Call>
cudaError_t with_driver(Call call) {
  const CUresult started = start();
  return report(started == CUDA_SUCCESS ? call(started_driver()) : started);
}

template <typename Call>
cudaError_t with_context(Call call, DefaultStream default_stream = DefaultStream::kLegacy) {
  CUresult result = CUDA_SUCCESS;
  for (int attempt = 0; attempt < 2; ++attempt) {
    result = bind_context();
    if (result == CUDA_SUCCESS) result = call(started_driver(default_stream));
    if (result != CUDA_ERROR_CONTEXT_IS_DESTROYED || !restart_primary_context()) break;
  }
  return report(result);
}

// Many runtime types are the driver's under another name.
template <typename To, typename From>
To* as(From* pointer) {
  static_assert(sizeof(To) == sizeof(From));  // NOLINT(bugprone-sizeof-expression): handles are pointers
  return reinterpret_cast<To*>(pointer);
}

inline CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace cudasim
