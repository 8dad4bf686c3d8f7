// preload/core: stages events, and stores them from a thread of its own. It knows no source and nothing of
// dumps, and may include preload/stacks and preload/platform.
//
// This header has the record path: one short lock, under which names become numbers and events are staged.
//
//   constexpr HeapKind kMyHeaps{"mine", &kCudaHeaps};
//   const Allocation block{.address = address, .size = size, .requested = size,
//                          .heap = recorder.heap(kMyHeaps, device)};
//   recorder.record({BlockAllocated{block}}, allocation_origin());
#pragma once

#include <array>
#include <functional>
#include <span>

#include "preload/core/record_queue.h"
#include "preload/platform/brief_mutex.h"
#include "preload/platform/shield.h"
#include "preload/stacks/origin.h"

namespace gpumemtrace {

// An allocator, which has a heap in each place that it uses. Its address identifies it.
struct HeapKind {
  std::string_view name;
  const HeapKind* parent = nullptr;  // whose blocks it cuts up
};
inline constexpr HeapKind kCudaHeaps{kCudaHeap};

// A definition's number, for a caller that keeps it and so need not have it looked up for each event.
template <typename Id>
struct Numbered {
  Id id = Id::none;
  uint32_t epoch = 0;  // in which that number holds
};

// What events name by number. Only the recorder can give the numbers, since each epoch has its own.
struct EventNames {
  std::string_view text;                // a marker's name, a dump's folder, a cycle's chain or a holder
  const ContextRef* context = nullptr;  // of each block that is allocated or described
};

// Both are called without the recorder's lock.
class DeviceObserver {
 public:
  virtual ~DeviceObserver() = default;
  virtual void device_came_into_use(int16_t /*device*/) {}
  // Before the failure is recorded.
  virtual void device_ran_out(int16_t /*device*/) {}
};

class Recorder {
 public:
  explicit Recorder(StagingRing ring, DeviceObserver* observer = nullptr)
      : observer_(observer), queue_(std::move(ring)) {}

  // Defines it and its parents on first use, and takes no lock afterwards. A device that the format cannot
  // name counts as the host.
  [[gnu::always_inline]] HeapId heap(const HeapKind& kind, int16_t device) {
    if (device < 0 || device >= kMaxDevices) device = kHost;
    for (const HeapSlot& slot : heaps_[device - kHost]) {
      if (slot.kind.load(std::memory_order_acquire) == &kind) return slot.id;
    }
    return rarely([&] { return define_heap(kind, device); });
  }

  // Fills in each event's time, thread, site and names. Returns the index of the last.
  uint64_t record(std::span<Event> events, const Origin& origin, const EventNames& names = {});
  uint64_t record(Event event, const Origin& origin, const EventNames& names = {}) {
    return record({&event, 1}, origin, names);
  }
  // Records an event with no site, unless `holds` is false at the moment when its place in the trace is
  // fixed.
  bool record_if(Event event, const std::function<bool()>& holds);

  // The commonest events have a shorter way, which may be taken inside shielded_routine(). Where these give
  // false, a number has ceased to hold and nothing was recorded.
  bool record_allocation(const Allocation& block, Numbered<SiteId> site, Numbered<ContextId> context);
  bool record_free(HeapId heap, uint64_t address, Numbered<SiteId> site);  // its request and its completion
  void record_role(HeapId heap, uint64_t address, BlockRole role);
  template <typename Id>
  bool holds(Numbered<Id> number) const {
    return number.epoch == epoch_.load(std::memory_order_relaxed);
  }
  // These three need rarely(). An empty record is no context.
  bool record_variable(HeapId heap, uint64_t address, BlockRole role, Numbered<ContextId> variable);
  Numbered<SiteId> number(const Origin& origin);
  Numbered<ContextId> number_context(std::string_view record);

  // A later name replaces an earlier one, for the whole trace.
  void name_module(ModuleId id, const ModuleName& name);
  void set_fact(std::string_view name, std::string_view value);
  // Says once, on stderr and in the trace, what cannot be captured.
  void notice(std::string_view topic, const std::string& sentence);
  uint64_t events();
  // Everything later is ignored.
  void close();

  // For the compactor, which must not wait for the lock while a producer that holds it waits for room.
  RecordQueue& queue() { return queue_; }
  void request_epoch() { epoch_requested_ = true; }
  // After a take-over, when no producer waits. Returns the state and the offset at which staging resumes.
  std::pair<Checkpoint, uint64_t> resume_staging();

 private:
  struct HeapSlot {
    std::atomic<const HeapKind*> kind{nullptr};
    HeapId id = HeapId::none;
  };
  static constexpr size_t kPlaces = kMaxDevices + 1;

  HeapId define_heap(const HeapKind& kind, int16_t device);
  void announce_failure(HeapId heap);
  void number_names(std::span<Event> events, const EventNames& names);
  // May give the lock up while it resolves the origin.
  SiteId site_of(const Origin& origin, std::unique_lock<BriefMutex>& lock);
  // Under the lock. False when the recorder is closed.
  bool is_open();
  // Likewise. It makes sure that times never decrease.
  uint64_t ordered(uint64_t time_us) { return latest_time_us_ = std::max(latest_time_us_, time_us); }
  void begin_epoch();

  DeviceObserver* const observer_;
  std::array<std::array<HeapSlot, (kMaxHeaps - 1) / kPlaces>, kPlaces> heaps_;  // the host's first

  alignas(64) BriefMutex mutex_;
  bool closed_ = false;
  std::atomic<bool> epoch_requested_{false};
  std::atomic<uint32_t> epoch_{1};  // it changes under the lock
  uint64_t latest_time_us_ = 0;
  RecordQueue queue_;
  HashMap<Digest, SiteId> site_numbers_;  // by origin
  DefinitionWriter definitions_{
      [this](Record type, std::string_view payload) { queue_.append(type, payload); }};
  std::vector<int16_t> heap_devices_{kHost};  // by id
  std::vector<std::string> noticed_;
};

}  // namespace gpumemtrace
