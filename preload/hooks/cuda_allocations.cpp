#include "preload/hooks/cuda_allocations.h"

#include <map>

#include "preload/hooks/torch_allocator.h"
#include "preload/record/lifecycle.h"
#include "preload/record/thread_state.h"
#include "preload/triggers/triggers.h"

namespace gpumemtrace::cuda {
namespace {

struct LiveAllocation {
  Event event;
  uint64_t serial = 0;
};

// Events are recorded under this lock, so that their order is that of the table.
struct Table {
  std::mutex mutex;
  std::map<std::pair<Memory, uint64_t>, LiveAllocation> live;
  uint64_t latest_serial = 0;
};

Table& table() {
  static Table& table = *new Table;
  return table;
}

void record(Recorder& recorder, Event event, Kind kind, const Origin& origin) {
  event.kind = kind;
  recorder.record(event, origin);
  if (event.has(flag::kBacksTorch)) torch::stand_in_for_segment_event(recorder, event, origin);
}

}  // namespace

void allocated(Event event) {
  Recorder* recorder = start_recorder();
  if (!recorder) return;
  if (event.memory == Memory::linear) check_rank();
  if (torch::allocator_is_calling()) event.flags |= flag::kBacksTorch;
  triggers::before_allocation();
  const Origin origin = allocation_origin();

  const std::lock_guard lock(table().mutex);
  const auto [slot, is_new] = table().live.try_emplace({event.memory, event.address});
  if (!is_new) record(*recorder, slot->second.event, Kind::cuda_free, Origin());
  slot->second = {event, ++table().latest_serial};
  record(*recorder, event, Kind::cuda_alloc, origin);
}

void allocation_failed(Event event, uint64_t free_bytes) {
  Recorder* recorder = start_recorder();
  // The caching allocator frees its cache and tries again, and reports for itself if that fails too.
  if (!recorder || torch::allocator_is_calling()) return;
  event.kind = Kind::cuda_oom;
  event.address = free_bytes;
  triggers::before_allocation();
  triggers::out_of_memory(recorder->record(event, allocation_origin()));
}

FreeTicket before_free(Memory memory, uint64_t address) {
  if (!running_recorder()) return {};
  const std::lock_guard lock(table().mutex);
  const auto found = table().live.find({memory, address});
  return {memory, address, found == table().live.end() ? 0 : found->second.serial};
}

void freed(const FreeTicket& ticket) {
  if (ticket.serial == 0) return;
  const Origin origin = free_origin();
  const std::lock_guard lock(table().mutex);
  const auto found = table().live.find({ticket.memory, ticket.address});
  if (found == table().live.end() || found->second.serial != ticket.serial) return;
  record(*running_recorder(), found->second.event, Kind::cuda_free, origin);
  table().live.erase(found);
}

}  // namespace gpumemtrace::cuda
