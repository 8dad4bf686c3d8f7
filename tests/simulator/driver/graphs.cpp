// Graphs and the memory that they own. A graph is a list: nodes run in the order in which they were added.
#include <algorithm>
#include <map>

#include "driver/handle_table.h"
#include "driver/memory.h"
#include "driver/streams.h"

namespace cudasim {
namespace {

auto& reserves = *new std::map<CUdevice, Reserve>;

Reserve& reserve_of(CUdevice device) { return reserves.try_emplace(device, device).first->second; }

// The fixed address of an allocation node. Memory is behind it only from a launch until it is freed.
struct GraphBlock;
auto& blocks = *new std::map<CUdeviceptr, std::weak_ptr<GraphBlock>>;

struct GraphBlock {
  ~GraphBlock() { blocks.erase(range.address()); }
  bool live() const { return allocation_at(range.address()) != nullptr; }

  AddressRange range;
  CUdevice device = 0;
  uint64_t bytes = 0;
  uint64_t owner = 0;  // Graph id.
  bool freed_by_owner = false;
  bool freed_by_other_graph = false;
};

// One life of a block.
struct Residence {
  explicit Residence(std::shared_ptr<GraphBlock> resident) : block(std::move(resident)) {
    reserve_of(block->device).use(block->bytes);
  }
  ~Residence() { reserve_of(block->device).used -= block->bytes; }

  std::shared_ptr<GraphBlock> block;
};

struct Node {
  CUgraphNodeType type;
  std::shared_ptr<GraphBlock> block;  // Of an allocation or free node.
};

struct Graph {
  uint64_t id;
  std::vector<CUgraphNode> nodes;
};

struct Executable {
  uint64_t graph_id;
  bool auto_free;
  std::vector<Node> memory_nodes;
};

auto& nodes = *new HandleTable<CUgraphNode, Node>('N');
auto& graphs = *new HandleTable<CUgraph, Graph>('R');
auto& executables = *new HandleTable<CUgraphExec, Executable>('X');
uint64_t last_graph_id = 0;

CUresult add_node(CUgraphNode* handle, Graph* graph, Node node) {
  if (!graph) return CUDA_ERROR_INVALID_VALUE;
  graph->nodes.push_back(nodes.add(std::move(node)));
  if (handle) *handle = graph->nodes.back();
  return CUDA_SUCCESS;
}

CUresult add_allocation_node(CUgraphNode* handle, Graph* graph, CUmemLocation location, uint64_t bytes,
                             CUdeviceptr* address) {
  if (!graph || bytes == 0 || location.type != CU_MEM_LOCATION_TYPE_DEVICE) return CUDA_ERROR_INVALID_VALUE;
  CUDASIM_TRY(check_device(location.id));
  auto block = std::make_shared<GraphBlock>();
  CUDASIM_TRY(block->range.take(location.id, bytes));
  block->device = location.id;
  block->bytes = bytes;
  block->owner = graph->id;
  *address = block->range.address();
  blocks[*address] = block;
  return add_node(handle, graph, {CU_GRAPH_NODE_TYPE_MEM_ALLOC, std::move(block)});
}

// A block is freed either once by its own graph or by other graphs, never both.
CUresult add_free_node(CUgraphNode* handle, Graph* graph, CUdeviceptr address) {
  const auto found = blocks.find(address);
  if (!graph || found == blocks.end()) return CUDA_ERROR_INVALID_VALUE;
  std::shared_ptr<GraphBlock> block = found->second.lock();
  const bool by_owner = block->owner == graph->id;
  if (block->freed_by_owner || (by_owner && block->freed_by_other_graph)) return CUDA_ERROR_INVALID_VALUE;
  (by_owner ? block->freed_by_owner : block->freed_by_other_graph) = true;
  return add_node(handle, graph, {CU_GRAPH_NODE_TYPE_MEM_FREE, std::move(block)});
}

// Whether the node's allocation is still live from an earlier launch.
bool left_over(const Node& node) { return node.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC && node.block->live(); }

// Reserves what a launch needs at its peak, so that the launch cannot fail halfway.
CUresult reserve_peak(const Executable& executable) {
  int64_t growth[kMaxDevices] = {};
  int64_t peak[kMaxDevices] = {};
  for (const Node& node : executable.memory_nodes) {
    if (left_over(node)) growth[node.block->device] -= static_cast<int64_t>(node.block->bytes);
  }
  for (const Node& node : executable.memory_nodes) {
    const CUdevice device = node.block->device;
    const auto bytes = static_cast<int64_t>(node.block->bytes);
    growth[device] += node.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC ? bytes : -bytes;
    peak[device] = std::max(peak[device], growth[device]);
  }
  for (CUdevice device = 0; device < device_count(); ++device) {
    if (peak[device] > 0) CUDASIM_TRY(reserve_of(device).make_room(peak[device]));
  }
  return CUDA_SUCCESS;
}

CUresult launch(const Executable& executable) {
  for (const Node& node : executable.memory_nodes) {
    const bool frees_nothing =
        node.type == CU_GRAPH_NODE_TYPE_MEM_FREE && !node.block->freed_by_owner && !node.block->live();
    if (frees_nothing || (left_over(node) && !executable.auto_free)) return CUDA_ERROR_INVALID_VALUE;
  }
  CUDASIM_TRY(reserve_peak(executable));
  for (const Node& node : executable.memory_nodes) {
    if (left_over(node)) remove_allocation(node.block->range.address());
  }
  for (const Node& node : executable.memory_nodes) {
    const GraphBlock& block = *node.block;
    if (node.type == CU_GRAPH_NODE_TYPE_MEM_FREE) {
      remove_allocation(block.range.address());
    } else {
      add_allocation({block.range.address(), block.bytes, Kind::kStreamOrdered, block.device, nullptr,
                      std::make_shared<Residence>(node.block)});
    }
  }
  return CUDA_SUCCESS;
}

}  // namespace

CUgraph new_graph() { return graphs.add({++last_graph_id, {}}); }
bool graph_exists(CUgraph graph) { return graphs.find(graph) != nullptr; }

void destroy_graph(CUgraph handle) {
  if (const Graph* graph = graphs.find(handle)) {
    for (CUgraphNode node : graph->nodes) nodes.remove(node);
  }
  graphs.remove(handle);
}

CUresult capture_work(CUgraph graph, CUgraphNodeType type) {
  return add_node(nullptr, graphs.find(graph), {type, nullptr});
}

CUresult capture_allocation(CUgraph graph, CUdevice device, uint64_t bytes, CUdeviceptr* address) {
  return add_allocation_node(nullptr, graphs.find(graph), {CU_MEM_LOCATION_TYPE_DEVICE, device}, bytes,
                             address);
}

CUresult capture_free(CUgraph graph, CUdeviceptr address) {
  return add_free_node(nullptr, graphs.find(graph), address);
}

}  // namespace cudasim

using namespace cudasim;

extern "C" {

CUresult cuGraphCreate(CUgraph* graph, unsigned /*flags*/) {
  CUDASIM_TRY(poison(graph));
  CUDASIM_ENTER(kNothing);
  *graph = new_graph();
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  CUDASIM_ENTER(kNothing);
  if (!graph_exists(graph)) return CUDA_ERROR_INVALID_VALUE;
  destroy_graph(graph);
  return CUDA_SUCCESS;
}

CUresult cuGraphAddMemAllocNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                                CUDA_MEM_ALLOC_NODE_PARAMS* parameters) {
  CUDASIM_TRY(poison(node));
  CUDASIM_TRY(poison(parameters ? &parameters->dptr : nullptr));
  CUDASIM_ENTER(kNothing);
  return add_allocation_node(node, graphs.find(graph), parameters->poolProps.location, parameters->bytesize,
                             &parameters->dptr);
}

CUresult cuGraphAddMemFreeNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                               CUdeviceptr address) {
  CUDASIM_TRY(poison(node));
  CUDASIM_ENTER(kNothing);
  return add_free_node(node, graphs.find(graph), address);
}

CUresult cuGraphAddNode(CUgraphNode* node, CUgraph handle, const CUgraphNode*, size_t,
                        CUgraphNodeParams* parameters) {
  CUDASIM_TRY(poison(node));
  CUDASIM_ENTER(kNothing);
  if (!parameters) return CUDA_ERROR_INVALID_VALUE;
  Graph* graph = graphs.find(handle);
  switch (parameters->type) {
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      poison(&parameters->alloc.dptr);
      return add_allocation_node(node, graph, parameters->alloc.poolProps.location,
                                 parameters->alloc.bytesize, &parameters->alloc.dptr);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      return add_free_node(node, graph, parameters->free.dptr);
    case CU_GRAPH_NODE_TYPE_GRAPH:
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
      return CUDA_ERROR_NOT_SUPPORTED;
    default:
      return add_node(node, graph, {parameters->type, nullptr});
  }
}

CUresult cuGraphAddNode_v2(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies,
                           const CUgraphEdgeData*, size_t count, CUgraphNodeParams* parameters) {
  return cuGraphAddNode(node, graph, dependencies, count, parameters);
}

CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode* output, size_t* count) {
  CUDASIM_ENTER(kNothing);
  const Graph* graph = graphs.find(handle);
  if (!graph || !count) return CUDA_ERROR_INVALID_VALUE;
  for (size_t i = 0; output && i < *count; ++i)
    output[i] = i < graph->nodes.size() ? graph->nodes[i] : nullptr;
  *count = output ? std::min(*count, graph->nodes.size()) : graph->nodes.size();
  return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode handle, CUgraphNodeType* type) {
  CUDASIM_TRY(poison(type));
  CUDASIM_ENTER(kNothing);
  const Node* node = nodes.find(handle);
  if (!node) return CUDA_ERROR_INVALID_VALUE;
  *type = node->type;
  return CUDA_SUCCESS;
}

CUresult cuGraphMemAllocNodeGetParams(CUgraphNode handle, CUDA_MEM_ALLOC_NODE_PARAMS* parameters) {
  CUDASIM_TRY(poison(parameters));
  CUDASIM_ENTER(kNothing);
  const Node* node = nodes.find(handle);
  if (!node || node->type != CU_GRAPH_NODE_TYPE_MEM_ALLOC) return CUDA_ERROR_INVALID_VALUE;
  *parameters = {};
  parameters->poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  parameters->poolProps.location = {CU_MEM_LOCATION_TYPE_DEVICE, node->block->device};
  parameters->bytesize = node->block->bytes;
  parameters->dptr = node->block->range.address();
  return CUDA_SUCCESS;
}

CUresult cuGraphMemFreeNodeGetParams(CUgraphNode handle, CUdeviceptr* address) {
  CUDASIM_TRY(poison(address));
  CUDASIM_ENTER(kNothing);
  const Node* node = nodes.find(handle);
  if (!node || node->type != CU_GRAPH_NODE_TYPE_MEM_FREE) return CUDA_ERROR_INVALID_VALUE;
  *address = node->block->range.address();
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* handle, CUgraph graph_handle, unsigned long long flags) {
  CUDASIM_TRY(poison(handle));
  CUDASIM_ENTER(kContext);
  const Graph* graph = graphs.find(graph_handle);
  if (!graph) return CUDA_ERROR_INVALID_VALUE;
  Executable executable{graph->id, (flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) != 0, {}};
  for (CUgraphNode node : graph->nodes) {
    if (nodes.find(node)->block) executable.memory_nodes.push_back(*nodes.find(node));
  }
  bool instantiated = false;
  executables.for_each([&](const Executable& other) { instantiated |= other.graph_id == graph->id; });
  if (instantiated && !executable.memory_nodes.empty()) return CUDA_ERROR_NOT_SUPPORTED;
  *handle = executables.add(std::move(executable));
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec* handle, CUgraph graph, CUgraphNode*, char*, size_t) {
  return cuGraphInstantiateWithFlags(handle, graph, 0);
}

CUresult cuGraphInstantiate_v2(CUgraphExec* handle, CUgraph graph, CUgraphNode*, char*, size_t) {
  return cuGraphInstantiateWithFlags(handle, graph, 0);
}

CUresult cuGraphInstantiateWithParams(CUgraphExec* handle, CUgraph graph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS* parameters) {
  if (!parameters) return CUDA_ERROR_INVALID_VALUE;
  const CUresult result = cuGraphInstantiateWithFlags(handle, graph, parameters->flags);
  parameters->hErrNode_out = nullptr;
  parameters->result_out =
      result == CUDA_SUCCESS ? CUDA_GRAPH_INSTANTIATE_SUCCESS : CUDA_GRAPH_INSTANTIATE_ERROR;
  return result;
}

CUresult cuGraphInstantiateWithParams_ptsz(CUgraphExec* handle, CUgraph graph,
                                           CUDA_GRAPH_INSTANTIATE_PARAMS* parameters) {
  return cuGraphInstantiateWithParams(handle, graph, parameters);
}

// Allocations that a launch left live stay so.
CUresult cuGraphExecDestroy(CUgraphExec handle) {
  CUDASIM_ENTER(kNothing);
  return executables.remove(handle) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphUpload(CUgraphExec handle, CUstream stream_handle) {
  CUDASIM_ENTER(kNothing);
  Stream* stream = nullptr;
  CUDASIM_TRY(find_stream(stream_handle, &stream));
  const Executable* executable = executables.find(handle);
  return executable ? reserve_peak(*executable) : CUDA_ERROR_INVALID_VALUE;
}
CUDASIM_PER_THREAD_TWIN(cuGraphUpload, (CUgraphExec executable, CUstream stream), executable, stream)

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
  CUDASIM_ENTER(kNothing);
  Stream* stream = nullptr;
  Capture* capture = nullptr;
  CUDASIM_TRY(open_stream(stream_handle, &stream, &capture));
  if (capture) return violate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  const Executable* executable = executables.find(handle);
  return executable ? launch(*executable) : CUDA_ERROR_INVALID_VALUE;
}
CUDASIM_PER_THREAD_TWIN(cuGraphLaunch, (CUgraphExec executable, CUstream stream), executable, stream)

CUresult cuDeviceGraphMemTrim(CUdevice device) {
  CUDASIM_ENTER(kNoCapture);
  CUDASIM_TRY(check_device(device));
  reserve_of(device).trim_to(0);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute, void* value) {
  CUDASIM_TRY(poison(static_cast<uint64_t*>(value)));
  CUDASIM_ENTER(kNothing);
  CUDASIM_TRY(check_device(device));
  note_doubtful_call();
  if (attribute > CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH) return CUDA_ERROR_INVALID_VALUE;
  const Reserve& reserve = reserve_of(device);
  const uint64_t by_attribute[] = {reserve.used, reserve.used_high, reserve.reserved.bytes(),
                                   reserve.reserved_high};
  *static_cast<uint64_t*>(value) = by_attribute[attribute];
  return CUDA_SUCCESS;
}

CUresult cuDeviceSetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute, void* value) {
  CUDASIM_ENTER(kNothing);
  CUDASIM_TRY(check_device(device));
  if (!value || *static_cast<uint64_t*>(value) != 0) return CUDA_ERROR_INVALID_VALUE;
  Reserve& reserve = reserve_of(device);
  if (attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH) {
    reserve.used_high = reserve.used;
  } else if (attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH) {
    reserve.reserved_high = reserve.reserved.bytes();
  } else {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

}  // extern "C"
