#include "converter/model/table_builder.h"

#include "format/events/facts.h"

namespace gpumemtrace {
namespace {

void end_use(BlockLifetime& row, uint64_t index, uint32_t thread) {
  if (row.let_go != kNever) return;
  row.let_go = index;
  row.freeing_thread = thread;
}

}  // namespace

template <typename Ref>
uint32_t TableBuilder::Places<Ref>::of(const Ref& item, std::vector<Ref>& list) {
  if (!item) return 0;
  const auto [place, is_new] = by_digest_.try_emplace(item->digest, list.size());
  if (is_new) list.push_back(item);
  return place->second;
}

template <typename Ref>
inline uint32_t TableBuilder::Places<Ref>::of(const Ref& item, uint32_t number, std::vector<Ref>& list) {
  if (number >= by_number_.size()) by_number_.resize(size_t{number} + 1);
  auto& known = by_number_[number];
  if (known.first != item) known = {item, of(item, list)};
  return known.second;
}

void TableBuilder::begin(const RunState& state) {
  table_.events = {state.events, state.events};
  follow_state(state);
}

void TableBuilder::event(const Event& event, const Definitions& definitions, const RunState& state) {
  const uint64_t index = state.events;
  const auto mark_if_optimizer = [&](TextId name) {
    if (definitions[name].starts_with(kOptimizerRange))
      table_.landmarks.push_back({index, Landmark::Kind::optimizer_edge});
  };
  if (const auto* made = event.as<BlockAllocated>()) {
    const Heap& heap = state.heap(made->block.heap);
    const SiteRef& site = definitions[event.site];
    const ContextRef& context = definitions[made->context];
    BlockLifetime& row =
        add_block(made->block, {index, event.time_us, state.step, nullptr, event.thread}, heap);
    row.site = site_places_.of(site, static_cast<uint32_t>(event.site), table_.sites);
    row.context = context_places_.of(context, static_cast<uint32_t>(made->context), table_.contexts);
  } else if (const auto* request = event.as<FreeRequested>()) {
    let_go(request->heap, request->address, index, event.thread, /*is_freed=*/false);
  } else if (const auto* freed = event.as<BlockFreed>()) {
    let_go(freed->heap, freed->address, index, event.thread, /*is_freed=*/true);
  } else if (const auto* began = event.as<RangeBegan>()) {
    mark_if_optimizer(began->name);
  } else if (const auto* ended = event.as<RangeEnded>()) {
    mark_if_optimizer(ended->name);
  } else if (event.is<RequestFailed>()) {
    table_.landmarks.push_back({index, Landmark::Kind::oom});
  }
}

void TableBuilder::applied(const Event& event, const RunState& state) {
  table_.events.end = state.events;
  if (table_.heaps.size() != state.heaps.size()) follow_heaps(state);
  if (const auto* added = event.as<SegmentAdded>()) {
    follow_segments(added->heap, added->address, added->end_address(), state);
  } else if (const auto* removed = event.as<SegmentRemoved>()) {
    follow_segments(removed->heap, removed->address, removed->address + removed->size, state);
  } else if (const auto* sleep = event.as<SleepChanged>()) {
    follow_segments(sleep->heap, sleep->address, sleep->address + sleep->size, state);
  } else if (const auto* description = event.as<BlockDescribed>()) {
    follow_block(description->heap, description->address, state);
  } else if (const auto* held = event.as<BlockHeld>()) {
    follow_block(held->heap, held->address, state);
  } else if (const auto* change = event.as<PoolUsersChanged>()) {
    table_.pool_has_graph[{change->heap, change->pool}].set(state.events,
                                                            change->use.for_graphs && change->use.users != 0);
    table_.knows_pools = state.fact(fact::kAllocatorControls).has_value();
  } else if (const auto* sample = event.as<DeviceSampled>()) {
    if (static_cast<size_t>(sample->device) < state.devices.size())
      table_.samples[sample->device].set(state.events, state.devices[sample->device].sample);
  } else if (event.is<StepBegan>()) {
    table_.landmarks.push_back({state.events - 1, Landmark::Kind::step});
    table_.step.set(state.events, state.step);
  }
}

void TableBuilder::gap(const RunState& before, const RunState& after) {
  table_.gaps.push_back({before.events, after.events});
  table_.landmarks.push_back({before.events, Landmark::Kind::gap});
  table_.events.end = after.events;
  for (OpenRows& open : open_) {
    for (auto row = open.blocks.begin(); row != open.blocks.end();) {
      BlockLifetime& block = *row->second;
      const std::optional<Block> now = after.ledger[block.heap].block_at(block.address);
      const bool is_gone = !now || now->birth.index != block.born;
      if ((is_gone || now->free_pending) && block.let_go == kNever) {
        block.let_go = after.events - 1;
        block.let_go_in_gap = true;
      }
      if (is_gone) block.freed = after.events - 1;
      row = is_gone ? open.blocks.erase(row) : std::next(row);
    }
  }
  follow_state(after);
}

void TableBuilder::follow_heaps(const RunSummary& state) {
  table_.heaps.resize(std::max(table_.heaps.size(), state.heaps.size()));
  for (size_t id = 0; id < state.heaps.size(); ++id) table_.heaps[id] = state.heaps[id].value_or(Heap());
}

// Adds the rows that the table lacks.
void TableBuilder::follow_state(const RunState& state) {
  follow_heaps(state);
  for (const BlockHandle handle : state.ledger.blocks_by_birth()) {
    const Block block = state.ledger[handle];
    const auto& open = open_in(block.heap).blocks;
    if (const auto known = open.find(block.address); known != open.end()) {
      follow_notes(block, *known->second);
      continue;
    }
    BlockLifetime& row = add_block(block, block.birth, state.heap(block.heap));
    row.site = site_places_.of(block.birth.site, table_.sites);
    row.context = context_places_.of(block.context, table_.contexts);
    if (block.free_pending) row.let_go = row.born;
    follow_notes(block, row);
  }
  table_.knows_pools = state.fact(fact::kAllocatorControls).has_value();
  for (auto& [pool, has_graph] : table_.pool_has_graph) has_graph.set(state.events, false);
  for (size_t number = 0; number < state.heaps.size(); ++number) {
    const auto heap = static_cast<HeapId>(number);
    follow_segments(heap, 0, UINT64_MAX, state);
    for (const auto& [pool, use] : state.ledger[heap].controls.pools)
      table_.pool_has_graph[{heap, pool}].set(state.events, use.for_graphs);
  }
  table_.step.set(state.events, state.step);
  for (size_t device = 0; device < state.devices.size(); ++device)
    table_.samples[static_cast<int>(device)].set(state.events, state.devices[device].sample);
}

inline TableBuilder::OpenRows& TableBuilder::open_in(HeapId heap) {
  if (static_cast<size_t>(heap) >= open_.size()) open_.resize(static_cast<size_t>(heap) + 1);
  return open_[static_cast<size_t>(heap)];
}

BlockLifetime& TableBuilder::add_block(const Allocation& block, const Stamp& birth, const Heap& heap) {
  BlockLifetime& row = table_.blocks.emplace_back(BlockLifetime{block});
  row.born = birth.index;
  row.born_us = birth.time_us;
  row.birth_step = birth.step;
  row.thread = birth.thread;
  row.device = heap.device;
  row.in_nested_heap = heap.is_nested();
  if (BlockLifetime* replaced = std::exchange(open_in(block.heap).blocks[block.address], &row)) {
    end_use(*replaced, birth.index, birth.thread);
    replaced->freed = birth.index;
  }
  return row;
}

// Takes over what has been said of a block since its birth.
void TableBuilder::follow_block(HeapId heap, uint64_t address, const RunState& state) {
  const BlockTable& blocks = state.ledger[heap].blocks;
  if (const auto place = blocks.find(address); place != BlockTable::kNowhere)
    follow_notes(blocks.notes(place), *open_in(heap).blocks.at(address));
}

void TableBuilder::follow_notes(const BlockNotes& notes, BlockLifetime& row) {
  row.role = notes.role;
  row.variable = context_places_.of(notes.variable, table_.contexts);
  if (notes.holder == table_.holders[row.holder]) return;
  row.holder = table_.holders.size();
  table_.holders.push_back(notes.holder);
}

void TableBuilder::let_go(HeapId heap, uint64_t address, uint64_t index, uint32_t thread, bool is_freed) {
  auto& open = open_in(heap).blocks;
  const auto found = open.find(address);
  if (found == open.end()) return;
  BlockLifetime& row = *found->second;
  end_use(row, index, thread);
  if (!is_freed) return;
  row.freed = index;
  open.erase(address);  // by its iterator, the map would search for the next entry
}

// Gives new rows to the segments that touch [begin, end], since any of them may have been joined or cut.
void TableBuilder::follow_segments(HeapId heap, uint64_t begin, uint64_t end, const RunState& state) {
  auto& open = open_in(heap).segments;
  auto row = open.lower_bound(begin);
  if (row != open.begin() && std::prev(row)->second->end_address() >= begin) --row;
  const uint64_t lowest = row == open.end() ? begin : std::min(begin, row->first);
  for (; row != open.end() && row->first <= end; row = open.erase(row)) row->second->until = state.events - 1;

  const auto& now = state.ledger[heap].segments.by_address();
  for (auto segment = now.lower_bound(lowest); segment != now.end() && segment->first <= end; ++segment) {
    open[segment->first] = &table_.segments.emplace_back(SegmentLifetime{
        segment->second, state.events, kNever, state.heap(heap).device, segment->second.is_asleep()});
  }
}

void TableBuilder::forget_before(uint64_t moment) {
  if (moment <= table_.events.begin) return;
  moment = table_.known_moment(moment);
  table_.events.begin = moment;
  std::erase_if(table_.blocks, [&](const BlockLifetime& block) { return block.freed < moment; });
  std::erase_if(table_.segments, [&](const SegmentLifetime& segment) { return segment.until < moment; });
  std::erase_if(table_.landmarks, [&](const Landmark& landmark) { return landmark.index < moment; });
  std::erase_if(table_.gaps, [&](EventRange gap) { return gap.end <= moment; });
  table_.step.forget_before(moment);
  for (auto& [device, samples] : table_.samples) samples.forget_before(moment);
  for (auto& [pool, has_graph] : table_.pool_has_graph) has_graph.forget_before(moment);

  // The rows have moved.
  for (BlockLifetime& block : table_.blocks) {
    if (block.freed == kNever) open_in(block.heap).blocks[block.address] = &block;
  }
  for (SegmentLifetime& segment : table_.segments) {
    if (segment.until == kNever) open_in(segment.heap).segments[segment.address] = &segment;
  }
}

}  // namespace gpumemtrace
