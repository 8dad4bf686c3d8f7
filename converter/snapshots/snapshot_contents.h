// What a snapshot says, in the terms of torch.cuda.memory._snapshot().
#pragma once

#include <map>

#include "converter/snapshots/event_spool.h"
#include "converter/snapshots/stack_table.h"
#include "format/state/run_summary.h"

namespace gpumemtrace {

// One that is in use, or waits for its free to complete.
struct SnapshotBlock {
  uint64_t end_address() const { return address + size; }

  uint64_t address = 0;
  uint64_t size = 0;  // 0 while it is unknown
  uint64_t requested = 0;
  uint32_t stack = 0, forward_stack = 0;
  bool free_pending = false;
};

struct SnapshotSegment : SegmentAdded {
  uint32_t stack = 0;

  bool joins(const SnapshotSegment& other) const {
    return expandable && other.expandable && stream == other.stream && pool == other.pool &&
           for_small_blocks == other.for_small_blocks;
  }
};

struct DeviceMemory {
  SegmentMap<SnapshotSegment> segments;
  std::map<uint64_t, SnapshotBlock> blocks;  // by address
};

struct SnapshotDevice {
  EventSpool events;
  DeviceMemory at_end;
};

// An edge of a record_function range.
struct SnapshotAnnotation {
  uint64_t time_us = 0;
  uint32_t name = 0;
  bool is_start = false;
};

struct SnapshotContents {
  // Throws SnapshotError.
  static SnapshotContents read(const File& file);

  TextTable texts;
  StackTable stacks;
  std::map<int, SnapshotDevice> devices;
  std::vector<SnapshotAnnotation> annotations;
  std::optional<std::string> settings;  // as in PYTORCH_ALLOC_CONF
  bool has_event_in_model = false;
  bool shows_model_calls = false;  // or else its stacks cannot tell one call from many
  bool is_ours = false;
  Facts facts;  // of our own pickles
  std::vector<std::string> notices;
};

}  // namespace gpumemtrace
