// The exports particular to libcudart.so.12. The headers are CUDA 13's, so what differs is declared here.
#include "runtime/abi.h"

using namespace cudasim;

const int cudasim::kRuntimeVersion = 12080;

namespace {

// CUDA 12's cudaDeviceProp. Runs of fields that stay zero are merged into arrays.
struct DeviceProperties {
  char name[256];
  cudaUUID_t uuid;
  int luid_and_mask[3];
  size_t totalGlobalMem, sharedMemPerBlock;
  int regsPerBlock, warpSize;
  size_t memPitch;
  int maxThreadsPerBlock, maxThreadsDim[3], maxGridSize[3], clockRate;
  size_t totalConstMem;
  int major, minor;
  size_t textureAlignment, texturePitchAlignment;
  int deviceOverlap, multiProcessorCount, kernelExecTimeoutEnabled, integrated, canMapHostMemory, computeMode;
  int texture_and_surface_limits[40];
  size_t surfaceAlignment;
  int concurrentKernels, ECCEnabled, pciBusID, pciDeviceID, pciDomainID, tccDriver, asyncEngineCount;
  int unifiedAddressing, memoryClockRate, memoryBusWidth, l2CacheSize, persistingL2CacheMaxSize;
  int maxThreadsPerMultiProcessor, priority_and_cache_features[3];
  size_t sharedMemPerMultiprocessor;
  int regsPerMultiprocessor, managedMemory, board_and_launch_features[10];
  size_t sharedMemPerBlockOptin;
  int host_access_features[2], maxBlocksPerMultiProcessor, accessPolicyMaxWindowSize;
  size_t reservedSharedMemPerBlock;
  int interop_features[4], memoryPoolsSupported, rest[71];
};
static_assert(sizeof(DeviceProperties) == 1032);

}  // namespace

extern "C" {

// CUDA 13 gave these names to newer signatures.
cudaError_t first_capture_info(cudaStream_t, cudaStreamCaptureStatus*,
                               unsigned long long*) asm("cudaStreamGetCaptureInfo");
cudaError_t first_capture_info_ptsz(cudaStream_t, cudaStreamCaptureStatus*,
                                    unsigned long long*) asm("cudaStreamGetCaptureInfo_ptsz");
cudaError_t first_add_node(cudaGraphNode_t*, cudaGraph_t, const cudaGraphNode_t*, size_t,
                           cudaGraphNodeParams*) asm("cudaGraphAddNode");

cudaError_t cudaGetDeviceProperties_v2(void* properties, int device) {
  return with_driver([&](const Driver& driver) {
    return read_properties(driver, static_cast<DeviceProperties*>(properties), device);
  });
}

cudaError_t cudaThreadExit() { return cudaDeviceReset(); }
cudaError_t cudaThreadSynchronize() { return cudaDeviceSynchronize(); }

cudaError_t cudaEventElapsedTime_v2(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return cudaEventElapsedTime(milliseconds, start, end);
}

// Graphs have no edges here.
cudaError_t cudaStreamUpdateCaptureDependencies_v2() { return cudaSuccess; }
cudaError_t cudaGraphNodeGetDependencies_v2() { return cudaSuccess; }

// clang-format off
CUDASIM_FORWARD_WITH_TWIN(first_capture_info,
                          (cudaStream_t stream, cudaStreamCaptureStatus* state, unsigned long long* id),
                          capture_info(driver, stream, state, id, nullptr, nullptr, nullptr, nullptr))
CUDASIM_FORWARD_WITH_TWIN(cudaStreamGetCaptureInfo_v2,
                          (cudaStream_t stream, cudaStreamCaptureStatus* state, unsigned long long* id,
                           cudaGraph_t* graph, const cudaGraphNode_t** nodes, size_t* count),
                          capture_info(driver, stream, state, id, graph, nodes, nullptr, count))
CUDASIM_FORWARD_WITH_TWIN(cudaStreamGetCaptureInfo_v3,
                          (cudaStream_t stream, cudaStreamCaptureStatus* state, unsigned long long* id,
                           cudaGraph_t* graph, const cudaGraphNode_t** nodes, const cudaGraphEdgeData** edges,
                           size_t* count),
                          capture_info(driver, stream, state, id, graph, nodes, edges, count))
CUDASIM_FORWARD(first_add_node,
                (cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* dependencies, size_t count,
                 cudaGraphNodeParams* parameters),
                add_node(driver, node, graph, dependencies, nullptr, count, parameters))
CUDASIM_FORWARD(cudaGraphAddNode_v2,
                (cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* dependencies,
                 const cudaGraphEdgeData* edges, size_t count, cudaGraphNodeParams* parameters),
                add_node(driver, node, graph, dependencies, edges, count, parameters))
// clang-format on

}  // extern "C"
