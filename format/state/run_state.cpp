#include "format/state/run_state.h"

#include <algorithm>
#include <utility>

namespace gpumemtrace {
namespace {

// Tells each part of the state what one event means for it.
class EventEffect {
 public:
  EventEffect(RunState& state, const Event& event, const Definitions& definitions)
      : state_(state), event_(event), definitions_(definitions) {}

  void operator()(const BlockAllocated& allocated) {
    const Allocation& made = allocated.block;
    const Heap& heap = use(made.heap);
    const SiteRef& site = definitions_[event_.site];
    const ContextRef& context = definitions_[allocated.context];
    state_.leak_sampler.before_allocation(state_.ledger, now());
    state_.allocations_end = state_.events + 1;
    BlockTable& blocks = ledger_of(made.heap).blocks;
    erase(heap, blocks, made.address);
    blocks.add(made, {state_.events, event_.time_us, state_.step, nullptr, event_.thread}, site, context);
    if (state_.last_oom && state_.last_oom->at.thread == event_.thread)
      state_.last_oom->thread_went_on = true;
    if (made.is_managed()) state_.managed_bytes += made.size;
    if (heap.is_nested()) {
      add(heap, Measure::allocated, made.size);
      add(heap, Measure::requested, made.requested);
    } else if (!made.uncharged) {
      add(heap, Measure::device, made.size);
    }
  }

  void operator()(const FreeRequested& request) {
    const Heap& heap = use(request.heap);
    BlockTable& blocks = ledger_of(request.heap).blocks;
    const auto place = blocks.find(request.address);
    if (place == BlockTable::kNowhere) return;
    const uint64_t size = blocks.allocation(place).size;
    if (request.by_cycle_collector)
      state_.cycle_tally.count(blocks.site(place), size, definitions_[request.cycle]);
    if (!blocks.is_pending(place) && heap.is_nested()) subtract(heap, Measure::allocated, size);
    blocks.set_pending(place);
  }

  void operator()(const BlockFreed& freed) {
    const Heap& heap = use(freed.heap);
    erase(heap, ledger_of(freed.heap).blocks, freed.address);
  }

  void operator()(const SegmentAdded& added) {
    change_segments(added.heap, [&](auto& segments) { segments.add({added, stamp()}); });
  }
  void operator()(const SegmentRemoved& removed) {
    change_segments(removed.heap, [&](auto& segments) {
      segments.remove(removed.address, removed.address + removed.size);
    });
  }

  void operator()(const RequestFailed& failed) {
    use(failed.heap);
    ++state_.oom_count;
    state_.last_oom = {failed, stamp(), /*thread_went_on=*/false, state_.extra_call()};
    state_.last_oom->device_free = state_.free_bytes_at(failed);
  }

  void operator()(const SnapshotTaken& taken) { use(taken.heap); }

  void operator()(const DeviceSampled& sample) {
    if (sample.device < 0 || sample.device >= kMaxDevices) return;
    use_device(sample.device);
    DeviceUsage& usage = state_.devices[sample.device];
    usage.sample = {sample.capacity, sample.used, sample.process, usage.current[Measure::device]};
  }

  void operator()(const StepBegan& step) {
    state_.spans.end_step(state_.events, event_.time_us);
    state_.step = step.number;
    state_.spans.begin({.begin = stamp(), .provisional = step.provisional}, state_.devices);
    ++state_.steps_begun;
    state_.calls_in_step_before = std::exchange(state_.calls_in_step, 0);
    state_.leak_sampler.step_began(state_.ledger, now());
  }
  void operator()(const StepConfirmed&) { state_.spans.confirm_step(); }

  void operator()(const RegionBegan& region) {
    state_.spans.begin({.begin = stamp(), .region = definitions_[region.name]}, state_.devices);
  }
  void operator()(const RegionEnded&) {
    state_.spans.end_region(event_.thread, state_.events + 1, event_.time_us);
  }

  void operator()(const DumpRequested& dump) {
    if (state_.dumps.size() >= RunSummary::kMaxDumps) state_.dumps.pop_front();
    state_.dumps.push_back({definitions_[dump.folder], dump.reason, dump.window, state_.events});
  }

  void operator()(const LimitSet& limit) { controls_of(limit.heap).limit = limit.bytes; }
  void operator()(const SettingsChanged& change) {
    add_settings(controls_of(change.heap).settings, definitions_[change.settings]);
  }
  void operator()(const PoolUsersChanged& change) { controls_of(change.heap).apply(change); }
  void operator()(const CaptureChanged& change) { controls_of(change.heap).apply(change); }

  void operator()(const BlockDescribed& description) {
    const ContextRef& variable = definitions_[description.variable];
    BlockTable& blocks = blocks_of(description.heap);
    const auto place = blocks.find(description.address);
    if (place != BlockTable::kNowhere && overrides(description.role, blocks.notes(place).role))
      blocks.describe(place, description.role, variable);
  }
  void operator()(const BlockHeld& held) {
    const std::string& path = definitions_[held.holder];
    BlockTable& blocks = blocks_of(held.heap);
    if (const auto place = blocks.find(held.address); place != BlockTable::kNowhere)
      blocks.hold(place, state_.ledger.share_holder(path, held.viewed_bytes));
  }

  void operator()(const ModelCalled&) {
    ++state_.model_calls;
    if (++state_.calls_in_step <= state_.calls_in_step_before) return;
    state_.leak_sampler.extra_call_began(state_.ledger,
                                         {state_.events, state_.time_us, state_.step, state_.calls_in_step});
  }

  void operator()(const SleepChanged& change) {
    use(change.heap);
    auto& segments = ledger_of(change.heap).segments;
    const uint64_t end = change.address + change.size;
    for (uint64_t next = change.address;
         const Segment* found = first_overlap(segments.by_address(), next, end);) {
      Segment segment = *found;
      const uint64_t bytes = std::min(end, segment.end_address()) - std::max(next, segment.address);
      segment.unbacked = change.asleep ? std::min(segment.size, segment.unbacked + bytes)
                                       : segment.unbacked - std::min(segment.unbacked, bytes);
      if (change.asleep) state_.sleeps_end = state_.events + 1;
      next = segment.end_address();
      segments.add(std::move(segment));
    }
  }

  void operator()(const GpuContextChanged& change) {
    use(change.heap);
    auto& contexts = state_.gpu_contexts;
    std::erase_if(contexts,
                  [&](const GpuContext& c) { return c.heap == change.heap && c.handle == change.handle; });
    if (change.exists && contexts.size() < RunSummary::kMaxGpuContexts) contexts.push_back({change, stamp()});
  }

  // These leave nothing behind.
  void operator()(const CacheEmptied&) {}
  void operator()(const PoolRestoring&) {}
  void operator()(const RangeBegan&) {}
  void operator()(const RangeEnded&) {}
  void operator()(const UnknownEvent&) {}

 private:
  Stamp stamp() const { return state_.stamp_of_next(event_, definitions_); }
  History::Sample now() const { return {state_.events, state_.time_us, state_.step, state_.steps_begun}; }
  HeapLedger& ledger_of(HeapId heap) { return state_.ledger.to_change(heap); }

  BlockTable& blocks_of(HeapId heap) {
    use(heap);
    return ledger_of(heap).blocks;
  }

  AllocatorControls& controls_of(HeapId heap) {
    use(heap);
    return ledger_of(heap).controls;
  }

  [[gnu::always_inline]] const Heap& use(HeapId id) {
    const Heap& heap = state_.heap(id);
    use_device(heap.device);
    return heap;
  }

  void use_device(int device) {
    if (std::cmp_greater_equal(device, state_.devices.size())) state_.devices.resize(device + 1);
  }

  DeviceUsage& usage_of(const Heap& heap) {
    return heap.device == kHost ? state_.host : state_.devices[heap.device];
  }

  [[gnu::always_inline]] void add(const Heap& heap, Measure measure, uint64_t bytes) {
    DeviceUsage& usage = usage_of(heap);
    const uint64_t total = usage.current[measure] += bytes;
    if (total > usage.peak[measure].bytes)
      usage.peak[measure] = {total, state_.events, state_.time_us, state_.step, state_.extra_call()};
    if (heap.device != kHost) state_.spans.raise_peaks(state_.devices.size(), heap.device, measure, total);
  }

  void subtract(const Heap& heap, Measure measure, uint64_t bytes) {
    usage_of(heap).current[measure] -= bytes;
  }

  [[gnu::always_inline]] void erase(const Heap& heap, BlockTable& blocks, uint64_t address) {
    const auto place = blocks.find(address);
    if (place == BlockTable::kNowhere) return;
    const Allocation block = blocks.allocation(place);
    if (block.is_managed()) state_.managed_bytes -= block.size;
    if (heap.is_nested()) {
      if (!blocks.is_pending(place)) subtract(heap, Measure::allocated, block.size);
      subtract(heap, Measure::requested, block.requested);
    } else if (!block.uncharged) {
      subtract(heap, Measure::device, block.size);
    }
    blocks.erase(place);
  }

  template <typename Change>
  void change_segments(HeapId id, Change change) {
    const Heap& heap = use(id);
    auto& segments = ledger_of(id).segments;
    const uint64_t before = segments.bytes();
    change(segments);
    subtract(heap, Measure::reserved, before);
    add(heap, Measure::reserved, segments.bytes());
  }

  RunState& state_;
  const Event& event_;
  const Definitions& definitions_;
};

}  // namespace

void RunState::apply(const Event& event, const Definitions& definitions) {
  time_us = event.time_us;
  event.visit(EventEffect(*this, event, definitions));
  ++events;
}

}  // namespace gpumemtrace
