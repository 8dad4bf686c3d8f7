// Events, and holding them back to stand in for a busy device.
#include <ctime>

#include "driver/handle_table.h"
#include "driver/memory.h"
#include "driver/streams.h"
#include "simulator.h"

namespace cudasim {
namespace {

struct Event {
  const Context* context;
  uint64_t stream_id = 0;
  uint64_t capture_id = 0;
  uint64_t order = 0;  // Zero until it is recorded.
  double milliseconds = 0;
  bool pending = false;
};

auto& events = *new HandleTable<CUevent, Event>('E');
uint64_t records = 0;
bool holding = false;  // No event is pending unless this is set.

double now_in_milliseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

CUresult open_for_waiting(CUevent handle, Event** event) {
  *event = events.find(handle);
  if (!*event) return CUDA_ERROR_INVALID_HANDLE;
  Capture* capture = find_capture((*event)->capture_id);
  return capture ? violate(*capture, CUDA_ERROR_CAPTURED_EVENT) : check_unsafe_call();
}

}  // namespace

void complete_events(const Context* context, const Stream* stream) {
  if (!holding) return;
  events.for_each([&](Event& event) {
    if (event.context == context && (!stream || event.stream_id == stream->id)) event.pending = false;
  });
}

bool has_pending_events(const Stream* stream) {
  if (!holding) return false;
  bool found = false;
  events.for_each([&](const Event& event) {
    found |= event.pending && event.context == stream->context() && event.stream_id == stream->id;
  });
  return found;
}

void remove_events_of(const Context* context) {
  events.remove_if([&](const Event& event) { return event.context == context; });
}

}  // namespace cudasim

using namespace cudasim;

extern "C" {

void cudasim_hold_events(int hold) {
  const Lock lock;
  holding = hold != 0;
  if (!holding) events.for_each([](Event& event) { event.pending = false; });
}

CUresult cuEventCreate(CUevent* handle, unsigned /*flags*/) {
  CUDASIM_TRY(poison(handle));
  CUDASIM_ENTER(kContext);
  *handle = events.add({current_context()});
  return CUDA_SUCCESS;
}

// Nothing is shared: the other process's work is always done.
CUresult cuIpcOpenEventHandle(CUevent* handle, CUipcEventHandle) { return cuEventCreate(handle, 0); }

CUresult cuEventDestroy_v2(CUevent handle) {
  CUDASIM_ENTER(kNothing);
  return events.remove(handle) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuEventDestroy(CUevent handle) { return cuEventDestroy_v2(handle); }

CUresult cuEventRecordWithFlags(CUevent handle, CUstream stream_handle, unsigned flags) {
  CUDASIM_ENTER(kNothing);
  Event* event = events.find(handle);
  if (!event) return CUDA_ERROR_INVALID_HANDLE;
  Stream* stream = nullptr;
  Capture* capture = nullptr;
  CUDASIM_TRY(open_stream(stream_handle, &stream, &capture));
  if (capture && flags == CU_EVENT_RECORD_EXTERNAL) {
    return capture_work(capture->graph, CU_GRAPH_NODE_TYPE_EVENT_RECORD);
  }
  *event = {.context = event->context,
            .stream_id = stream->id,
            .capture_id = capture ? capture->id : 0,
            .order = ++records,
            .milliseconds = now_in_milliseconds(),
            .pending = holding && !capture};
  return CUDA_SUCCESS;
}
CUDASIM_PER_THREAD_TWIN(cuEventRecordWithFlags, (CUevent event, CUstream stream, unsigned flags), event,
                        stream, flags)

CUresult cuEventRecord(CUevent event, CUstream stream) { return cuEventRecordWithFlags(event, stream, 0); }
CUDASIM_PER_THREAD_TWIN(cuEventRecord, (CUevent event, CUstream stream), event, stream)

CUresult cuEventQuery(CUevent handle) {
  CUDASIM_ENTER(kNothing);
  Event* event = nullptr;
  CUDASIM_TRY(open_for_waiting(handle, &event));
  return event->pending ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent handle) {
  CUDASIM_ENTER(kNothing);
  Event* awaited = nullptr;
  CUDASIM_TRY(open_for_waiting(handle, &awaited));
  if (awaited->pending) {
    // A stream runs in order, so its earlier events are done too.
    events.for_each([&](Event& event) {
      if (event.context == awaited->context && event.stream_id == awaited->stream_id &&
          event.order <= awaited->order) {
        event.pending = false;
      }
    });
  }
  trim_pools_to_threshold();
  return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime_v2(float* milliseconds, CUevent start_handle, CUevent end_handle) {
  CUDASIM_TRY(poison(milliseconds));
  CUDASIM_ENTER(kNothing);
  const Event* start = events.find(start_handle);
  const Event* end = events.find(end_handle);
  if (!start || !end || start->order == 0 || end->order == 0) return CUDA_ERROR_INVALID_HANDLE;
  if (start->pending || end->pending) return CUDA_ERROR_NOT_READY;
  *milliseconds = static_cast<float>(end->milliseconds - start->milliseconds);
  return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return cuEventElapsedTime_v2(milliseconds, start, end);
}

// Waiting for a captured event draws the stream into that capture.
CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent handle, unsigned /*flags*/) {
  CUDASIM_ENTER(kNothing);
  const Event* event = events.find(handle);
  if (!event) return CUDA_ERROR_INVALID_HANDLE;
  Stream* stream = nullptr;
  Capture* own = nullptr;
  CUDASIM_TRY(open_stream(stream_handle, &stream, &own));
  Capture* joined = find_capture(event->capture_id);
  if (!joined) return CUDA_SUCCESS;
  if (is_legacy(stream)) return violate(*joined, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (own && own != joined) return violate(*own, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  stream->capture_id = joined->id;
  joined->blocks_legacy_stream |= !(stream->flags & CU_STREAM_NON_BLOCKING);
  return CUDA_SUCCESS;
}
CUDASIM_PER_THREAD_TWIN(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags), stream, event,
                        flags)

}  // extern "C"
