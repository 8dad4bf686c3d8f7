// preload/sources/torch: PyTorch's caching allocator, autograd nodes, ranges and rank. It may include
// preload/sources/cuda, preload/sources/python, preload/sources and what lies below those.
//
// This header finds the caching allocator and attaches to it, before it does anything.
#pragma once

#include "preload/core/recorder.h"
#include "preload/sources/cuda/source.h"
#include "preload/sources/torch/library.h"

namespace gpumemtrace::torch {

enum class TrackerState : uint8_t { not_yet, attached, given_up };
inline std::atomic<TrackerState> tracker{TrackerState::not_yet};

// The allocator asks for the current device just before it takes its lock. That is the one moment at which it
// is sure to be initialised, has recorded nothing, and can be attached to without a deadlock between devices.
// Call it only while the tracker is not_yet.
void device_queried_by(uintptr_t caller) noexcept;

inline bool is_tracking() { return tracker.load(std::memory_order_acquire) == TrackerState::attached; }

// A part.
class CachingAllocator final : public cuda::NestedAllocator {
 public:
  void attach_if_called_from(uintptr_t caller);
  // Whether that is known to do nothing just now. It needs no shield.
  bool cannot_attach_for(uintptr_t caller) const noexcept;
  // Before the allocator is initialised. The address is any in its library.
  void watch_controls_of(uintptr_t address);
  // Goes on with the profiler report alone, and says why.
  void give_up_tracking(Recorder& recorder, const std::string& reason);

  const HeapKind& heaps() const override;
  bool is_taking(const cuda::DriverBlock& block) override;
  bool is_unmapping() override;
  // Without the tracker, a cudaMalloc or cudaFree by the allocator is the only sign of a segment.
  void backing_allocated(Recorder& recorder, const cuda::DriverBlock& block, const Origin& origin) override;
  void backing_freed(Recorder& recorder, const cuda::DriverBlock& block, const Origin& origin) override;

 private:
  const AllocatorLibrary* library_containing(uintptr_t address);
  void attach(const AllocatorLibrary& library, bool may_wait);
  void describe(Recorder& recorder, const char* layer) const;

  std::atomic<const AllocatorLibrary*> library_{nullptr};
  std::mutex attach_mutex_;
  // Spares programs without PyTorch a look at the loaded libraries on every call.
  std::array<std::atomic<uintptr_t>, 64> foreign_callers_{};
};

}  // namespace gpumemtrace::torch
