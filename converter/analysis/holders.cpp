#include "converter/analysis/holders.h"

#include <algorithm>

#include "format/base/values.h"
#include "format/events/facts.h"

namespace gpumemtrace {
namespace {

constexpr uint64_t kLeastUnviewedBytes = 1 << 20;

std::optional<HolderWalk> first_walk_from(const RunSummary& state, uint64_t events) {
  for (const std::string_view text : split(state.fact(fact::kHolderWalks).value_or(""), ' ')) {
    const auto end = parse_count(text.substr(0, text.find(':')));
    if (!end || std::cmp_less(*end, events)) continue;
    return HolderWalk{static_cast<uint64_t>(*end), text.find(fact::kWalkCutShort) != text.npos,
                      text.find(fact::kWalkWithoutGraphs) != text.npos};
  }
  return std::nullopt;
}

template <typename Wanted>
std::vector<HolderGroup> group_by_holder(const Moment& moment, Wanted wanted) {
  std::map<std::string_view, HolderGroup> by_path;
  for (const LiveBlock& block : moment.blocks) {
    const Holder* holder = block.label.holder.get();
    if (!holder || block.is_pending || !wanted(block)) continue;
    HolderGroup& group = by_path[holder->path];
    group.amount.bytes += block.size;
    ++group.amount.blocks;
    // The allocator's rounding is not the view's doing.
    const bool is_part = holder->viewed_bytes && *holder->viewed_bytes < block.requested;
    group.viewed_bytes += is_part ? *holder->viewed_bytes : block.size;
  }
  std::vector<HolderGroup> groups;
  for (auto& [path, group] : by_path) groups.emplace_back(std::move(group)).path = path;
  std::ranges::stable_sort(groups, std::greater(),
                           [](const HolderGroup& group) { return group.amount.bytes; });
  return groups;
}

}  // namespace

std::optional<HolderWalk> take_later_holders(const Trace& trace, EventRange window, Moment& moment) {
  auto walk = first_walk_from(trace.summary(), window.end);
  if (!walk) walk = first_walk_from(trace.summary(), moment.events);
  if (!walk || trace.first_state_from(walk->end) != walk->end) return std::nullopt;
  const RunState state = trace.state_at(walk->end);
  for (LiveBlock& block : moment.blocks) {
    const std::optional<Block> then = state.ledger[block.heap].block_at(block.address);
    block.outlived_walk = then && then->birth.index == block.born && !then->free_pending;
    if (block.outlived_walk) block.label.holder = then->holder;
  }
  return walk;
}

bool HolderGroup::has_small_views() const {
  return viewed_bytes <= amount.bytes / 2 && amount.bytes - viewed_bytes >= kLeastUnviewedBytes;
}

HolderTotals::HolderTotals(const Moment& moment, const std::optional<HolderWalk>& walk)
    : groups(group_by_holder(moment, [](const LiveBlock&) { return true; })) {
  // An export says so by itself, with no walk.
  const bool was_sought = walk || std::ranges::any_of(groups, [](const HolderGroup& group) {
                            return group.path != kExportHolder;
                          });
  for (const LiveBlock& block : moment.blocks) {
    if (block.label.holder || block.is_pending || !block.in_nested_heap) continue;
    // No walk looks for XLA's blocks or pinned ones.
    if (!was_sought || moment.terms(block.heap).is_arena || moment.is_on_host()) {
      unsought += block.size;
      continue;
    }
    Amount& amount = walk && !block.outlived_walk ? freed_first : unheld;
    amount.bytes += block.size;
    ++amount.blocks;
  }
  if (!was_sought) return;
  if (!walk) {
    notes.emplace_back("the holders were found before this moment, so newer blocks have none");
    return;
  }
  if (walk->was_cut_short)
    notes.emplace_back("the walk for holders was cut short by its limit of 5 s, so some are missing");
  if (walk->lacks_graphs) {
    notes.emplace_back(
        "a backward pass was running during the walk for holders, so gradients and saved tensors may have "
        "none");
  }
}

std::optional<HolderGroup> main_holder(const Moment& moment, const CallSite& site) {
  const auto groups =
      group_by_holder(moment, [&](const LiveBlock& block) { return block.call->identity == site.identity; });
  return groups.empty() ? std::nullopt : std::optional(groups.front());
}

}  // namespace gpumemtrace
