// Streams, events and stream capture. Work completes at once, unless events are held.
#pragma once

#include <pthread.h>

#include "driver/driver.h"

namespace cudasim {

struct Capture {
  uint64_t id;
  CUstreamCaptureMode mode;
  pthread_t thread;
  const struct Stream* origin;
  const Context* context;
  CUgraph graph;
  bool owns_graph;  // False if the caller of cuStreamBeginCaptureToGraph does.
  bool blocks_legacy_stream;
  bool invalidated = false;
};

struct Stream {
  Context* owner = nullptr;  // Null for a default stream, which stands for one in the current context.
  unsigned flags = 0;
  int priority = 0;
  uint64_t id = 0;
  uint64_t capture_id = 0;  // The last capture that it began or joined, which may have ended.

  Context* context() const { return owner ? owner : current_context(); }
};

// streams.cpp
CUresult find_stream(CUstream handle, Stream** stream);
bool is_legacy(const Stream* stream);
void remove_streams_of(const Context* context);

// Finds a stream in order to put work into it. `capture` is where that work goes, or null if it runs now.
CUresult open_stream(CUstream handle, Stream** stream, Capture** capture);

// events.cpp. A null stream means all of the context's.
void complete_events(const Context* context, const Stream* stream);
bool has_pending_events(const Stream* stream);
void remove_events_of(const Context* context);

// capture.cpp
Capture* find_capture(uint64_t id);
void abandon_captures(const Context* context, const Stream* origin);
CUresult violate(Capture& capture, CUresult error);
CUresult check_unsafe_call();
CUresult check_no_capture_in(const Context* context);
CUresult check_legacy_stream_use();

// For queries on which NVIDIA's documentation is silent: counts a violation, but lets the call through.
void note_doubtful_call();

// graphs.cpp
CUgraph new_graph();
bool graph_exists(CUgraph graph);
void destroy_graph(CUgraph graph);
CUresult capture_work(CUgraph graph, CUgraphNodeType type);
CUresult capture_allocation(CUgraph graph, CUdevice device, uint64_t bytes, CUdeviceptr* address);
CUresult capture_free(CUgraph graph, CUdeviceptr address);

}  // namespace cudasim
