#include "driver/streams.h"

#include <algorithm>

#include "driver/handle_table.h"
#include "driver/memory.h"

namespace cudasim {
namespace {

constexpr int kHighestPriority = -5;

auto& streams = *new HandleTable<CUstream, Stream>('S');
Stream legacy_stream{.id = 1};
uint64_t last_stream_id = 1;
thread_local CUstream per_thread_stream = nullptr;

// Finds a stream in order to ask whether its work is done, which has no answer for captured work.
CUresult open_for_waiting(CUstream handle, Stream** stream) {
  Capture* capture = nullptr;
  CUDASIM_TRY(open_stream(handle, stream, &capture));
  return capture ? violate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) : check_unsafe_call();
}

}  // namespace

CUresult find_stream(CUstream handle, Stream** stream) {
  if (handle == CU_STREAM_PER_THREAD) {
    if (!per_thread_stream) per_thread_stream = streams.add({.id = ++last_stream_id});
    handle = per_thread_stream;
  }
  *stream = !handle || handle == CU_STREAM_LEGACY ? &legacy_stream : streams.find(handle);
  return *stream ? check_context((*stream)->context()) : CUDA_ERROR_INVALID_HANDLE;
}

bool is_legacy(const Stream* stream) { return stream == &legacy_stream; }

CUresult open_stream(CUstream handle, Stream** stream, Capture** capture) {
  CUDASIM_TRY(find_stream(handle, stream));
  *capture = find_capture((*stream)->capture_id);
  if (*capture && (*capture)->invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  return is_legacy(*stream) ? check_legacy_stream_use() : CUDA_SUCCESS;
}

void remove_streams_of(const Context* context) {
  abandon_captures(context, nullptr);
  streams.remove_if([&](const Stream& stream) { return stream.owner == context; });
}

}  // namespace cudasim

using namespace cudasim;

extern "C" {

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  CUDASIM_ENTER(kContext);
  if (least) *least = 0;
  if (greatest) *greatest = kHighestPriority;
  return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream* handle, unsigned flags, int priority) {
  CUDASIM_TRY(poison(handle));
  CUDASIM_ENTER(kContext);
  *handle =
      streams.add({current_context(), flags, std::clamp(priority, kHighestPriority, 0), ++last_stream_id});
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return cuStreamCreateWithPriority(handle, flags, 0);
}

CUresult cuStreamDestroy_v2(CUstream handle) {
  CUDASIM_ENTER(kNothing);
  const Stream* stream = streams.find(handle);
  if (!stream) return CUDA_ERROR_INVALID_HANDLE;
  abandon_captures(stream->context(), stream);
  streams.remove(handle);
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream handle) { return cuStreamDestroy_v2(handle); }

CUresult cuStreamSynchronize(CUstream handle) {
  CUDASIM_ENTER(kNothing);
  Stream* stream = nullptr;
  CUDASIM_TRY(open_for_waiting(handle, &stream));
  complete_events(stream->context(), stream);
  trim_pools_to_threshold();
  return CUDA_SUCCESS;
}
CUDASIM_PER_THREAD_TWIN(cuStreamSynchronize, (CUstream stream), stream)

CUresult cuStreamQuery(CUstream handle) {
  CUDASIM_ENTER(kNothing);
  Stream* stream = nullptr;
  CUDASIM_TRY(open_for_waiting(handle, &stream));
  return has_pending_events(stream) ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}
CUDASIM_PER_THREAD_TWIN(cuStreamQuery, (CUstream stream), stream)

// NOLINTBEGIN(bugprone-macro-parentheses): Type is a type
#define CUDASIM_STREAM_GETTER(name, Type, value) \
  CUresult name(CUstream handle, Type* output) { \
    CUDASIM_TRY(poison(output));                 \
    CUDASIM_ENTER(kNothing);                     \
    Stream* stream = nullptr;                    \
    CUDASIM_TRY(find_stream(handle, &stream));   \
    *output = (value);                           \
    return CUDA_SUCCESS;                         \
  }                                              \
  CUDASIM_PER_THREAD_TWIN(name, (CUstream stream, Type * output), stream, output)
// NOLINTEND(bugprone-macro-parentheses)

CUDASIM_STREAM_GETTER(cuStreamGetPriority, int, stream->priority)
CUDASIM_STREAM_GETTER(cuStreamGetFlags, unsigned, stream->flags)
CUDASIM_STREAM_GETTER(cuStreamGetId, unsigned long long, stream->id)
CUDASIM_STREAM_GETTER(cuStreamGetDevice, CUdevice, stream->context()->device)
CUDASIM_STREAM_GETTER(cuStreamGetCtx, CUcontext, reinterpret_cast<CUcontext>(stream->context()))

CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext* context, CUgreenCtx* green) {
  if (green) *green = nullptr;
  return cuStreamGetCtx(stream, context);
}
CUDASIM_PER_THREAD_TWIN(cuStreamGetCtx_v2, (CUstream stream, CUcontext* context, CUgreenCtx* green), stream,
                        context, green)

}  // extern "C"
