// Where a script begins: what the trace says of the job, and the allocator's state at the first event.
#include <algorithm>
#include <cmath>
#include <utility>

#include "converter/allocator/script_writer.h"
#include "format/base/values.h"
#include "format/events/facts.h"

namespace gpumemtrace {

ScriptWriter::ScriptWriter(const RunSummary& summary, const ScriptRequest& request, EventRange events)
    : summary_(summary), device_(request.device), events_(events), ends_with_oom_(request.ends_with_oom) {
  for (size_t id = 0; id < summary.heaps.size(); ++id) {
    const std::optional<Heap>& heap = summary.heaps[id];
    if (heap && heap->name == kTorchHeap && heap->device == device_) heap_ = static_cast<HeapId>(id);
  }
}

void ScriptWriter::begin(const RunState& state) {
  if (state.events >= events_.begin) start(state);
}

void ScriptWriter::gap(const RunState& /*before*/, const RunState& after) {
  if (after.events >= events_.begin && after.events < events_.end) start(after);
}

void ScriptWriter::start(const RunState& state) {
  now_ = Writing();
  now_.has_started = true;
  Script& script = now_.script;
  script.device = device_;
  script.events = {state.events, state.events};
  script.ends_with_oom = ends_with_oom_;
  script.rules = AllocatorRules(summary_.fact(fact::kTorchVersion).value_or(""));
  script.knows_controls = summary_.fact(fact::kAllocatorControls).has_value();
  if (state.step != kSetUp) script.steps.push_back({0, state.step});
  if (heap_ == HeapId::none) return;

  const auto sample_in = [&](const RunSummary& run) {
    return std::cmp_less(device_, run.devices.size()) ? run.devices[device_].sample : DeviceSample();
  };
  script.capacity = parse_size(summary_.fact(fact::kDeviceMemory + std::to_string(device_)).value_or(""));
  if (!script.capacity) script.capacity = sample_in(summary_).capacity;
  if (const auto threads =
          parse_count(summary_.fact(fact::kDeviceThreads + std::to_string(device_)).value_or("")))
    script.resident_threads = *threads;
  state.ledger.for_each_block(
      [&](const Block& block) { now_.driver_bytes += is_outside(block, state) ? block.size : 0; });
  state.ledger.for_each_segment([&](const Segment& segment) {
    now_.driver_bytes += is_neighbour(segment.heap, state) ? segment.size : 0;
  });
  // A context is there before the first sample, so until then the last one stands in.
  const DeviceSample sample =
      sample_in(state).used || sample_in(state).process ? sample_in(state) : sample_in(summary_);
  if (sample.traced > 0 || reserved(state) == 0) now_.untraced_bytes = untraced_in(sample, 0);
  if (room() < reserved(state)) leave_room(reserved(state));
  write(Action::outside, outside());
  start_controls(state.ledger[heap_].controls);
  start_blocks(state);
  write(Action::start, 0);
}

void ScriptWriter::start_controls(const AllocatorControls& controls) {
  if (!now_.script.knows_controls)
    settings_changed(std::string(summary_.fact(fact::kAllocatorConfig).value_or("")));
  for (const std::string& text : controls.settings) settings_changed(text);
  if (controls.limit) limit_set(controls.limit);
  for (const auto& [pool, use] : controls.pools) set_pool_use(pool_number(pool), use);
  write(Action::captures, controls.captures);
}

void ScriptWriter::start_blocks(const RunState& state) {
  Script& script = now_.script;
  const HeapLedger& ledger = state.ledger[heap_];
  std::vector<BlockHandle> blocks;
  for (BlockTable::Place place = 0; place < ledger.blocks.size(); ++place)
    blocks.push_back({ledger.blocks.born(place), place, heap_});
  std::ranges::sort(blocks, {}, [&](const BlockHandle& block) {
    return std::pair(block.born, ledger.blocks.allocation(block.place).address);
  });
  std::map<uint64_t, uint32_t> by_address;
  for (const BlockHandle handle : blocks) {
    const Block block = state.ledger[handle];
    by_address[block.address] = now_.live[block.address] =
        add_block({block.requested, handle.born, block.free_pending ? handle.born : kNever, block.address,
                   block.size, 0, lane_number(block.pool, block.stream)});
  }
  script.old_blocks = blocks.size();

  std::vector<const Segment*> segments;
  for (const auto& [address, segment] : ledger.segments.by_address()) segments.push_back(&segment);
  std::ranges::stable_sort(segments, {},
                           [](const Segment* one) { return one->expandable ? kNever : one->birth.index; });
  for (const Segment* segment : segments) {
    follow_addresses(*segment);
    RestoredSegment restored{*segment, lane_number(segment->pool, segment->stream)};
    uint64_t taken_until = segment->address;
    for (auto inside = by_address.lower_bound(taken_until);
         inside != by_address.end() && inside->first < segment->end_address(); ++inside) {
      const auto [address, number] = *inside;
      const uint64_t size = script.blocks[number].size;
      if (address < taken_until || size == 0 || size > segment->end_address() - address) continue;
      restored.occupants.push_back({number, address, size});
      taken_until = address + size;
    }
    script.old_segments.push_back(std::move(restored));
    if (script.knows_controls && segment->pool != PoolId() && !ledger.controls.pools.contains(segment->pool))
      set_pool_use(pool_number(segment->pool), {});
  }
  now_.reserved_told = reserved(state);
  now_.has_allocated = script.starts_midway();
}

// The environment's string is the one that a scenario replaces. What the job sets itself, it would set again.
void ScriptWriter::settings_changed(const std::string& text) {
  Script& script = now_.script;
  const bool is_environments = !now_.has_allocated && script.settings.empty() &&
                               (!script.knows_controls || text == summary_.fact(fact::kAllocatorConfig));
  const std::string accepted = accepted_conf(text, now_.settings);
  now_.settings = parse_allocator_settings(accepted, now_.settings);
  if (is_environments) {
    script.conf = accepted;
  } else {
    write(Action::settings, script.settings.size());
    script.settings.push_back(accepted);
  }
}

void ScriptWriter::limit_set(std::optional<uint64_t> bytes) {
  now_.limit = bytes;
  const double fraction = now_.settings.per_process_memory_fraction;
  const double of_environment = fraction * static_cast<double>(now_.script.capacity.value_or(0));
  if (!now_.has_allocated && fraction < 1 && bytes &&
      std::abs(static_cast<double>(*bytes) - of_environment) <= 1)
    return;
  write(Action::limit, bytes ? *bytes + 1 : 0);
}

// Also learns from the first segment what a trace without controls may not say.
void ScriptWriter::follow_addresses(const SegmentAdded& segment) {
  Script& script = now_.script;
  if (!std::exchange(now_.has_segment, true) && !script.knows_controls && segment.expandable &&
      !now_.settings.expandable_segments) {
    script.conf += script.conf.empty() ? "expandable_segments:True" : ",expandable_segments:True";
    now_.settings.expandable_segments = true;
  }
  if (segment.expandable) return;
  now_.ascents += segment.address > std::exchange(now_.last_segment_address, segment.address) ? 1 : -1;
  script.addresses_descend = now_.ascents < 0;
}

}  // namespace gpumemtrace
