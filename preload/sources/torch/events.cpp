#include "preload/sources/torch/events.h"

#include <algorithm>

#include "preload/core/recording.h"
#include "preload/dumps/triggers.h"
#include "preload/platform/export.h"
#include "preload/platform/next_function.h"
#include "preload/platform/shield.h"
#include "preload/sources/python/cycles.h"
#include "preload/sources/python/model_modules.h"
#include "preload/sources/torch/abi.h"
#include "preload/sources/torch/allocations.h"
#include "preload/sources/torch/allocator.h"
#include "preload/sources/torch/block_roles.h"
#include "preload/sources/torch/controls.h"
#include "preload/sources/torch/ipc.h"
#include "preload/sources/torch/library.h"
#include "preload/sources/torch/model_calls.h"
#include "preload/sources/torch/model_inputs.h"
#include "preload/sources/torch/variable_search.h"
#include "preload/stacks/capture.h"

#define REPORT_USAGE "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
#define REPORT_OOM "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE"

namespace gpumemtrace::torch {

GPUMEMTRACE_EXPORT void report_usage(void* block, int64_t size, size_t allocated, size_t reserved,
                                     C10Device device) asm(REPORT_USAGE);
GPUMEMTRACE_EXPORT void report_oom(int64_t size, size_t allocated, size_t reserved,
                                   C10Device device) asm(REPORT_OOM);

namespace {

constinit NextFunction<decltype(report_usage)> next_report_usage(REPORT_USAGE);
constinit NextFunction<decltype(report_oom)> next_report_oom(REPORT_OOM);

constexpr uint64_t kSmallestRounding = 512;

// Until a report has agreed with an entry, the entry's layout is a guess and nothing is recorded from it.
std::atomic<bool> layout_confirmed{false};

bool gets_reported(const AllocatorEntry& added) {
  return added.action == TraceAction::alloc || added.action == TraceAction::free_requested ||
         added.action == TraceAction::oom;
}

struct ThreadEntries {
  std::vector<AllocatorEntry> waiting;  // for their report
};

[[gnu::cold]] bool is_caught_by_torch() {
  NativeStack& stack = thread_stacks().native;
  stack.capture();
  return part<WorkspaceSearches>().includes(stack.return_addresses());
}

// The events of one operation share one capture of the stack and one turn at the recorder's lock.
void record_together(Recorder& recorder, std::span<const AllocatorEntry> entries) {
  const TraceAction last = entries.back().action;
  const bool frees = last == TraceAction::free_requested || last == TraceAction::free_completed ||
                     last == TraceAction::segment_free || last == TraceAction::segment_unmap;
  if (last == TraceAction::segment_map) check_rank();
  if (const AllocatorEntry& first = entries.front();
      first.action >= TraceAction::segment_alloc && first.action != TraceAction::snapshot) {
    part<ControlLog>().device_in_use(recorder, first.device);
  }
  std::vector<Event> events(entries.size());
  for (size_t i = 0; i < events.size(); ++i) entries[i].make_event(recorder, events[i].body);
  auto* failed = std::get_if<RequestFailed>(&events.back().body);
  if (failed) failed->is_probe = is_caught_by_torch();

  const Origin origin = frees ? free_origin() : allocation_origin();
  frees ? part<dumps::AutoSteps>().before_free() : part<dumps::DumpTriggers>().before_allocation();
  if (!frees && settings().python_stacks) {
    look_for_model_call(recorder,
                        per_thread<dumps::ThreadActivity>().known.of(thread_stacks().python).outer_call);
  }
  EventNames names;
  if (auto* request = std::get_if<FreeRequested>(&events.front().body)) {
    part<ExportedBlocks>().freeing(request->address);
    const auto chain = python::count_if_collecting(request->address, entries.front().rounded);
    request->by_cycle_collector = chain.has_value();
    names.text = chain.value_or(std::string_view());
    part<BlockRoles>().let_go(request->address);
  }
  if (failed) part<VariableSearch>().search_now();
  const uint64_t index = recorder.record(events, origin, names);
  if (failed)
    failed->is_probe ? part<dumps::DumpTriggers>().out_of_memory_in_search(index)
                     : part<dumps::DumpTriggers>().out_of_memory(index);
}

void record_all(Recorder& recorder, std::vector<AllocatorEntry>& entries) {
  const bool allocates = entries.back().action == TraceAction::alloc;
  const auto others = std::span(entries).first(entries.size() - allocates);
  if (!others.empty()) record_together(recorder, others);
  if (allocates) record_allocation(recorder, entries.back());
  entries.clear();
}

bool describes_block(const AllocatorEntry& entry, uint64_t address, uint64_t rounded) {
  return entry.address == address && entry.size != 0 && entry.size <= rounded;
}

// Completes the waiting entries from the report. False when they do not describe what it does.
bool confirm(std::vector<AllocatorEntry>& entries, const AllocatorEntry& report) {
  const auto entry = std::find_if(entries.begin(), entries.end(), gets_reported);
  if (entry == entries.end() || entry->action != report.action || entry->device != report.device)
    return false;
  if (report.action == TraceAction::oom) return entry->size >= report.size;
  if (!describes_block(*entry, report.address, report.rounded)) return false;
  entry->rounded = report.rounded;
  return true;
}

[[gnu::noinline]] void go_by_report(Recorder& recorder, std::vector<AllocatorEntry>& entries,
                                    AllocatorEntry report) {
  part<CachingAllocator>().give_up_tracking(
      recorder, is_tracking() || !entries.empty()
                    ? "this PyTorch's allocator events are not as expected"
                    : "this PyTorch's libc10_cuda is stripped or of an unknown version");
  entries = {report};
  report.action = TraceAction::free_completed;
  if (entries.back().action == TraceAction::free_requested) entries.push_back(report);
}

[[gnu::noinline]] void reported(const AllocatorEntry& report) {
  Recorder* recorder = start_recorder();
  if (!recorder) return;
  std::vector<AllocatorEntry>& entries = per_thread<ThreadEntries>().waiting;
  if (confirm(entries, report)) {
    if (!layout_confirmed.load(std::memory_order_relaxed)) layout_confirmed = true;
  } else {
    go_by_report(*recorder, entries, report);
  }
  record_all(*recorder, entries);
}

// Nearly every report is of a lone allocation, or of a free that was complete at once. False for any other.
[[gnu::always_inline]] inline bool record_if_routine(Recorder& recorder, std::vector<AllocatorEntry>& entries,
                                                     uint64_t address, int64_t size, int16_t device) {
  const bool allocates = size > 0;
  if (entries.size() != (allocates ? 1 : 2)) return false;
  AllocatorEntry& entry = entries.front();
  entry.rounded = std::abs(size);
  if (entry.action != (allocates ? TraceAction::alloc : TraceAction::free_requested) ||
      !describes_block(entry, address, entry.rounded) || entry.device != device) {
    return false;
  }
  if (allocates) {
    record_allocation(recorder, entry);
  } else if (entries.back().action != TraceAction::free_completed || entries.back().address != address ||
             !record_plain_free(recorder, entry)) {
    return false;
  }
  entries.clear();
  return true;
}

[[gnu::noinline]] void add_entry(const AllocatorEntry& added) {
  Recorder& recorder = *running_recorder();
  std::vector<AllocatorEntry>& waiting = per_thread<ThreadEntries>().waiting;
  if (gets_reported(added) && std::any_of(waiting.begin(), waiting.end(), gets_reported)) {
    recorder.notice(
        "torch_report",
        "this PyTorch does not report block sizes, so they are rounded up to 512 bytes and may be too low");
    for (AllocatorEntry& unreported : waiting) {
      if (gets_reported(unreported))
        unreported.rounded = (unreported.size + kSmallestRounding - 1) & ~(kSmallestRounding - 1);
    }
    record_all(recorder, waiting);
  }
  waiting.push_back(added);
  if (waiting.size() == 1 && !gets_reported(added) && layout_confirmed) record_all(recorder, waiting);
}

// Nearly every entry only waits for its report. That takes nothing which would need the shield.
bool add_in_place(const AllocatorEntry& added) {
  ThreadEntries* thread = existing_per_thread<ThreadEntries>;
  if (!thread || inside_recorder) return false;
  std::vector<AllocatorEntry>& waiting = thread->waiting;
  const bool only_waits = gets_reported(added) == waiting.empty();
  if (!only_waits || waiting.size() == waiting.capacity()) return false;
  waiting.push_back(added);
  return true;
}

}  // namespace

[[gnu::hot]] void track(const TraceEntry& entry, bool has_pool) noexcept {
  if (entry.action > TraceAction::oom) return;
  const AllocatorEntry added{.action = entry.action,
                             .device = entry.device,
                             .knows_free = entry.action == TraceAction::oom,
                             .address = entry.address,
                             .size = entry.size,
                             .stream = entry.stream,
                             .pool = has_pool ? PoolId{entry.pool[0], entry.pool[1]} : PoolId()};
  if (!add_in_place(added)) shielded([&] { add_entry(added); });
}

void resolve_profiler_functions() {
  next_report_usage.get();
  next_report_oom.get();
  resolve_input_functions();
}

[[gnu::hot]] void report_usage(void* block, int64_t size, size_t allocated, size_t reserved,
                               C10Device device) {
  if (device.type == C10Device::kCuda) {
    const auto address = reinterpret_cast<uintptr_t>(block);
    bool is_recorded = false;
    ThreadEntries* thread = existing_per_thread<ThreadEntries>;
    if (thread && layout_confirmed.load(std::memory_order_relaxed)) [[likely]] {
      shielded_routine([&] {
        is_recorded = record_if_routine(*running_recorder(), thread->waiting, address, size, device.index);
      });
    }
    if (!is_recorded) [[unlikely]] {
      const auto bytes = static_cast<uint64_t>(std::abs(size));
      shielded([&] {
        reported({.action = size > 0 ? TraceAction::alloc : TraceAction::free_requested,
                  .device = device.index,
                  .address = address,
                  .size = bytes,
                  .rounded = bytes});
      });
    }
  }
  if (const auto next = next_report_usage.get()) next(block, size, allocated, reserved, device);
}

void report_oom(int64_t size, size_t allocated, size_t reserved, C10Device device) {
  if (device.type == C10Device::kCuda) {
    shielded([&] {
      python::await_module_paths();
      reported({.action = TraceAction::oom, .device = device.index, .size = static_cast<uint64_t>(size)});
    });
  }
  if (const auto next = next_report_oom.get()) next(size, allocated, reserved, device);
}

}  // namespace gpumemtrace::torch
