// The exports particular to libcudart.so.13.
#include "runtime/abi.h"

using namespace cudasim;

const int cudasim::kRuntimeVersion = 13000;

extern "C" {

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return with_driver([&](const Driver& driver) { return read_properties(driver, properties, device); });
}

// clang-format off
CUDASIM_FORWARD_WITH_TWIN(cudaStreamGetCaptureInfo,
                          (cudaStream_t stream, cudaStreamCaptureStatus* state, unsigned long long* id,
                           cudaGraph_t* graph, const cudaGraphNode_t** nodes, const cudaGraphEdgeData** edges,
                           size_t* count),
                          capture_info(driver, stream, state, id, graph, nodes, edges, count))
CUDASIM_FORWARD(cudaGraphAddNode,
                (cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* dependencies,
                 const cudaGraphEdgeData* edges, size_t count, cudaGraphNodeParams* parameters),
                add_node(driver, node, graph, dependencies, edges, count, parameters))
// clang-format on

}  // extern "C"
