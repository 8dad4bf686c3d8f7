// A change that would apply to a job, before it is priced. Each family of remedies has a file of its own.
#pragma once

#include <algorithm>

#include "converter/remedies/situation.h"

namespace gpumemtrace {

// How much a change asks of the user, least first.
enum class Burden : uint8_t {
  one_line,     // and neither results nor speed suffer
  rewrite,      // of one part, with the same results
  large_doubt,  // the job may need what would go, but it is more than a whole pass takes
  recomputing,
  less_at_once,
  doubt,
  other_results,
  more_devices,
  other_method,
};

struct Offer {
  std::string remedy;  // a fixed word, for scripts
  Burden burden = Burden::one_line;
  std::string cause = "live_tensors";  // these two are a Finding's
  std::string evidence;
  std::string change;
  bool is_estimate = false;  // the edit only approximates what the job would do

  // Edits only ever shrink a block or its life, so any of them can be combined.
  std::function<void(const KnownBlock&, BlockEdit&)> edit;
  std::optional<std::string> conf;
  bool lifts_limit = false;
  uint64_t room = 0;  // that others would give up on the device
  std::vector<uint64_t> empty_cache_at;
  uint64_t later_bytes = 0;  // that the change itself needs later in the step
};

// One remedy in strengths that rise. The first that is enough counts.
using Ladder = std::vector<Offer>;
using Offers = std::vector<Ladder>;

// For an edit that lists its blocks.
class ListedEdits {
 public:
  void free_at(const KnownBlock& block, uint64_t event) { of(block).free_at = event; }
  void resize(const KnownBlock& block, uint64_t bytes) { of(block).bytes = bytes; }

  void operator()(const KnownBlock& block, BlockEdit& edit) const {
    const auto found = edits_.find(block.number);
    if (found == edits_.end()) return;
    edit = {std::min(edit.bytes, found->second.bytes), std::min(edit.free_at, found->second.free_at)};
  }

 private:
  BlockEdit& of(const KnownBlock& block) {
    return edits_.try_emplace(block.number, BlockEdit{block.requested}).first.value();
  }

  HashMap<uint32_t, BlockEdit> edits_;
};

// What the families must agree on, and what one leaves to the next.
struct Reading {
  enum class Purpose : uint8_t { training, inference, unknown };

  bool has(Purpose purpose) const {
    return std::ranges::any_of(purposes, [&](const auto& entry) { return entry.second == purpose; });
  }
  // Nothing where autograd keeps nothing for the code that made the block.
  std::optional<Purpose> purpose_of(const KnownBlock& block) const {
    const auto found = purposes.find(block->caller);
    return found == purposes.end() ? std::nullopt : std::optional(found->second);
  }
  bool may_be_for_backward(const KnownBlock& block) const {
    return purpose_of(block).value_or(Purpose::inference) != Purpose::inference;
  }

  // Of the code that calls a model, by BlockTraits::caller: whether a backward pass follows.
  std::map<Digest, Purpose> purposes;
  std::set<uint32_t> stale;  // the blocks that some remedy lets go of
  KnownBlocks growing;       // those of them that the job goes on adding to
  bool keeps_graphs = false;
  bool piles_up_models = false;
  bool follows_plan = false;  // the request is part of a first step whose optimizer is known
  bool holds_failed_attempt = false;
  KnownBlocks logits;          // of this round, with the request
  uint64_t coming_logits = 0;  // in float32, where the pass has not reached them
};

std::map<Digest, Reading::Purpose> find_purposes(const Situation& job);

// In this order.
void offer_freezing(const Situation& job, Reading& reading, Offers& offers);
void offer_releases(const Situation& job, Reading& reading, Offers& offers);
void offer_idle_releases(const Situation& job, Reading& reading, Offers& offers);
void offer_allocator_changes(const Situation& job, Offers& offers);
void offer_room(const Situation& job, Offers& offers);
void offer_no_grad(const Situation& job, const Reading& reading, Offers& offers);
void offer_autocast_cache(const Situation& job, Offers& offers);
void offer_optimizer_foreach(const Situation& job, const Reading& reading, Offers& offers);
void offer_bucket_views(const Situation& job, Offers& offers);
void offer_sharding_by_layer(const Situation& job, Offers& offers);
void offer_chunked_loss(const Situation& job, Reading& reading, Offers& offers);
void offer_fused_attention(const Situation& job, Offers& offers);
void offer_checkpointing(const Situation& job, const Reading& reading, Offers& offers);
void offer_less_at_once(const Situation& job, const Reading& reading, Offers& offers);
void offer_smaller_model(const Situation& job, const Reading& reading, Offers& offers);

// For what the job may need: whether it matters more than all that its current pass holds.
Burden burden_of_doubt(const Situation& job, uint64_t bytes);

}  // namespace gpumemtrace
