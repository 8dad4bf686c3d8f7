// What PyTorch's caching allocator says that it did, and the event that this is in a trace.
#pragma once

#include "preload/core/recorder.h"

namespace gpumemtrace::torch {

inline constexpr HeapKind kTorchHeaps{kTorchHeap, &kCudaHeaps};

// Numbered as c10's TraceEntry::Action is. Later ones, such as annotations, change no memory.
enum class TraceAction : uint32_t {
  alloc,
  free_requested,
  free_completed,
  segment_alloc,
  segment_free,
  segment_map,
  segment_unmap,
  snapshot,
  oom
};

// The tracker's entry, the profiler's report, or both joined.
struct AllocatorEntry {
  TraceAction action = TraceAction::alloc;
  int16_t device = 0;
  bool knows_free = false;  // at an OOM, `address` has the bytes that the device has free
  uint64_t address = 0;
  uint64_t size = 0;     // as requested
  uint64_t rounded = 0;  // from the report
  uint64_t stream = 0;
  PoolId pool;

  Allocation allocation(Recorder& recorder) const {
    return {address, rounded, size, stream, pool, recorder.heap(kTorchHeaps, device)};
  }

  void make_event(Recorder& recorder, EventBody& body) const {
    // The small pool takes memory in pieces of this size, and the large pool in larger ones.
    constexpr uint64_t kSmallSegmentBytes = 2 << 20;
    const HeapId heap = recorder.heap(kTorchHeaps, device);
    switch (action) {
      case TraceAction::alloc:
        body.emplace<BlockAllocated>(BlockAllocated{allocation(recorder)});
        break;
      case TraceAction::free_requested:
        body.emplace<FreeRequested>(FreeRequested{.address = address, .heap = heap});
        break;
      case TraceAction::free_completed:
        body.emplace<BlockFreed>(BlockFreed{address, heap});
        break;
      case TraceAction::segment_alloc:
      case TraceAction::segment_map:
        body.emplace<SegmentAdded>(SegmentAdded{address, size, stream, pool, heap,
                                                action == TraceAction::segment_map,
                                                size <= kSmallSegmentBytes});
        break;
      case TraceAction::segment_free:
      case TraceAction::segment_unmap:
        body.emplace<SegmentRemoved>(SegmentRemoved{address, size, heap});
        break;
      case TraceAction::snapshot:
        body.emplace<SnapshotTaken>(SnapshotTaken{size, heap});
        break;
      case TraceAction::oom:
        body.emplace<RequestFailed>(
            RequestFailed{size, knows_free ? std::optional(address) : std::nullopt, stream, pool, heap});
        break;
    }
  }
};

}  // namespace gpumemtrace::torch
