#include "converter/analysis/categories.h"

#include <algorithm>

#include "converter/model/heap_terms.h"

namespace gpumemtrace {
namespace {

bool is_pass(Role role) { return role == Role::forward || role == Role::backward || role == Role::optimizer; }

// Without its caching allocator, PyTorch takes each tensor from CUDA.
bool holds_tensor(const BlockLifetime& block, const CallSite& site) {
  if (block.in_nested_heap) return block.device != kHost;
  const bool is_plain = block.memory == Memory::linear || block.memory == Memory::pooled;
  return is_plain && block.counts_for_itself() && block.device != kHost && site.is_torch;
}

bool may_make_parameter(const CallSite& site) {
  const auto frame = std::ranges::find_if(site.frames, [](auto* one) { return one->python; });
  return frame == site.frames.end() || (*frame)->statement.empty() ||
         (*frame)->statement.find("Parameter") != std::string::npos;
}

// A pass is a run of allocations of one role: forward, backward or optimizer. A landmark also ends it.
struct Pass {
  uint64_t begin = 0;
  Role role = Role::other;
  bool has_saved = false;  // whether autograd is known to have saved any of its blocks
  bool is_cut_short = false;
  uint32_t backwards_before = 0;  // that ran to their end

  bool is_whole_backward() const { return role == Role::backward && !is_cut_short; }
};

class Passes {
 public:
  Passes(const LifetimeTable& table, EventRange range, const Categories& categories)
      : passes_{{range.begin}} {
    auto landmark = table.landmarks.begin();
    const auto pass_landmarks_before = [&](uint64_t index) {
      for (; landmark != table.landmarks.end() && landmark->index < index; ++landmark) {
        if (landmark->index < range.begin) continue;
        if (landmark->kind == Landmark::Kind::oom || landmark->kind == Landmark::Kind::gap) {
          cut_short.push_back({passes_.back().begin, landmark->index});
          passes_.back().is_cut_short = true;
        }
        const bool is_gap = landmark->kind == Landmark::Kind::gap;
        passes_.push_back({is_gap ? end_of_gap(table, landmark->index) : landmark->index});
      }
    };
    uint32_t backward_thread = 0;
    for (size_t row = table.first_born_from(range.begin); row < table.blocks.size(); ++row) {
      const BlockLifetime& block = table.blocks[row];
      if (block.born >= range.end) break;
      pass_landmarks_before(block.born + 1);
      if (block.born < passes_.back().begin) continue;  // in a gap
      const CallSite& site = categories.site_of(block);
      const Role role = holds_tensor(block, site) ? site.role : Role::other;
      if (is_pass(role) && role != passes_.back().role) passes_.push_back({block.born, role});
      passes_.back().has_saved |= block.role == BlockRole::saved;
      if (role == Role::backward && std::exchange(backward_thread, block.thread) != block.thread)
        backward_thread_.set(block.born, block.thread);
    }
    pass_landmarks_before(range.end);
    cut_short.push_back({passes_.back().begin, std::max(passes_.back().begin, range.end)});
    for (size_t i = 1; i < passes_.size(); ++i)
      passes_[i].backwards_before =
          passes_[i - 1].backwards_before + (passes_[i - 1].is_whole_backward() ? 1 : 0);
  }

  // These two are for a block that was let go within the range.
  bool consumed(const BlockLifetime& block, Role role) const {
    if (!is_pass(role)) return freed_by_backward(block);
    return block.born >= at(block.let_go).begin && (role != Role::backward || freed_by_backward(block));
  }
  // What the backward pass frees was kept for it in some way, as by selective checkpointing. What stays for
  // longer than a step is being collected, and is no temporary.
  bool is_dropped_output(const BlockLifetime& block) const {
    return block.born >= passes_.front().begin && at(block.born).has_saved && !freed_by_backward(block) &&
           backwards_outlived(block) == 1;
  }

  // By code around a model, such as a loss function, on the way from the forward to the backward pass.
  bool is_passing_result(const BlockLifetime& block) const {
    const Pass& pass = at(block.let_go);
    return pass.role == Role::forward && pass.has_saved && block.born >= pass.begin;
  }

  uint32_t backwards_outlived(const BlockLifetime& block) const {
    const Pass& last = at(block.let_go);
    const bool outlives_last =
        last.is_whole_backward() && block.let_go != kNever && !freed_by_backward(block);
    return last.backwards_before + (outlives_last ? 1 : 0) - at(block.born).backwards_before;
  }

  bool has_backward_after(uint64_t index) const {
    return passes_.back().backwards_before > at(index).backwards_before;
  }

  // The passes whose ends are not seen. The frees that follow an OOM are the exception's, and say nothing
  // about what the blocks were for.
  std::vector<EventRange> cut_short;

 private:
  const Pass& at(uint64_t index) const {
    const auto has_begun = [&](const Pass& pass) { return pass.begin <= index; };
    return *std::prev(std::partition_point(passes_.begin() + 1, passes_.end(), has_begun));
  }

  // No event ends a backward pass, but it has a thread of its own.
  bool freed_by_backward(const BlockLifetime& block) const {
    return at(block.let_go).role == Role::backward &&
           block.freeing_thread == backward_thread_.at(block.let_go);
  }

  static uint64_t end_of_gap(const LifetimeTable& table, uint64_t begin) {
    return std::partition_point(table.gaps.begin(), table.gaps.end(),
                                [&](EventRange gap) { return gap.begin < begin; })
        ->end;
  }

  std::vector<Pass> passes_;
  Changes<uint32_t> backward_thread_;
};

// When a site's blocks were first let go, and when one first was without having been consumed.
struct SiteRecord {
  uint64_t first_free = kNever;
  uint64_t first_survivor = kNever;

  bool none_survived_before(uint64_t index) const { return first_survivor >= index; }
  bool all_consumed_before(uint64_t index) const { return first_free < index && none_survived_before(index); }
};

}  // namespace

Categories::Categories(const LifetimeTable& table, EventRange range, CallSites& sites)
    : table_(table), sites_(sites), by_site_(table.sites.size()), fates_(table.blocks.size()) {
  const uint64_t asked_until = range.size() == 0 ? range.end : kNever;
  range = with_margins(range);
  range = {std::max(range.begin, table.events.begin), std::min(range.end, table.events.end)};
  const Passes passes(table, range, *this);

  // Where the job has told of one block of a kind, it would have told of the others.
  const auto knows = [&](BlockRole role) {
    return std::ranges::find(table.blocks, role, &BlockLifetime::role) != table.blocks.end();
  };
  knows_parameters_ = knows(BlockRole::parameter);
  const bool knows_state = knows(BlockRole::optimizer_state);

  // The fates of later blocks bear on those that are asked for only within a pass that never ended.
  uint64_t needed_until = asked_until;
  for (const EventRange pass : passes.cut_short) {
    if (pass.begin < asked_until) needed_until = std::max(needed_until, pass.end);
  }

  std::vector<SiteRecord> records(table.sites.size());
  for (size_t row = 0; row < table.blocks.size(); ++row) {
    const BlockLifetime& block = table.blocks[row];
    const Role role = site_of(block).role;
    has_modules_ |= role == Role::module_set_up || role == Role::forward;
    if (block.born >= needed_until && has_modules_) break;
    if (block.role == BlockRole::saved && block.birth_step == kSetUp && passes.backwards_outlived(block) != 0)
      fates_[row] = Fate::lasting;
    if (!range.contains(block.let_go) || block.let_go_in_gap || block.let_go == block.born) continue;
    SiteRecord& record = records[block.site];
    record.first_free = std::min(record.first_free, block.let_go);
    // A trainer's update may be several passes, around those of the optimizers that it calls.
    const bool is_of_one_update = role == Role::optimizer && block.born >= range.begin &&
                                  passes.backwards_outlived(block) == 0 &&
                                  (knows_state || passes.has_backward_after(block.let_go));
    if (passes.consumed(block, role) || is_of_one_update) {
      fates_[row] = Fate::consumed;
      continue;
    }
    record.first_survivor = std::min(record.first_survivor, block.let_go);
    if (role == Role::forward ? passes.is_dropped_output(block)
                              : role == Role::other && passes.is_passing_result(block))
      fates_[row] = Fate::dropped_output;
  }

  // A block whose pass never ended goes the way that its site's earlier blocks all went. Where the job tells
  // of what such a pass keeps, the rest needs no such precedent.
  for (const EventRange pass : passes.cut_short) {
    for (size_t row = table.first_born_from(pass.begin), end = table.first_born_from(pass.end); row < end;
         ++row) {
      const BlockLifetime& block = table.blocks[row];
      if (!block.in_nested_heap || block.site == 0 || !block.exists_at(pass.end)) continue;
      const Role role = site_of(block).role;
      const bool would_be_told =
          (role == Role::backward && knows_parameters_) || (role == Role::optimizer && knows_state);
      const SiteRecord& record = records[block.site];
      if (record.all_consumed_before(pass.end) ||
          (would_be_told && pass.end != range.end && record.none_survived_before(pass.end)))
        fates_[row] = Fate::consumed;
    }
  }
}

const CallSite& Categories::site_of(const BlockLifetime& block) const {
  if (block.memory == Memory::variable) return sites_.of_variable(table_.contexts[block.context]);
  const CallSite*& known = by_site_[block.site];
  if (!known) known = &sites_.of(table_.sites[block.site]);
  return *known;
}

Category Categories::of(size_t row) const {
  const std::optional<Category> known = told(row);
  return known ? *known : inferred(row);
}

// A fact says how a block is used. In a few cases its origin says more about why it is there.
std::optional<Category> Categories::told(size_t row) const {
  const BlockLifetime& block = table_.blocks[row];
  const Role role = site_of(block).role;
  if (role == Role::gathering) return std::nullopt;
  switch (block.role) {
    case BlockRole::buffer:
      return role == Role::kv_cache ? Category::kv_cache : Category::parameters;
    case BlockRole::parameter:
      return Category::parameters;
    case BlockRole::gradient:
      return Category::gradients;
    case BlockRole::optimizer_state:
      return Category::optimizer_state;
    case BlockRole::communication:
      return Category::communication;
    case BlockRole::temporary:
      return Category::temporaries;
    case BlockRole::weight_copy:
      return Category::weight_copies;
    case BlockRole::input:
      if (role == Role::kv_cache) return std::nullopt;
      // If the backward pass frees it, autograd alone had kept it.
      return fates_[row] == Fate::consumed && !is_pass(role) ? Category::activations : Category::inputs;
    case BlockRole::saved: {
      // Autograd also saves weights, which no module may have been seen to hold.
      const bool may_be_weight =
          role == Role::module_set_up || (fates_[row] == Fate::lasting && !is_pass(role));
      return may_be_weight ? std::nullopt : std::optional(Category::activations);
    }
    default:
      return std::nullopt;
  }
}

Category Categories::inferred(size_t row) const {
  const BlockLifetime& block = table_.blocks[row];
  const bool consumed = fates_[row] == Fate::consumed;
  const CallSite& site = site_of(block);
  const Role role = site.role;
  if (role == Role::workspace) return Category::workspace;
  if (role == Role::communication || role == Role::gathering) return Category::communication;
  // The rules below are about the passes of PyTorch, which a compiled program does not show.
  if (!holds_tensor(block, site) || terms_of(table_.heap(block.heap)).is_arena) return Category::other;
  switch (role) {
    case Role::forward:
      return consumed || fates_[row] == Fate::dropped_output ? Category::temporaries : Category::activations;
    case Role::backward:
      return consumed ? Category::temporaries : Category::gradients;
    case Role::optimizer:
      return consumed ? Category::temporaries : Category::optimizer_state;
    case Role::recomputation:
      return Category::activations;
    case Role::kv_cache:
      return Category::kv_cache;
    case Role::module_set_up:
      return Category::parameters;
    default:
      if (consumed) return Category::activations;
      if (fates_[row] == Fate::dropped_output && block.role != BlockRole::saved) return Category::temporaries;
      // A data set has a constructor too.
      const bool may_be_model = has_modules_ || may_make_parameter(site);
      const bool is_weight =
          role == Role::constructor && block.birth_step == kSetUp && !knows_parameters_ && may_be_model;
      return is_weight ? Category::parameters : Category::other;
  }
}

Category CategoryLookAhead::of(uint64_t born, uint64_t moment) {
  while ((!categories_ || scan_.stretch().end < moment) && scan_.next())
    categories_.emplace(scan_.table(), scan_.stretch(), sites_);
  const size_t row = scan_.table().first_born_from(born);
  const bool is_known = row < scan_.table().blocks.size() && scan_.table().blocks[row].born == born;
  return is_known ? categories_->of(row) : Category::other;
}

}  // namespace gpumemtrace
