#include "converter/analysis/holdings.h"

#include <algorithm>

#include "converter/model/heap_terms.h"
#include "format/base/output_layout.h"

namespace gpumemtrace {
namespace {

const char* kind_name(const Heap& heap, Memory memory) {
  if (heap.device == kHost) return "pinned host buffers";
  if (heap.is_nested()) return terms_of(heap).blocks;
  switch (memory) {
    case Memory::managed:
      return "managed allocations";
    case Memory::imported:
      return "imported allocations";
    case Memory::variable:
      return "static variables";
    case Memory::array:
      return "CUDA arrays";
    case Memory::physical:
      return "virtual-memory handles";
    default:
      return "CUDA allocations";
  }
}

const CallSite& site_of_memory(const SiteRef& site, Memory memory, CallSites& sites) {
  return memory == Memory::variable ? sites.of_variable(nullptr) : sites.of(site);
}

// Holders are searched for after an OOM or at exit, so they come later than the moment that they explain.
struct HolderCollector : EventVisitor {
  void begin(const RunState& state) override {
    if (state.events == events) ledger = state.ledger;
  }
  void applied(const Event& event, const RunState& state) override {
    const auto* held = event.as<BlockHeld>();
    if (!held || !ledger) return;
    const std::optional<Block> later = state.ledger[held->heap].block_at(held->address);
    if (!later || later->birth.index >= events) return;
    BlockTable& blocks = ledger->to_change(held->heap).blocks;
    if (const auto place = blocks.find(held->address); place != BlockTable::kNowhere)
      blocks.hold(place, later->holder);
  }

  uint64_t events = 0;
  std::optional<Ledger> ledger;
};

}  // namespace

StackKey StackKey::of(const CallSite& site, const Heap& heap, Memory memory) {
  return {site.identity, heap.device, kind_name(heap, memory)};
}

std::map<StackKey, StackSeries> series_by_stack(const RunSummary& state, const History& history,
                                                CallSites& sites) {
  std::map<StackKey, StackSeries> merged;
  for (const History::Series& series : history.series) {
    const CallSite& site = site_of_memory(series.site, series.memory, sites);
    StackSeries& sum = merged[StackKey::of(site, state.heap(series.heap), series.memory)];
    if (!sum.site) sum = {&site, Amounts(history.samples.size())};
    for (size_t i = 0; i < series.amounts.size(); ++i) sum.amounts[i] += series.amounts[i];
  }
  return merged;
}

std::string Holding::main_holder() const {
  const auto most = std::ranges::max_element(bytes_by_holder, {}, [](auto& holder) { return holder.second; });
  return most == bytes_by_holder.end() ? std::string() : most->first;
}

std::optional<Holdings> Holdings::at(const Trace& trace, uint64_t events, CallSites& sites) {
  if (events < trace.range().begin || trace.first_state_from(events) != events) return std::nullopt;
  HolderCollector collector;
  collector.events = events;
  trace.replay({events, std::min(trace.range().end, events + kRecentEvents)}, collector);
  if (!collector.ledger) return std::nullopt;
  return of(*collector.ledger, trace.summary(), sites);
}

Holdings Holdings::of(const Ledger& ledger, const RunSummary& summary, CallSites& sites) {
  Holdings holdings;
  ledger.for_each_block([&](const Block& block) {
    if (!History::counts(block)) return;
    const CallSite& site = site_of_memory(block.birth.site, block.memory, sites);
    Holding& holding = holdings.by_stack[StackKey::of(site, summary.heap(block.heap), block.memory)];
    holding.block_size = holding.amount.blocks == 0 || holding.block_size == block.size ? block.size : 0;
    holding.amount += {block.size, 1};
    if (block.holder) holding.bytes_by_holder[block.holder->path] += block.size;
    if (block.role == BlockRole::saved) holding.saved_bytes += block.size;
    if (block.role == BlockRole::input || block.role == BlockRole::weight_copy)
      holding.fed_bytes += block.size;
    holdings.has_roles |= block.role != BlockRole::unknown;
  });
  return holdings;
}

}  // namespace gpumemtrace
