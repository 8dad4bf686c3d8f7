// Stream capture, and the calls that it forbids.
#include <list>
#include <utility>

#include "driver/streams.h"
#include "simulator.h"

namespace cudasim {
namespace {

auto& captures = *new std::list<Capture>;  // Those in progress.
uint64_t last_capture_id = 0;
uint64_t violations = 0;
thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

bool began_on_this_thread(const Capture& capture) { return pthread_equal(capture.thread, pthread_self()); }

// The rule in the documentation of cuThreadExchangeStreamCaptureMode.
bool forbids_unsafe_calls(const Capture& capture) {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  if (began_on_this_thread(capture)) return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
  return thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

bool blocks_legacy_stream(const Capture& capture) {
  return capture.blocks_legacy_stream && capture.context == current_context();
}

// Invalidates every capture that objects to a call, which counts as one violation.
template <typename Predicate>
CUresult refuse_if(Predicate objects, CUresult error) {
  bool refused = false;
  for (Capture& capture : captures) {
    if (objects(capture)) refused = capture.invalidated = true;
  }
  violations += refused;
  return refused ? error : CUDA_SUCCESS;
}

// Counts a violation if a capture objects to a call, but leaves the capture valid.
bool count_if(bool (*objects)(const Capture&)) {
  for (const Capture& capture : captures) {
    if (objects(capture)) {
      ++violations;
      return true;
    }
  }
  return false;
}

CUresult begin_capture(CUstream handle, CUstreamCaptureMode mode, CUgraph graph) {
  Stream* stream = nullptr;
  CUDASIM_TRY(find_stream(handle, &stream));
  if (is_legacy(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (find_capture(stream->capture_id)) return CUDA_ERROR_ILLEGAL_STATE;
  stream->capture_id = ++last_capture_id;
  captures.push_back({.id = stream->capture_id,
                      .mode = mode,
                      .thread = pthread_self(),
                      .origin = stream,
                      .context = stream->context(),
                      .graph = graph ? graph : new_graph(),
                      .owns_graph = !graph,
                      .blocks_legacy_stream = !(stream->flags & CU_STREAM_NON_BLOCKING)});
  return CUDA_SUCCESS;
}

}  // namespace

Capture* find_capture(uint64_t id) {
  for (Capture& capture : captures) {
    if (capture.id == id) return &capture;
  }
  return nullptr;
}

void abandon_captures(const Context* context, const Stream* origin) {
  captures.remove_if([&](const Capture& capture) {
    const bool abandoned = origin ? capture.origin == origin : capture.context == context;
    if (abandoned && capture.owns_graph) destroy_graph(capture.graph);
    return abandoned;
  });
}

CUresult violate(Capture& capture, CUresult error) {
  ++violations;
  capture.invalidated = true;
  return error;
}

CUresult check_unsafe_call() {
  return refuse_if(forbids_unsafe_calls, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUresult check_no_capture_in(const Context* context) {
  return refuse_if(
      [&](const Capture& capture) { return capture.context == context || forbids_unsafe_calls(capture); },
      CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUresult check_legacy_stream_use() {
  return refuse_if(blocks_legacy_stream, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

void note_doubtful_call() { count_if(forbids_unsafe_calls); }

}  // namespace cudasim

using namespace cudasim;

extern "C" {

uint64_t cudasim_capture_violations() {
  const Lock lock;
  return violations;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  CUDASIM_TRY(check_started());
  if (!mode) return CUDA_ERROR_INVALID_VALUE;
  std::swap(*mode, thread_mode);
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
  CUDASIM_ENTER(kNothing);
  return begin_capture(stream, mode, nullptr);
}
CUDASIM_PER_THREAD_TWIN(cuStreamBeginCapture_v2, (CUstream stream, CUstreamCaptureMode mode), stream, mode)

CUresult cuStreamBeginCapture(CUstream stream) {
  return cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
}
CUDASIM_PER_THREAD_TWIN(cuStreamBeginCapture, (CUstream stream), stream)

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode*,
                                     const CUgraphEdgeData*, size_t, CUstreamCaptureMode mode) {
  CUDASIM_ENTER(kNothing);
  return graph_exists(graph) ? begin_capture(stream, mode, graph) : CUDA_ERROR_INVALID_VALUE;
}
CUDASIM_PER_THREAD_TWIN(cuStreamBeginCaptureToGraph,
                        (CUstream stream, CUgraph graph, const CUgraphNode* nodes,
                         const CUgraphEdgeData* edges, size_t count, CUstreamCaptureMode mode),
                        stream, graph, nodes, edges, count, mode)

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  if (graph) *graph = nullptr;  // Documented for an invalidated capture, and callers rely on it.
  CUDASIM_ENTER(kNothing);
  Stream* stream = nullptr;
  CUDASIM_TRY(find_stream(handle, &stream));
  Capture* capture = find_capture(stream->capture_id);
  if (!capture) return CUDA_ERROR_ILLEGAL_STATE;
  if (capture->origin != stream) return violate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && !began_on_this_thread(*capture)) {
    return violate(*capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  }
  const bool invalidated = capture->invalidated;
  if (graph && !invalidated) {
    *graph = capture->graph;
    capture->owns_graph = false;
  }
  abandon_captures(capture->context, stream);
  return invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}
CUDASIM_PER_THREAD_TWIN(cuStreamEndCapture, (CUstream stream, CUgraph* graph), stream, graph)

// Graphs have no edges here, so the next node never has dependencies.
CUresult cuStreamGetCaptureInfo_v3(CUstream handle, CUstreamCaptureStatus* state, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** nodes, const CUgraphEdgeData** edges,
                                   size_t* count) {
  CUDASIM_TRY(poison(state));
  CUDASIM_ENTER(kNothing);
  Stream* stream = nullptr;
  CUDASIM_TRY(find_stream(handle, &stream));
  if (is_legacy(stream) && count_if(blocks_legacy_stream)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  const Capture* capture = find_capture(stream->capture_id);
  *state = !capture               ? CU_STREAM_CAPTURE_STATUS_NONE
           : capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                  : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  if (id) *id = capture ? capture->id : 0;
  if (graph) *graph = capture ? capture->graph : nullptr;
  if (nodes) *nodes = nullptr;
  if (edges) *edges = nullptr;
  if (count) *count = 0;
  return CUDA_SUCCESS;
}
CUDASIM_PER_THREAD_TWIN(cuStreamGetCaptureInfo_v3,
                        (CUstream stream, CUstreamCaptureStatus* state, cuuint64_t* id, CUgraph* graph,
                         const CUgraphNode** nodes, const CUgraphEdgeData** edges, size_t* count),
                        stream, state, id, graph, nodes, edges, count)

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* state, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** nodes, size_t* count) {
  return cuStreamGetCaptureInfo_v3(stream, state, id, graph, nodes, nullptr, count);
}
CUDASIM_PER_THREAD_TWIN(cuStreamGetCaptureInfo_v2,
                        (CUstream stream, CUstreamCaptureStatus* state, cuuint64_t* id, CUgraph* graph,
                         const CUgraphNode** nodes, size_t* count),
                        stream, state, id, graph, nodes, count)

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* state, cuuint64_t* id) {
  return cuStreamGetCaptureInfo_v2(stream, state, id, nullptr, nullptr, nullptr);
}
CUDASIM_PER_THREAD_TWIN(cuStreamGetCaptureInfo,
                        (CUstream stream, CUstreamCaptureStatus* state, cuuint64_t* id), stream, state, id)

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* state) {
  return cuStreamGetCaptureInfo(stream, state, nullptr);
}
CUDASIM_PER_THREAD_TWIN(cuStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus* state), stream, state)

}  // extern "C"
