// format/events: what a trace can say. It knows nothing of how that is stored, and includes only format/base.
//
// There is a type for each thing that can happen. Its fields() lists its fields in the order in which they
// are stored, and its place in EventBody is its number in the format, so both may only grow at the end.
#pragma once

#include <cstdint>
#include <optional>
#include <tuple>
#include <variant>

#include "format/events/heap.h"

namespace gpumemtrace {

// Numbers in the Definitions that are in force at the event.
enum class SiteId : uint32_t { none };
enum class TextId : uint32_t { none };
enum class ContextId : uint32_t { none };
// A number in RunSummary::modules, which lasts for the whole trace.
enum class ModuleId : uint32_t { none };

// The events with indices [begin, end).
struct EventRange {
  uint64_t begin = 0;
  uint64_t end = 0;

  uint64_t size() const { return end - begin; }
  bool contains(uint64_t index) const { return begin <= index && index < end; }
  bool operator==(const EventRange&) const = default;
};

// A part of a nested heap that serves only its own users, such as one CUDA graph. Zeros are the default pool.
struct PoolId {
  uint64_t first = 0;
  uint64_t second = 0;

  auto operator<=>(const PoolId&) const = default;
};

// How the driver was asked for a block. The numbers are part of the format.
enum class Memory : uint8_t {
  linear = 0,
  managed = 1,  // uncharged: it has no fixed home
  pooled = 2,   // stream-ordered
  registered = 3,
  imported = 4,  // uncharged: its exporter pays
  variable = 5,  // a module's static variable
  // These have no address, so a serial number stands in for one.
  array = 6,
  physical = 7,   // from cuMemCreate
  pool_idle = 8,  // what a pool has reserved beyond its allocations; allocated again whenever that changes
  graphs = 9,     // what a device has reserved for graphs' allocation nodes; likewise
};

constexpr bool has_address(Memory memory) { return memory < Memory::array; }

// What does not change while a block lives.
struct Allocation {
  uint64_t address = 0;
  uint64_t size = 0;       // what it takes up
  uint64_t requested = 0;  // what was asked for
  uint64_t stream = 0;
  PoolId pool;
  HeapId heap = HeapId::none;
  Memory memory = Memory::linear;
  bool backs_nested_heap = false;  // whose segments describe the same bytes
  bool uncharged = false;          // holds no memory of its own in the heap's place

  uint64_t end_address() const { return address + size; }
  bool is_managed() const { return uncharged && memory != Memory::imported; }
  // Whether these bytes are neither another heap's nor another owner's to count.
  bool counts_for_itself() const { return !backs_nested_heap && !uncharged; }

  static auto fields(auto& e) {
    return std::tie(e.address, e.size, e.requested, e.stream, e.pool.first, e.pool.second, e.heap, e.memory,
                    e.backs_nested_heap, e.uncharged);
  }
};

// Stands for an event of a later release, which is counted and otherwise passed over.
struct UnknownEvent {
  static auto fields(auto& /*e*/) { return std::tie(); }
};

// Replaces any block that the heap has at that address.
struct BlockAllocated {
  Allocation block;
  ContextId context = ContextId::none;

  static auto fields(auto& e) { return std::tuple_cat(Allocation::fields(e.block), std::tie(e.context)); }
};

// The block's user has let go of it, but the heap may have to wait for a stream before it reuses it.
struct FreeRequested {
  uint64_t address = 0;
  TextId cycle = TextId::none;  // the chain of references that had held it, where that is known
  HeapId heap = HeapId::none;
  bool by_cycle_collector = false;

  static auto fields(auto& e) { return std::tie(e.address, e.cycle, e.heap, e.by_cycle_collector); }
};

// It need not have been requested first.
struct BlockFreed {
  uint64_t address = 0;
  HeapId heap = HeapId::none;

  static auto fields(auto& e) { return std::tie(e.address, e.heap); }
};

struct SegmentAdded {
  uint64_t address = 0;
  uint64_t size = 0;
  uint64_t stream = 0;
  PoolId pool;
  HeapId heap = HeapId::none;
  bool expandable = false;  // it joins the expandable neighbours of its stream and pool, and can go in part
  bool for_small_blocks = false;

  uint64_t end_address() const { return address + size; }

  static auto fields(auto& e) {
    return std::tie(e.address, e.size, e.stream, e.pool.first, e.pool.second, e.heap, e.expandable,
                    e.for_small_blocks);
  }
};

struct SegmentRemoved {
  uint64_t address = 0;
  uint64_t size = 0;
  HeapId heap = HeapId::none;

  static auto fields(auto& e) { return std::tie(e.address, e.size, e.heap); }
};

// The heap was out of memory.
struct RequestFailed {
  uint64_t size = 0;
  std::optional<uint64_t> device_free;  // what the driver said was free
  uint64_t stream = 0;
  PoolId pool;
  HeapId heap = HeapId::none;
  Memory memory = Memory::linear;
  bool is_probe = false;  // the caller was trying what fits, and does without

  static auto fields(auto& e) {
    return std::tie(e.size, e.device_free, e.stream, e.pool.first, e.pool.second, e.heap, e.memory,
                    e.is_probe);
  }
};

// The job asked the allocator for a snapshot of its own.
struct SnapshotTaken {
  uint64_t active_bytes = 0;
  HeapId heap = HeapId::none;

  static auto fields(auto& e) { return std::tie(e.active_bytes, e.heap); }
};

// The driver's own figures.
struct DeviceSampled {
  std::optional<uint64_t> capacity;
  std::optional<uint64_t> used;     // by every process
  std::optional<uint64_t> process;  // by this one
  int16_t device = 0;

  static auto fields(auto& e) { return std::tie(e.capacity, e.used, e.process, e.device); }
};

// In markers, `keep_from` is the oldest event that a dump still to come needs.

struct StepBegan {
  int64_t number = 0;
  std::optional<uint64_t> keep_from;
  bool provisional = false;  // it is tear-down, unless StepConfirmed or another step follows

  static auto fields(auto& e) { return std::tie(e.number, e.keep_from, e.provisional); }
};

struct StepConfirmed {
  std::optional<uint64_t> keep_from;

  static auto fields(auto& e) { return std::tie(e.keep_from); }
};

// Regions nest on each thread.
struct RegionBegan {
  std::optional<uint64_t> keep_from;
  TextId name = TextId::none;

  static auto fields(auto& e) { return std::tie(e.keep_from, e.name); }
};

struct RegionEnded {
  std::optional<uint64_t> keep_from;

  static auto fields(auto& e) { return std::tie(e.keep_from); }
};

// How PyTorch's name for the range around an optimizer's step begins.
constexpr std::string_view kOptimizerRange = "Optimizer.step#";

// From NVTX or record_function. Ranges nest on each thread, unless a non-zero id pairs their ends.
struct RangeBegan {
  uint64_t id = 0;
  TextId name = TextId::none;

  static auto fields(auto& e) { return std::tie(e.id, e.name); }
};

struct RangeEnded {
  uint64_t id = 0;
  TextId name = TextId::none;  // repeated, since the beginning may have left the ring

  static auto fields(auto& e) { return std::tie(e.id, e.name); }
};

// The numbers are part of the format.
enum class DumpReason : uint8_t { window, periodic, weight, oom, fatal_oom, signal, region, call, exit };

struct DumpRequested {
  EventRange window;
  std::optional<uint64_t> keep_from;
  TextId folder = TextId::none;  // relative to the output folder
  DumpReason reason = DumpReason::window;

  static auto fields(auto& e) {
    return std::tie(e.window.begin, e.window.end, e.keep_from, e.folder, e.reason);
  }
};

// The allocator's controls move no memory themselves, but decide what later requests do.

// The job asked for it. It precedes the segments that go, if any do.
struct CacheEmptied {
  PoolId pool;  // the one pool to empty; zeros: the default pool and all that have no user
  HeapId heap = HeapId::none;

  static auto fields(auto& e) { return std::tie(e.pool.first, e.pool.second, e.heap); }
};

struct LimitSet {
  std::optional<uint64_t> bytes;  // that the heap's segments may take; nothing: no limit
  HeapId heap = HeapId::none;

  static auto fields(auto& e) { return std::tie(e.bytes, e.heap); }
};

// The allocator parsed a string, from the environment or from the job. Some settings of earlier strings stay
// in force, and a string that it rejects counts up to its fault.
struct SettingsChanged {
  TextId settings = TextId::none;  // in the allocator's own syntax
  HeapId heap = HeapId::none;

  static auto fields(auto& e) { return std::tie(e.settings, e.heap); }
};

struct PoolUse {
  uint32_t users = 0;          // a private pool keeps its segments while it has one
  bool lends = false;          // to the default pool's requests, when the device is full
  bool never_splits = false;   // its blocks
  bool own_allocator = false;  // the job's own, from which it takes its segments
  bool for_graphs = false;     // whose replays use its free blocks

  static auto fields(auto& e) {
    return std::tie(e.users, e.lends, e.never_splits, e.own_allocator, e.for_graphs);
  }
  bool operator==(const PoolUse&) const = default;
};

// Also when only a flag has changed.
struct PoolUsersChanged {
  PoolId pool;
  PoolUse use;
  HeapId heap = HeapId::none;

  static auto fields(auto& e) {
    return std::tuple_cat(std::tie(e.pool.first, e.pool.second), PoolUse::fields(e.use), std::tie(e.heap));
  }
};

// Some requests began or ceased to be directed to a private pool, for a graph capture or at the job's wish.
// With the default pool, only the count has changed.
struct CaptureChanged {
  PoolId pool;
  HeapId heap = HeapId::none;
  bool capturing = false;
  // How many the allocator now takes to be under way. While there is one, it releases no cache to retry.
  uint32_t captures = 0;

  static auto fields(auto& e) {
    return std::tie(e.pool.first, e.pool.second, e.heap, e.capturing, e.captures);
  }
};

// Between the two ends, this thread's allocations and frees are no requests: they put a private pool's blocks
// back where they once were.
struct PoolRestoring {
  HeapId heap = HeapId::none;
  bool restoring = false;

  static auto fields(auto& e) { return std::tie(e.heap, e.restoring); }
};

// What the job itself takes a block for. The numbers are part of the format. Where a block has been given
// several, the lowest above `unknown` counts: a parameter that autograd saves is still a parameter.
enum class BlockRole : uint8_t {
  unknown,
  parameter,
  buffer,
  gradient,
  optimizer_state,
  communication,
  weight_copy,  // by autocast
  input,        // of a model
  saved,        // for the backward pass
  temporary,    // of one run of a compiled program
};

constexpr bool overrides(BlockRole later, BlockRole earlier) {
  return later != BlockRole::unknown && (earlier == BlockRole::unknown || later <= earlier);
}

// Says what a live block is for. That holds for the block's whole life, also before this event.
struct BlockDescribed {
  uint64_t address = 0;
  ContextId variable = ContextId::none;  // the tensor that it is: a parameter's name, module and shape
  HeapId heap = HeapId::none;
  BlockRole role = BlockRole::unknown;

  static auto fields(auto& e) { return std::tie(e.address, e.variable, e.heap, e.role); }
};

// Says which reference keeps a live block now.
struct BlockHeld {
  uint64_t address = 0;
  std::optional<uint64_t> viewed_bytes;  // how much of it the holder's tensors cover
  TextId holder = TextId::none;
  HeapId heap = HeapId::none;

  static auto fields(auto& e) { return std::tie(e.address, e.viewed_bytes, e.holder, e.heap); }
};

// A call of a model from outside any module began. These are a second clock, beside the steps.
struct ModelCalled {
  ModuleId module = ModuleId::none;

  static auto fields(auto& e) { return std::tie(e.module); }
};

// The job took the physical memory from beneath some of a nested heap's addresses, or put it back. The heap's
// allocator knows nothing of that, and keeps its segments and blocks.
struct SleepChanged {
  uint64_t address = 0;
  uint64_t size = 0;
  HeapId heap = HeapId::none;
  bool asleep = false;

  static auto fields(auto& e) { return std::tie(e.address, e.size, e.heap, e.asleep); }
};

// A CUDA context was made or has ended.
struct GpuContextChanged {
  uint64_t handle = 0;         // 0 for the device's primary context
  HeapId heap = HeapId::none;  // the driver's, on that device
  bool exists = false;

  static auto fields(auto& e) { return std::tie(e.handle, e.heap, e.exists); }
};

using EventBody =
    std::variant<UnknownEvent, BlockAllocated, FreeRequested, BlockFreed, SegmentAdded, SegmentRemoved,
                 RequestFailed, SnapshotTaken, DeviceSampled, StepBegan, StepConfirmed, RegionBegan,
                 RegionEnded, RangeBegan, RangeEnded, DumpRequested, CacheEmptied, LimitSet, SettingsChanged,
                 PoolUsersChanged, CaptureChanged, BlockDescribed, BlockHeld, ModelCalled, PoolRestoring,
                 SleepChanged, GpuContextChanged>;
constexpr size_t kEventTypes = std::variant_size_v<EventBody>;

// Calls `visit` with a std::type_identity of that type of event. Unlike std::visit's, the call is inlined.
template <typename Visit>
[[gnu::always_inline]] inline void with_event_type(size_t type, Visit&& visit) {
  [&]<size_t... known>(std::index_sequence<known...>) __attribute__((always_inline)) {
    std::ignore = ((type == known &&
                    (visit(std::type_identity<std::variant_alternative_t<known, EventBody>>()), true)) ||
                   ...);
  }(std::make_index_sequence<kEventTypes>());
}

template <typename Body, typename Visit>
[[gnu::always_inline]] inline void for_each_field(Body& body, Visit&& visit) {
  std::apply([&](auto&... fields) { (visit(fields), ...); }, std::remove_const_t<Body>::fields(body));
}

struct Event {
  EventBody body;
  uint64_t time_us = 0;  // since the Unix epoch; never decreases
  uint32_t thread = 0;
  SiteId site = SiteId::none;

  // Null when it is of another type.
  template <typename Body>
  const Body* as() const {
    return std::get_if<Body>(&body);
  }
  template <typename... Body>
  bool is() const {
    return (std::holds_alternative<Body>(body) || ...);
  }
  bool is_marker() const {
    return is<StepBegan, StepConfirmed, RegionBegan, RegionEnded, RangeBegan, RangeEnded, DumpRequested>();
  }

  // Calls `visit` with the body.
  template <typename Visit>
  [[gnu::always_inline]] void visit(Visit&& visit) const {
    with_event_type(body.index(), [&]<typename Body>(std::type_identity<Body>) { visit(*as<Body>()); });
  }
};

}  // namespace gpumemtrace
