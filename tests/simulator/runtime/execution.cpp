// The runtime's devices, streams, events, launches and graphs, in terms of the driver's.
#include "runtime/runtime.h"

using namespace cudasim;

namespace {

// What <<<...>>> passes to the launch stub that nvcc generates.
struct CallConfiguration {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
};

thread_local CallConfiguration call_configuration;

// Stands for every fat binary and kernel; callers only check that a handle is not null.
void* placeholder = nullptr;

CUresult launch(const Driver& driver, cudaStream_t stream) {
  return driver.cuLaunchKernel(nullptr, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr);
}

// Callbacks run at once, so `call` outlives its use.
CUresult add_callback(const Driver& driver, cudaStream_t stream, cudaStreamCallback_t function, void* data) {
  auto call = [&] { function(stream, cudaSuccess, data); };
  return driver.cuLaunchHostFunc(
      stream, [](void* closure) { (*static_cast<decltype(call)*>(closure))(); }, &call);
}

}  // namespace

extern "C" {

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return with_driver([&](const Driver& driver) {
    return driver.cuDeviceGetAttribute(value, static_cast<CUdevice_attribute>(attribute), device);
  });
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int length, int device) {
  return with_driver([&](const Driver& driver) { return driver.cuDeviceGetPCIBusId(id, length, device); });
}

cudaError_t cudaDeviceCanAccessPeer(int* can_access, int device, int peer) {
  return with_driver(
      [&](const Driver& driver) { return driver.cuDeviceCanAccessPeer(can_access, device, peer); });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return with_driver([&](const Driver& driver) {
    auto exchanged = static_cast<CUstreamCaptureMode>(*mode);
    CUDASIM_TRY(driver.cuThreadExchangeStreamCaptureMode(&exchanged));
    *mode = static_cast<cudaStreamCaptureMode>(exchanged);
    return CUDA_SUCCESS;
  });
}

void** __cudaRegisterFatBinary(void*) { return &placeholder; }

cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void*) {
  *kernel = reinterpret_cast<cudaKernel_t>(&placeholder);
  return cudaSuccess;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  call_configuration = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, cudaStream_t* stream) {
  *grid = call_configuration.grid;
  *block = call_configuration.block;
  *shared_bytes = call_configuration.shared_bytes;
  *stream = call_configuration.stream;
  return cudaSuccess;
}

// Libraries choose their kernels by the architecture reported here.
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->maxThreadsPerBlock = 1024;
  attributes->numRegs = 32;
  attributes->ptxVersion = 80;
  attributes->binaryVersion = 80;
  attributes->maxDynamicSharedSizeBytes = 48 << 10;
  return cudaSuccess;
}

// clang-format off
CUDASIM_FORWARD(cudaDeviceSynchronize, (), driver.cuCtxSynchronize())

// Streams
CUDASIM_FORWARD(cudaDeviceGetStreamPriorityRange, (int* least, int* greatest),
                driver.cuCtxGetStreamPriorityRange(least, greatest))
CUDASIM_FORWARD(cudaStreamCreate, (cudaStream_t* stream), driver.cuStreamCreateWithPriority(stream, 0, 0))
CUDASIM_FORWARD(cudaStreamCreateWithFlags, (cudaStream_t* stream, unsigned flags),
                driver.cuStreamCreateWithPriority(stream, flags, 0))
CUDASIM_FORWARD(cudaStreamCreateWithPriority, (cudaStream_t* stream, unsigned flags, int priority),
                driver.cuStreamCreateWithPriority(stream, flags, priority))
CUDASIM_FORWARD(cudaStreamDestroy, (cudaStream_t stream), driver.cuStreamDestroy(stream))
CUDASIM_FORWARD_WITH_TWIN(cudaStreamSynchronize, (cudaStream_t stream), driver.cuStreamSynchronize(stream))
CUDASIM_FORWARD_WITH_TWIN(cudaStreamQuery, (cudaStream_t stream), driver.cuStreamQuery(stream))
CUDASIM_FORWARD_WITH_TWIN(cudaStreamWaitEvent, (cudaStream_t stream, cudaEvent_t event, unsigned flags),
                          driver.cuStreamWaitEvent(stream, event, flags))
CUDASIM_FORWARD_WITH_TWIN(cudaStreamGetPriority, (cudaStream_t stream, int* priority),
                          driver.cuStreamGetPriority(stream, priority))
CUDASIM_FORWARD_WITH_TWIN(cudaStreamGetFlags, (cudaStream_t stream, unsigned* flags),
                          driver.cuStreamGetFlags(stream, flags))
CUDASIM_FORWARD_WITH_TWIN(cudaStreamGetId, (cudaStream_t stream, unsigned long long* id),
                          driver.cuStreamGetId(stream, id))
CUDASIM_FORWARD_WITH_TWIN(cudaStreamGetDevice, (cudaStream_t stream, int* device),
                          driver.cuStreamGetDevice(stream, device))

// Events
CUDASIM_FORWARD(cudaEventCreate, (cudaEvent_t* event), driver.cuEventCreate(event, 0))
CUDASIM_FORWARD(cudaEventCreateWithFlags, (cudaEvent_t* event, unsigned flags), driver.cuEventCreate(event, flags))
CUDASIM_FORWARD(cudaIpcOpenEventHandle, (cudaEvent_t* event, cudaIpcEventHandle_t handle),
                driver.cuIpcOpenEventHandle(event, *as<CUipcEventHandle>(&handle)))
CUDASIM_FORWARD(cudaEventDestroy, (cudaEvent_t event), driver.cuEventDestroy(event))
CUDASIM_FORWARD_WITH_TWIN(cudaEventRecord, (cudaEvent_t event, cudaStream_t stream),
                          driver.cuEventRecord(event, stream))
CUDASIM_FORWARD_WITH_TWIN(cudaEventRecordWithFlags, (cudaEvent_t event, cudaStream_t stream, unsigned flags),
                          driver.cuEventRecordWithFlags(event, stream, flags))
CUDASIM_FORWARD(cudaEventQuery, (cudaEvent_t event), driver.cuEventQuery(event))
CUDASIM_FORWARD(cudaEventSynchronize, (cudaEvent_t event), driver.cuEventSynchronize(event))
CUDASIM_FORWARD(cudaEventElapsedTime, (float* milliseconds, cudaEvent_t start, cudaEvent_t end),
                driver.cuEventElapsedTime(milliseconds, start, end))

// Copies
CUDASIM_FORWARD(cudaMemcpy, (void* to, const void* from, size_t bytes, cudaMemcpyKind),
                driver.cuMemcpy(address_of(to), address_of(from), bytes))
CUDASIM_FORWARD_AS(cudaMemcpy_ptds, kPerThread, (void* to, const void* from, size_t bytes, cudaMemcpyKind),
                   driver.cuMemcpy(address_of(to), address_of(from), bytes))
CUDASIM_FORWARD_WITH_TWIN(cudaMemcpyAsync,
                          (void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t stream),
                          driver.cuMemcpyAsync(address_of(to), address_of(from), bytes, stream))
CUDASIM_FORWARD(cudaMemset, (void* to, int value, size_t bytes),
                driver.cuMemsetD8Async(address_of(to), value, bytes, nullptr))
CUDASIM_FORWARD_AS(cudaMemset_ptds, kPerThread, (void* to, int value, size_t bytes),
                   driver.cuMemsetD8Async(address_of(to), value, bytes, nullptr))
CUDASIM_FORWARD_WITH_TWIN(cudaMemsetAsync, (void* to, int value, size_t bytes, cudaStream_t stream),
                          driver.cuMemsetD8Async(address_of(to), value, bytes, stream))

// Launches
CUDASIM_FORWARD_WITH_TWIN(cudaLaunchKernel, (const void*, dim3, dim3, void**, size_t, cudaStream_t stream),
                          launch(driver, stream))
CUDASIM_FORWARD_WITH_TWIN(__cudaLaunchKernel, (cudaKernel_t, dim3, dim3, void**, size_t, cudaStream_t stream),
                          launch(driver, stream))
CUDASIM_FORWARD_WITH_TWIN(cudaLaunchKernelExC, (const cudaLaunchConfig_t* configuration, const void*, void**),
                          launch(driver, configuration->stream))
CUDASIM_FORWARD_WITH_TWIN(cudaLaunchHostFunc, (cudaStream_t stream, cudaHostFn_t function, void* data),
                          driver.cuLaunchHostFunc(stream, function, data))
CUDASIM_FORWARD_WITH_TWIN(cudaStreamAddCallback,
                          (cudaStream_t stream, cudaStreamCallback_t function, void* data, unsigned),
                          add_callback(driver, stream, function, data))
CUDASIM_FORWARD(cudaOccupancyMaxActiveBlocksPerMultiprocessor,
                (int* blocks, const void*, int threads, size_t shared_bytes),
                driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, nullptr, threads, shared_bytes))
CUDASIM_FORWARD(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags,
                (int* blocks, const void*, int threads, size_t shared_bytes, unsigned),
                driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, nullptr, threads, shared_bytes))

// Capture
CUDASIM_FORWARD_WITH_TWIN(cudaStreamBeginCapture, (cudaStream_t stream, cudaStreamCaptureMode mode),
                          driver.cuStreamBeginCapture(stream, static_cast<CUstreamCaptureMode>(mode)))
CUDASIM_FORWARD_WITH_TWIN(cudaStreamBeginCaptureToGraph,
                          (cudaStream_t stream, cudaGraph_t graph, const cudaGraphNode_t* nodes,
                           const cudaGraphEdgeData* edges, size_t count, cudaStreamCaptureMode mode),
                          driver.cuStreamBeginCaptureToGraph(stream, graph, nodes,
                                                             as<const CUgraphEdgeData>(edges), count,
                                                             static_cast<CUstreamCaptureMode>(mode)))
CUDASIM_FORWARD_WITH_TWIN(cudaStreamEndCapture, (cudaStream_t stream, cudaGraph_t* graph),
                          driver.cuStreamEndCapture(stream, graph))
CUDASIM_FORWARD_WITH_TWIN(cudaStreamIsCapturing, (cudaStream_t stream, cudaStreamCaptureStatus* state),
                          driver.cuStreamIsCapturing(stream, as<CUstreamCaptureStatus>(state)))

// Graphs
CUDASIM_FORWARD(cudaGraphCreate, (cudaGraph_t* graph, unsigned flags), driver.cuGraphCreate(graph, flags))
CUDASIM_FORWARD(cudaGraphDestroy, (cudaGraph_t graph), driver.cuGraphDestroy(graph))
CUDASIM_FORWARD(cudaGraphGetNodes, (cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count),
                driver.cuGraphGetNodes(graph, nodes, count))
CUDASIM_FORWARD(cudaGraphNodeGetType, (cudaGraphNode_t node, cudaGraphNodeType* type),
                driver.cuGraphNodeGetType(node, as<CUgraphNodeType>(type)))
CUDASIM_FORWARD(cudaGraphAddMemAllocNode,
                (cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* dependencies, size_t count,
                 cudaMemAllocNodeParams* parameters),
                driver.cuGraphAddMemAllocNode(node, graph, dependencies, count,
                                              as<CUDA_MEM_ALLOC_NODE_PARAMS>(parameters)))
CUDASIM_FORWARD(cudaGraphAddMemFreeNode,
                (cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* dependencies, size_t count,
                 void* pointer),
                driver.cuGraphAddMemFreeNode(node, graph, dependencies, count, address_of(pointer)))
CUDASIM_FORWARD(cudaGraphMemAllocNodeGetParams, (cudaGraphNode_t node, cudaMemAllocNodeParams* parameters),
                driver.cuGraphMemAllocNodeGetParams(node, as<CUDA_MEM_ALLOC_NODE_PARAMS>(parameters)))
CUDASIM_FORWARD(cudaGraphMemFreeNodeGetParams, (cudaGraphNode_t node, void* pointer),
                driver.cuGraphMemFreeNodeGetParams(node, static_cast<CUdeviceptr*>(pointer)))
CUDASIM_FORWARD(cudaGraphInstantiate, (cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags),
                driver.cuGraphInstantiateWithFlags(executable, graph, flags))
CUDASIM_FORWARD(cudaGraphInstantiateWithFlags,
                (cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags),
                driver.cuGraphInstantiateWithFlags(executable, graph, flags))
CUDASIM_FORWARD_WITH_TWIN(cudaGraphInstantiateWithParams,
                          (cudaGraphExec_t* executable, cudaGraph_t graph, cudaGraphInstantiateParams* parameters),
                          driver.cuGraphInstantiateWithParams(executable, graph,
                                                              as<CUDA_GRAPH_INSTANTIATE_PARAMS>(parameters)))
CUDASIM_FORWARD(cudaGraphExecDestroy, (cudaGraphExec_t executable), driver.cuGraphExecDestroy(executable))
CUDASIM_FORWARD_WITH_TWIN(cudaGraphUpload, (cudaGraphExec_t executable, cudaStream_t stream),
                          driver.cuGraphUpload(executable, stream))
CUDASIM_FORWARD_WITH_TWIN(cudaGraphLaunch, (cudaGraphExec_t executable, cudaStream_t stream),
                          driver.cuGraphLaunch(executable, stream))
CUDASIM_FORWARD(cudaDeviceGraphMemTrim, (int device), driver.cuDeviceGraphMemTrim(device))
CUDASIM_FORWARD(cudaDeviceGetGraphMemAttribute, (int device, cudaGraphMemAttributeType attribute, void* value),
                driver.cuDeviceGetGraphMemAttribute(device, static_cast<CUgraphMem_attribute>(attribute), value))
CUDASIM_FORWARD(cudaDeviceSetGraphMemAttribute, (int device, cudaGraphMemAttributeType attribute, void* value),
                driver.cuDeviceSetGraphMemAttribute(device, static_cast<CUgraphMem_attribute>(attribute), value))
// clang-format on

}  // extern "C"
