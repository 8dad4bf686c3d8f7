#include "converter/explorer/run_timeline.h"

#include <algorithm>

namespace gpumemtrace {
namespace {

const LiveBlock* find_born(const Moment& moment, uint64_t born) {
  const auto found = std::ranges::lower_bound(moment.blocks, born, {}, &LiveBlock::born);
  return found != moment.blocks.end() && found->born == born ? &*found : nullptr;
}

}  // namespace

RunTimeline::RunTimeline(const Trace& trace, EventRange range, EventRange detail, uint64_t clock_readings,
                         const Moment& reported, CallSites& sites)
    : range(range), marks(range, detail, trace.summary().time_us, clock_readings) {
  for (const std::optional<Heap>& heap : trace.summary().heaps) {
    if (heap) overviews.try_emplace(heap->device, range, heap->device);
  }
  for (TableScan scan(trace, range, &marks); scan.next();) {
    const Categories categories(scan.table(), scan.stretch(), sites);
    for (auto& [device, overview] : overviews) overview.add(scan.table(), scan.stretch(), categories);
    take_ended(scan, categories, detail, reported);
  }
  std::ranges::sort(blocks, {}, &BlockRow::born);
  std::ranges::sort(segments, {}, &SegmentLifetime::from);
}

// A block is taken in the stretch where it ends, since most is known of it then.
void RunTimeline::take_ended(const TableScan& scan, const Categories& categories, EventRange detail,
                             const Moment& reported) {
  const LifetimeTable& table = scan.table();
  const bool is_last = scan.stretch().end >= range.end;
  // The next stretch begins after a gap, so what went in the gap is taken now.
  uint64_t until = scan.stretch().end;
  for (const EventRange gap : table.gaps) {
    if (gap.contains(until)) until = gap.end;
  }
  const auto is_due = [&](uint64_t first, uint64_t last) {
    return first <= detail.end && last >= std::max(detail.begin, taken_until_) && (is_last || last < until);
  };
  for (size_t row = 0; row < table.blocks.size(); ++row) {
    const BlockLifetime& block = table.blocks[row];
    if (!is_due(block.born + 1, block.freed) || !block.is_listed()) continue;
    const LiveBlock* known = block.exists_at(reported.events) ? find_born(reported, block.born) : nullptr;
    const uint32_t kind =
        kind_of(block, table, categories.site_of(block), known ? known->category : categories.of(row),
                known ? &known->label : nullptr);
    blocks.push_back({block.born, block.let_go, block.freed, block.address, block.birth_step, kind});
    if (block.born < range.begin) early_births.push_back({block.born, block.born_us});
  }
  for (const SegmentLifetime& segment : table.segments) {
    if (is_due(segment.from, segment.until)) segments.push_back(segment);
  }
  taken_until_ = until;
}

uint32_t RunTimeline::kind_of(const BlockLifetime& block, const LifetimeTable& table, const CallSite& call,
                              Category category, const BlockLabel* known_label) {
  const auto digest = [](const ContextRef& context) { return context ? context->digest.low : 0; };
  const HolderRef& holder = known_label ? known_label->holder : table.holders[block.holder];
  const uint64_t key[] = {reinterpret_cast<uintptr_t>(&call),
                          digest(table.contexts[block.context]),
                          digest(known_label ? known_label->variable : table.contexts[block.variable]),
                          holder ? digest_of(holder->path).low : 0,
                          block.size,
                          block.requested,
                          block.stream,
                          static_cast<uint64_t>(block.heap),
                          static_cast<uint64_t>(category),
                          static_cast<uint64_t>(block.memory)};
  const auto [place, is_new] =
      kind_places_.try_emplace(digest_of({reinterpret_cast<const char*>(key), sizeof key}), kinds.size());
  if (is_new) {
    kinds.push_back({&call, known_label ? *known_label : table.label_of(block), block.size, block.requested,
                     block.stream, block.heap, category, has_address(block.memory)});
  }
  return place->second;
}

}  // namespace gpumemtrace
