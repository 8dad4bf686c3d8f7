#include "converter/allocator/script_writer.h"

#include <algorithm>
#include <utility>

namespace gpumemtrace {
namespace {

// Before it, the allocator did not tell a block's pool.
constexpr int kFirstReleaseWithPools = 208;

}  // namespace

void ScriptWriter::event(const Event& event, const Definitions& definitions, const RunState& state) {
  if (!now_.has_started || state.events >= events_.end || heap_ == HeapId::none) return;
  now_.script.events.end = state.events + 1;
  HeapId heap = HeapId::none;
  event.visit([&](const auto& body) {
    if constexpr (requires { body.heap; }) heap = body.heap;
    if constexpr (requires { body.block; }) heap = body.block.heap;
  });
  if (heap == heap_) {
    follow_heap(event, definitions, state);
  } else if (const auto* step = event.as<StepBegan>()) {
    now_.script.steps.push_back({state.events, step->number});
  } else if (const auto* call = event.as<ModelCalled>()) {
    now_.script.model_calls.push_back({state.events, call->module});
  } else {
    follow_outside(event, state);
  }
}

void ScriptWriter::applied(const Event& /*event*/, const RunState& state) {
  if (!now_.has_started) begin(state);
}

void ScriptWriter::finish() { explain_release(std::nullopt); }

void ScriptWriter::follow_heap(const Event& event, const Definitions& definitions, const RunState& state) {
  if (const auto* made = event.as<BlockAllocated>()) {
    allocated(made->block, state);
  } else if (const auto* request = event.as<FreeRequested>()) {
    explain_release(std::nullopt);
    let_go(request->address, state.events, /*is_complete=*/false);
  } else if (const auto* freed = event.as<BlockFreed>()) {
    let_go(freed->address, state.events, /*is_complete=*/true);
  } else if (const auto* added = event.as<SegmentAdded>()) {
    segment_added(*added, state);
  } else if (const auto* removed = event.as<SegmentRemoved>()) {
    if (!now_.is_emptying && !now_.reserved_before_release) now_.reserved_before_release = reserved(state);
    const Segment* segment = state.ledger[heap_].segments.at(removed->address);
    if (!now_.script.knows_controls && segment && segment->pool != PoolId())
      set_pool_use(pool_number(segment->pool), {});
  } else if (const auto* failure = event.as<RequestFailed>()) {
    failed(*failure, event, definitions, state);
  } else if (const auto* emptied = event.as<CacheEmptied>()) {
    now_.is_emptying = true;
    write(Action::empty_cache, pool_number(emptied->pool));
  } else if (const auto* limit = event.as<LimitSet>()) {
    limit_set(limit->bytes);
  } else if (const auto* change = event.as<SettingsChanged>()) {
    settings_changed(definitions[change->settings]);
  } else if (const auto* users = event.as<PoolUsersChanged>()) {
    set_pool_use(pool_number(users->pool), users->use);
  } else if (const auto* capture = event.as<CaptureChanged>()) {
    write(Action::captures, capture->captures);
  } else if (const auto* restore = event.as<PoolRestoring>()) {
    now_.restore_began = restore->restoring ? std::optional(state.events) : std::nullopt;
  }
}

void ScriptWriter::allocated(const Allocation& block, const RunState& state) {
  explain_release(std::nullopt);
  now_.has_allocated = true;
  let_go(block.address, state.events, /*is_complete=*/true);
  if (reserved(state) != now_.reserved_told) write(Action::reserved, now_.reserved_told = reserved(state));
  const uint32_t number = add_block({block.requested, state.events, kNever, block.address, block.size, 0,
                                     lane_of_request(block.pool, block.stream, state)});
  now_.live[block.address] = number;
  write(now_.restore_began ? Action::place : Action::allocate, number);
}

void ScriptWriter::failed(const RequestFailed& request, const Event& event, const Definitions& definitions,
                          const RunState& state) {
  Script& script = now_.script;
  if (const auto free = state.stated_free_bytes(request)) {
    if (!script.capacity) script.capacity = *free + reserved(state) + outside();
    leave_room(*free + reserved(state));
  }
  explain_release(request.size);
  now_.has_allocated = true;
  script.kinds.push_back({definitions[event.site]});
  const uint32_t number = add_block({request.size, state.events, state.events, 0, 0,
                                     static_cast<uint32_t>(script.kinds.size() - 1),
                                     lane_of_request(request.pool, request.stream, state)});
  write(is_fatal(state) ? Action::fail_fatally : Action::fail, number);
}

void ScriptWriter::let_go(uint64_t address, uint64_t index, bool is_complete) {
  const auto found = now_.live.find(address);
  if (found == now_.live.end()) return;
  const uint32_t number = found->second;
  ScriptedBlock& block = now_.script.blocks[number];
  ScriptLine& last = now_.script.lines.back();
  if (block.let_go == kNever) {
    block.let_go = index;
    // A restore fills each segment, and then frees what had been free.
    if (now_.restore_began && block.born > *now_.restore_began) block.requested = 0;
    write(is_complete ? Action::free : Action::let_go, number);
  } else if (is_complete && last.action == Action::let_go && last.value == number) {
    last.action = Action::free;
  } else if (is_complete) {
    write(Action::complete_free, number);
  }
  if (is_complete) now_.live.erase(found);
}

void ScriptWriter::segment_added(const SegmentAdded& segment, const RunState& state) {
  explain_release(segment.size);
  follow_addresses(segment);
  if (room() < reserved(state) + segment.size) leave_room(reserved(state) + segment.size);
  write(Action::segment_address, segment.address);
}

// Segments that go without a call of empty_cache() make room for a request, of `wanted` bytes. That shows how
// little the device had, which samples only estimate. A trace without controls may have missed the call.
void ScriptWriter::explain_release(std::optional<uint64_t> wanted) {
  now_.is_emptying = false;
  const std::optional<uint64_t> before = std::exchange(now_.reserved_before_release, std::nullopt);
  if (!before) return;
  Script& script = now_.script;
  const uint64_t total = *before + wanted.value_or(0);
  const bool may_be_partial = now_.settings.max_split_size != kUnlimited ||
                              (now_.limit && now_.settings.garbage_collection_threshold > 0);
  if (!wanted || (!script.knows_controls && total <= room())) return write(Action::empty_cache, 0);
  for (auto line = script.lines.rbegin(); !may_be_partial && line != script.lines.rend(); ++line) {
    if (line->action == Action::complete_free) line->action = Action::complete_in_retry;
    if (line->action != Action::complete_in_retry && line->action != Action::outside) break;
  }
  if (total <= room() && !now_.limit) leave_room(total - 1);
}

void ScriptWriter::follow_outside(const Event& event, const RunState& state) {
  const auto forget = [&](HeapId heap, uint64_t address) {
    const std::optional<Block> old = state.ledger[heap].block_at(address);
    if (!old || !is_outside(*old, state)) return;
    now_.driver_bytes -= old->size;
    write(Action::outside, outside());
  };
  if (const auto* made = event.as<BlockAllocated>()) {
    forget(made->block.heap, made->block.address);
    if (!is_outside(made->block, state)) return;
    now_.driver_bytes += made->block.size;
    if (room() < reserved(state)) leave_room(reserved(state));
    write(Action::outside_request, outside());
  } else if (const auto* freed = event.as<BlockFreed>()) {
    forget(freed->heap, freed->address);
  } else if (const auto* added = event.as<SegmentAdded>(); added && is_neighbour(added->heap, state)) {
    now_.driver_bytes += added->size;
    if (room() < reserved(state)) leave_room(reserved(state));
    write(Action::outside_request, outside());
  } else if (const auto* removed = event.as<SegmentRemoved>();
             removed && is_neighbour(removed->heap, state)) {
    now_.driver_bytes -= std::min(now_.driver_bytes, removed->size);
    write(Action::outside, outside());
  } else if (const auto* sample = event.as<DeviceSampled>(); sample && sample->device == device_) {
    if (!sample->used && !sample->process) return;
    const uint64_t traced =
        std::cmp_less(device_, state.devices.size()) ? state.devices[device_].current[Measure::device] : 0;
    now_.untraced_bytes =
        untraced_in({sample->capacity, sample->used, sample->process, traced}, reserved(state));
    write(Action::outside, outside());
  } else if (const auto* failure = event.as<RequestFailed>()) {
    if (!is_fatal(state) || state.heap(failure->heap).device != device_) return;
    // The driver refused it, whatever the figures say.
    const uint64_t free = state.free_bytes_at(*failure).value_or(0);
    leave_room(reserved(state) + std::min(free, failure->size - 1));
    write(Action::outside_failure, outside() + std::min(failure->size, kLargestValue));
  }
}

// Contexts, kernels and other processes. The driver's capacity includes what it keeps from every process.
uint64_t ScriptWriter::untraced_in(const DeviceSample& sample, uint64_t reserved) const {
  const uint64_t capacity = now_.script.capacity.value_or(0);
  const uint64_t hidden = sample.used && sample.capacity > capacity ? *sample.capacity - capacity : 0;
  const uint64_t used = sample.used.value_or(sample.process.value_or(0));
  return used - std::min(used, hidden + std::max(sample.traced, reserved + now_.driver_bytes));
}

// What the allocator's segments may take of the recorded device.
uint64_t ScriptWriter::room() const {
  const uint64_t capacity = now_.script.capacity.value_or(kUnlimited);
  return capacity - std::min(capacity, outside());
}

void ScriptWriter::leave_room(uint64_t room) {
  if (!now_.script.capacity) return;
  now_.untraced_bytes = *now_.script.capacity - std::min(*now_.script.capacity, room + now_.driver_bytes);
  write(Action::outside, outside());
}

bool ScriptWriter::is_outside(const Allocation& block, const RunState& state) const {
  const Heap& heap = state.heap(block.heap);
  return heap.device == device_ && !heap.is_nested() && block.counts_for_itself();
}

// Another nested heap on the device, whose segments are outside.
bool ScriptWriter::is_neighbour(HeapId heap, const RunState& state) const {
  return heap != heap_ && state.heap(heap).device == device_;
}

void ScriptWriter::set_pool_use(uint32_t pool, PoolUse use) {
  if (pool == 0) return;
  write(Action::pool_use, now_.script.pool_uses.size());
  now_.script.pool_uses.emplace_back(pool, use);
}

uint32_t ScriptWriter::pool_number(PoolId pool) {
  const uint32_t number = now_.pool_numbers.try_emplace(pool, now_.pool_numbers.size()).first->second;
  now_.script.pools = now_.pool_numbers.size();
  return number;
}

uint32_t ScriptWriter::lane_number(PoolId pool, uint64_t stream) {
  const auto [place, is_new] =
      now_.lane_numbers.try_emplace({pool_number(pool), stream}, now_.lane_numbers.size());
  if (is_new) now_.script.lanes.push_back(place->first);
  return place->second;
}

uint32_t ScriptWriter::lane_of_request(PoolId pool, uint64_t stream, const RunState& state) {
  const AllocatorControls& controls = state.ledger[heap_].controls;
  const std::vector<PoolId>& open = controls.capturing_into;
  if (pool == PoolId()) {
    if (!open.empty() && now_.script.rules.release < kFirstReleaseWithPools) pool = open.back();
  } else if (const auto known = controls.pools.find(pool);
             known != controls.pools.end() && known->second.lends) {
    const bool is_loan = !now_.restore_began && std::ranges::find(open, pool) == open.end();
    if (is_loan) pool = {};
  }
  return lane_number(pool, stream);
}

uint32_t ScriptWriter::add_block(ScriptedBlock block) {
  block.requested = std::clamp<uint64_t>(block.requested, 1, kLargestValue);
  now_.script.blocks.push_back(block);
  return now_.script.blocks.size() - 1;
}

void ScriptWriter::write(Action action, uint64_t value) { now_.script.lines.push_back({action, value}); }

}  // namespace gpumemtrace
