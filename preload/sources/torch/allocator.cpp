#include "preload/sources/torch/allocator.h"

#include <cstdlib>
#include <cstring>

#include "format/events/facts.h"
#include "preload/core/recording.h"
#include "preload/platform/shield.h"
#include "preload/sources/cuda/driver.h"
#include "preload/sources/torch/control_hooks.h"
#include "preload/sources/torch/controls.h"
#include "preload/sources/torch/events.h"
#include "preload/sources/torch/holders.h"
#include "preload/sources/torch/library.h"
#include "preload/sources/torch/thread_controls.h"
#include "preload/stacks/capture.h"

namespace gpumemtrace::torch {
namespace {

std::span<const uintptr_t> native_stack() {
  NativeStack& stack = thread_stacks().native;
  stack.capture();
  return stack.return_addresses();
}

// Null while another backend or a pluggable allocator is in use, and before initialisation.
void* native_allocator(const AllocatorLibrary& library) {
  void* allocator = std::atomic_ref(*reinterpret_cast<void**>(library.allocator)).load();
  if (!allocator || !is_native(library, allocator)) return nullptr;
  return reinterpret_cast<bool (*)(void*)>(library.is_initialized)(allocator) ? allocator : nullptr;
}

// Before PyTorch 2.8, an entry does not name its pool. It is the one whose filter has just accepted the
// request.
void track_without_pool(const TraceEntry& short_entry) noexcept {
  TraceEntry entry{};
  std::memcpy(&entry, &short_entry, offsetof(TraceEntry, pool));
  if (ThreadControls* thread = existing_per_thread<ThreadControls>) {
    const bool ends_request = entry.action == TraceAction::alloc || entry.action == TraceAction::oom;
    const PoolId pool = ends_request ? std::exchange(thread->accepting_pool, {}) : thread->accepting_pool;
    entry.pool[0] = pool.first;
    entry.pool[1] = pool.second;
  }
  track(entry, /*has_pool=*/true);
}

}  // namespace

const AllocatorLibrary* CachingAllocator::library_containing(uintptr_t address) {
  if (const AllocatorLibrary* known = library_) return known->range.contains(address) ? known : nullptr;
  std::atomic<uintptr_t>& foreign = foreign_callers_[KeyHash()(address) % std::size(foreign_callers_)];
  if (foreign == address) return nullptr;
  const auto module = module_at(address);
  if (!module || !AllocatorLibrary::is_named(*module)) {
    foreign = address;
    return nullptr;
  }
  auto library = std::make_unique<const AllocatorLibrary>(*module);
  const AllocatorLibrary* none = nullptr;
  if (library_.compare_exchange_strong(none, library.get())) std::ignore = library.release();
  return library_;
}

void CachingAllocator::describe(Recorder& recorder, const char* layer) const {
  recorder.set_fact(fact::kTorchLayer, layer);
  part<TensorHolders>().allocator_found();
  const AllocatorLibrary* library = library_;
  if (library && !library->torch_version.empty())
    recorder.set_fact(fact::kTorchVersion, library->torch_version);
  for (const char* variable : {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"}) {
    if (const char* config = std::getenv(variable)) recorder.set_fact(fact::kAllocatorConfig, config);
  }
}

// A thread that holds one device's lock must not wait for another that is attaching to every device.
void CachingAllocator::attach(const AllocatorLibrary& library, bool may_wait) {
  void* allocator = native_allocator(library);
  Recorder* recorder = allocator ? start_recorder() : nullptr;
  if (!recorder) return;
  resolve_profiler_functions();
  cuda::load_driver();
  wrap_controls(library);

  const auto lock =
      may_wait ? std::unique_lock(attach_mutex_) : std::unique_lock(attach_mutex_, std::try_to_lock);
  if (!lock || tracker != TrackerState::not_yet) return;
  using Callback = std::function<void(const TraceEntry&)>;
  const Callback callback = [has_pool = library.entries_have_pool](const TraceEntry& entry) {
    if (tracker == TrackerState::given_up) return;
    has_pool == false ? track_without_pool(entry) : track(entry, has_pool.has_value());
  };
  reinterpret_cast<void (*)(void*, Callback)>(library.attach_tracker)(allocator, callback);
  TrackerState not_yet = TrackerState::not_yet;
  if (tracker.compare_exchange_strong(not_yet, TrackerState::attached)) describe(*recorder, fact::kByTracker);
}

void device_queried_by(uintptr_t caller) noexcept {
  const CachingAllocator* allocator = wired_part<CachingAllocator>;
  if (!tracing_enabled || (allocator && allocator->cannot_attach_for(caller))) return;
  shielded([&] { part<CachingAllocator>().attach_if_called_from(caller); });
}

// A job with another backend, or without PyTorch, asks for the current device for ever.
bool CachingAllocator::cannot_attach_for(uintptr_t caller) const noexcept {
  const AllocatorLibrary* library = library_;
  if (!library) return foreign_callers_[KeyHash()(caller) % std::size(foreign_callers_)] == caller;
  return !library->range.contains(caller) || !library->can_track() || !native_allocator(*library);
}

void CachingAllocator::watch_controls_of(uintptr_t address) {
  if (const AllocatorLibrary* library = library_containing(address); library && library->can_track())
    wrap_controls(*library);
}

void CachingAllocator::attach_if_called_from(uintptr_t caller) {
  const AllocatorLibrary* library = library_containing(caller);
  if (library && library->can_track() && native_allocator(*library) &&
      any_within(native_stack(), library->entry_points)) {
    attach(*library, /*may_wait=*/true);
  }
}

const HeapKind& CachingAllocator::heaps() const { return kTorchHeaps; }

bool CachingAllocator::is_unmapping() { return any_within(native_stack(), {&library_.load()->range, 1}); }

bool CachingAllocator::is_taking(const cuda::DriverBlock& block) {
  // Without the tracker, stream-ordered memory is that of the cudaMallocAsync backend, which has no segments.
  const bool may_be_cached = block.memory == Memory::pooled ? is_tracking() : block.memory != Memory::graphs;
  if (!may_be_cached || block.device == kHost) return false;
  // Only the allocator's own library asks for the device before it allocates, so this is known by now.
  const AllocatorLibrary* library = library_;
  if (!library) return false;
  if (!library->can_track()) {
    const char* no_caching = std::getenv("PYTORCH_NO_CUDA_MEMORY_CACHING");
    const bool caching = !no_caching || std::string_view(no_caching) == "0";
    return caching && any_within(native_stack(), {&library->range, 1});
  }
  if (!any_within(native_stack(), library->allocating)) return false;
  if (tracker == TrackerState::not_yet) attach(*library, /*may_wait=*/false);
  return true;
}

void CachingAllocator::backing_allocated(Recorder& recorder, const cuda::DriverBlock& block,
                                         const Origin& origin) {
  if (is_tracking() || block.memory != Memory::linear) return;
  part<ControlLog>().device_in_use(recorder, block.device);
  const AllocatorEntry entry{.action = TraceAction::segment_alloc,
                             .device = block.device,
                             .address = block.address,
                             .size = block.size};
  Event event;
  entry.make_event(recorder, event.body);
  recorder.record(event, origin);
}

void CachingAllocator::backing_freed(Recorder& recorder, const cuda::DriverBlock& block,
                                     const Origin& origin) {
  if (is_tracking() || block.memory != Memory::linear) return;
  const AllocatorEntry entry{.action = TraceAction::segment_free,
                             .device = block.device,
                             .address = block.address,
                             .size = block.size};
  Event event;
  entry.make_event(recorder, event.body);
  recorder.record(event, origin);
}

void CachingAllocator::give_up_tracking(Recorder& recorder, const std::string& reason) {
  if (tracker.exchange(TrackerState::given_up) == TrackerState::given_up) return;
  describe(recorder, fact::kByReport);
  recorder.notice("torch",
                  reason +
                      ", so PyTorch's blocks are recorded with their rounded sizes only: requested sizes, "
                      "streams, pools, deferred frees and expandable segments are missing");
}

}  // namespace gpumemtrace::torch
