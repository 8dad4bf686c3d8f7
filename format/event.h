// The fixed-size record of one thing that happened. docs/format.md gives each field's meaning per kind.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

namespace gpumemtrace {

static_assert(std::endian::native == std::endian::little, "traces are little-endian");

// The numbers are part of the format.
enum class Kind : uint8_t {
  // PyTorch's caching allocator, numbered as its TraceEntry::Action is.
  alloc = 0,
  free_requested = 1,
  free_completed = 2,
  segment_alloc = 3,
  segment_free = 4,
  segment_map = 5,
  segment_unmap = 6,
  snapshot = 7,
  oom = 8,

  // What the process took from CUDA.
  cuda_alloc = 32,
  cuda_free = 33,
  cuda_oom = 34,
  // The driver's own figures. size: this process; address: every process; rounded: the device's capacity.
  device_sample = 35,

  // Markers. Their names are their sites' labels.
  step = 64,
  step_confirmed = 65,
  region_begin = 66,
  region_end = 67,
  range_begin = 68,
  range_end = 69,
  dump = 70,
};

constexpr bool is_torch(Kind kind) { return kind < Kind::cuda_alloc; }
constexpr bool is_marker(Kind kind) { return kind >= Kind::step; }

// How the memory of a cuda_* event was obtained. Page-locked host memory of any kind is on kNoDevice.
enum class Memory : uint8_t {
  linear = 0,
  managed = 1,  // uncharged: it has no fixed home
  pooled = 2,   // stream-ordered
  registered = 3,
  imported = 4,  // uncharged: its exporter pays
  variable = 5,  // a module's static variable
  // These have no address, so that field holds a number that tells them apart.
  array = 6,
  physical = 7,   // from cuMemCreate
  pool_idle = 8,  // what a pool has reserved beyond its allocations; allocated again whenever that changes
  graphs = 9,     // what a device has reserved for graphs' allocation nodes; likewise
};

constexpr bool has_address(Memory memory) { return memory < Memory::array; }

namespace flag {
// A CUDA allocation made by the caching allocator: its segment events describe the same bytes.
constexpr uint32_t kBacksTorch = 1U << 0;
// A step that is tear-down unless step_confirmed or another step follows.
constexpr uint32_t kProvisional = 1U << 1;
// A free that Python's cycle collector caused.
constexpr uint32_t kByCycleCollector = 1U << 16;
// Set by the live state, never by the recorder.
constexpr uint32_t kPendingFree = 1U << 2;
constexpr uint32_t kSmallPool = 1U << 3;
// A CUDA allocation that holds no device memory of its own, such as an import.
constexpr uint32_t kUncharged = 1U << 4;
// A device sample in which this process could not be identified.
constexpr uint32_t kUnmatched = 1U << 5;
}  // namespace flag

constexpr int16_t kNoDevice = -1;
constexpr int kMaxDevices = 128;

struct Event {
  uint64_t time_us = 0;
  uint64_t address = 0;
  uint64_t size = 0;     // as requested
  uint64_t rounded = 0;  // the size of a PyTorch block
  uint64_t stream = 0;
  uint64_t pool_first = 0;
  uint64_t pool_second = 0;
  uint32_t site = 0;  // 0: none
  uint32_t thread = 0;
  uint32_t flags = 0;
  int16_t device = kNoDevice;
  Kind kind = Kind::alloc;
  Memory memory = Memory::linear;

  bool has(uint32_t bit) const { return (flags & bit) != 0; }
  bool operator==(const Event&) const = default;
};
static_assert(sizeof(Event) == 72, "the staging ring stores this layout, without padding");

constexpr size_t kEventFields = 13;

// Calls `visit` with a pointer to each member, in the order of the format's columns.
template <typename Visit>
[[gnu::always_inline]] constexpr void for_each_event_field(Visit&& visit) {
  visit(&Event::time_us);
  visit(&Event::address);
  visit(&Event::size);
  visit(&Event::rounded);
  visit(&Event::stream);
  visit(&Event::pool_first);
  visit(&Event::pool_second);
  visit(&Event::site);
  visit(&Event::thread);
  visit(&Event::flags);
  visit(&Event::device);
  visit(&Event::kind);
  visit(&Event::memory);
}

}  // namespace gpumemtrace
