// The behaviour of the functions whose signature or structs differ between CUDA 12 and 13.
#pragma once

#include "runtime/runtime.h"

namespace cudasim {

template <typename Properties>
CUresult read_properties(const Driver& driver, Properties* out, int device) {
  if (!out) return CUDA_ERROR_INVALID_VALUE;
  *out = {};
  CUDASIM_TRY(driver.cuDeviceGetName(out->name, sizeof out->name, device));
  CUDASIM_TRY(driver.cuDeviceGetUuid(&out->uuid, device));
  CUDASIM_TRY(driver.cuDeviceTotalMem(&out->totalGlobalMem, device));
  const auto read = [&](CUdevice_attribute attribute) {
    int value = 0;
    driver.cuDeviceGetAttribute(&value, attribute, device);
    return value;
  };
  out->major = read(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  out->minor = read(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  out->multiProcessorCount = read(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  out->warpSize = read(CU_DEVICE_ATTRIBUTE_WARP_SIZE);
  out->maxThreadsPerBlock = read(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  out->maxThreadsPerMultiProcessor = read(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  out->maxBlocksPerMultiProcessor = read(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR);
  for (int axis = 0; axis < 3; ++axis) {
    out->maxThreadsDim[axis] =
        read(static_cast<CUdevice_attribute>(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X + axis));
    out->maxGridSize[axis] = read(static_cast<CUdevice_attribute>(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X + axis));
  }
  out->regsPerBlock = read(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK);
  out->regsPerMultiprocessor = read(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR);
  out->sharedMemPerBlock = read(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
  out->sharedMemPerBlockOptin = read(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  out->sharedMemPerMultiprocessor = read(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  out->totalConstMem = read(CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY);
  out->l2CacheSize = read(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  out->memPitch = read(CU_DEVICE_ATTRIBUTE_MAX_PITCH);
  out->textureAlignment = read(CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT);
  out->memoryBusWidth = read(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
  out->pciBusID = read(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID);
  out->canMapHostMemory = read(CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY);
  out->unifiedAddressing = read(CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING);
  out->managedMemory = read(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY);
  out->memoryPoolsSupported = read(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
  return CUDA_SUCCESS;
}

inline CUresult capture_info(const Driver& driver, cudaStream_t stream, cudaStreamCaptureStatus* state,
                             unsigned long long* id, cudaGraph_t* graph, const cudaGraphNode_t** nodes,
                             const cudaGraphEdgeData** edges, size_t* count) {
  return driver.cuStreamGetCaptureInfo(stream, as<CUstreamCaptureStatus>(state), as<cuuint64_t>(id), graph,
                                       nodes, as<const CUgraphEdgeData*>(edges), count);
}

// The two parameter unions agree for memory nodes, and the driver reads no other member.
inline CUresult add_node(const Driver& driver, cudaGraphNode_t* node, cudaGraph_t graph,
                         const cudaGraphNode_t* dependencies, const cudaGraphEdgeData* edges, size_t count,
                         cudaGraphNodeParams* parameters) {
  return driver.cuGraphAddNode(node, graph, dependencies, as<const CUgraphEdgeData>(edges), count,
                               as<CUgraphNodeParams>(parameters));
}

}  // namespace cudasim
