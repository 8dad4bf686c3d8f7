// The facts from which remedies are chosen: a script that leads to a report's moment, and what is known of
// each of its blocks.
#pragma once

#include <span>

#include "converter/allocator/replay.h"
#include "converter/analysis/batch_scaling.h"
#include "converter/analysis/report.h"
#include "converter/remedies/source_hints.h"

namespace gpumemtrace {

// A module with parameters, and when a block may be its work.
struct Maker {
  const ModuleName* module = nullptr;
  EventRange while_current{0, kNever};
};

// What blocks of one kind have in common.
struct BlockTraits {
  bool is_model_state() const {
    return category == Category::parameters || category == Category::gradients ||
           category == Category::optimizer_state;
  }
  // Whether it is neither a model's nor a library's, and so the job's own code decides how long it lives.
  bool is_data() const {
    return !is_model_state() && category != Category::workspace && category != Category::communication &&
           category != Category::weight_copies && category != Category::kv_cache;
  }
  bool is_forward() const { return site->role == Role::forward; }
  bool is_backward() const { return site->role == Role::backward || site->role == Role::recomputation; }

  const CallSite* site = nullptr;
  Digest operation;  // its stack, operator and role: a library's workspace has a role of its own
  Digest caller;     // the part of its stack that is outside any module
  Category category = Category::other;
  BlockRole told = BlockRole::unknown;
  std::span<const uint64_t> shape;  // empty where it is unknown
  std::string dtype;
  const ModuleName* module = nullptr;
  std::vector<Maker> makers;  // several where compiled code tells only a name that models share
  std::string layer;          // "model.layers.3" for any module in that one
  bool is_checkpointed = false;
};

struct KnownBlock : ScriptedBlock {
  const BlockTraits* operator->() const { return traits; }
  bool is_in_use_at(uint64_t moment) const { return born < moment && moment <= let_go; }
  // The modules with parameters whose work it may be.
  std::vector<const ModuleName*> makers() const;
  bool may_be_of(const std::set<const ModuleName*>& modules) const;
  bool is_held_by_graph() const { return holder && holder->path.find(kGraphInHolder) != std::string::npos; }
  // Then it would stay although autograd let go of it.
  bool is_held_by_variable() const { return holder && !is_held_by_graph(); }

  uint32_t number = 0;  // its place in the script
  uint32_t round = 0;
  std::optional<uint32_t> call;  // the run of forward allocations that it is part of
  const BlockTraits* traits = nullptr;
  const Holder* holder = nullptr;  // only of those that are alive at the moment
};
using KnownBlocks = std::vector<const KnownBlock*>;

// What the first step has still to allocate, by the plan that the job's optimizers had. Each is one block
// that is in no script, and null if there is none.
struct PlannedBlocks {
  const KnownBlock *gradients = nullptr, *state = nullptr, *temporaries = nullptr;
  uint64_t trained = 0;  // the bytes of all parameters that get a gradient; 0 without a plan
  bool knows_state = false;
  std::set<const ModuleName*> untrained;  // their parameters require a gradient, but no optimizer has them
};

// A round is one turn of the job's innermost loop around a model: a step, a micro-batch or a batch of
// inference. It ends at a step's end, at a caught OOM, and when a model is called for the second time. A
// loop without a model has rounds only if it is where the job ran out.
class Situation {
 public:
  // The report must still have its blocks.
  Situation(const Trace& trace, const RankReport& rank, CallSites& sites);
  Situation(const Situation&) = delete;
  Situation& operator=(const Situation&) = delete;

  bool is_oom() const { return rank.moment.oom.has_value(); }
  // The event before which the round is over, or kNever.
  uint64_t end_of_round(uint32_t number) const;
  uint64_t end_of_call(uint32_t number) const { return last_in_call[number]->born + 1; }
  // When a block would go that only the next operator needs.
  uint64_t after_next_use(const KnownBlock& block) const;
  // The last one that was born before the event, or null.
  const KnownBlock* newest_before(uint64_t event) const;
  // By autograd, for a backward pass. Where the job did not tell, the category stands in.
  bool is_saved(const KnownBlock& block) const;
  // In size, or in shape, as a copy in another type is.
  bool is_like_weight(const KnownBlock& block) const;
  // Whether its stack is part of one of the report's leaks.
  bool is_of_leak(const KnownBlock& block) const { return leaking_stacks_.contains(block->site->identity); }
  // Those of `live`, with the request that failed.
  template <typename Wanted>
  KnownBlocks needed(Wanted wanted) const {
    KnownBlocks found;
    std::ranges::copy_if(live, std::back_inserter(found), [&](auto* block) { return wanted(*block); });
    if (request && wanted(*request)) found.push_back(request);
    return found;
  }
  KnownBlocks needed_of(Category category) const {
    return needed([&](const KnownBlock& block) { return block->category == category; });
  }

  const RankReport& rank;
  Script script;
  ReplayResult recorded;
  uint64_t now = 0;    // the moment: just before the request that failed, or just after the peak's
  uint32_t round = 0;  // of that
  std::vector<KnownBlock> blocks;       // like the script's
  KnownBlocks live;                     // in order of birth
  const KnownBlock* request = nullptr;  // null at a peak, and when other code than PyTorch's failed
  std::deque<KnownBlock> unborn;        // those of `planned`, numbered after the script's
  PlannedBlocks planned;
  KnownBlocks last_in_call;
  std::set<uint32_t> failed_rounds;  // that a caught OOM ended
  std::set<uint64_t> parameter_sizes;
  bool knows_roles = false;
  bool is_in_plain_loop = false;  // the request is made by a loop that calls no model
  std::optional<uint64_t> batch;  // of this round
  std::optional<BatchScaling> scaling;

 private:
  void identify_request(CallSites& sites);
  void describe_blocks(CallSites& sites);
  void find_makers();
  void find_rounds();
  std::vector<uint64_t> ends_between_unmarked_calls() const;
  std::vector<uint64_t> turns_of_last_loop() const;
  void find_batch();
  void read_plan(const RunSummary& summary);

  std::deque<BlockTraits> traits_;
  std::set<std::vector<uint64_t>> weight_shapes_;
  std::set<Digest> leaking_stacks_;
  CallSite update_site_{.role = Role::optimizer};
  std::vector<uint64_t> round_ends_;
};

// What they take up. A request that failed counts as asked for.
uint64_t bytes_of(const KnownBlocks& blocks);
const KnownBlock& largest_of(const KnownBlocks& blocks);
std::string main_line(const KnownBlocks& blocks);
// Whether a frame's function, or its file, has one of these in its name.
bool has_function(const CallSite& site, std::initializer_list<std::string_view> parts);
bool has_file(const CallSite& site, std::initializer_list<std::string_view> parts);

}  // namespace gpumemtrace
