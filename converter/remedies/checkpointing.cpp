// Activation checkpointing: each stretch of a forward pass keeps only its result, and is run again later.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "converter/remedies/offer.h"
#include "format/base/values.h"

namespace gpumemtrace {
namespace {

using Stretches = std::vector<KnownBlocks>;

// The blocks of one call, by repeated layer.
Stretches by_layer(const KnownBlocks& call) {
  Stretches layers;
  for (const KnownBlock* block : call) {
    if ((*block)->layer.empty()) continue;
    if (layers.empty() || (*layers.back().back())->layer != (*block)->layer) layers.emplace_back();
    layers.back().push_back(block);
  }
  return layers;
}

// Of equal length, and as many as each is long, which keeps least.
Stretches by_count(const Situation& job, const KnownBlocks& call) {
  const auto saved = std::ranges::count_if(call, [&](auto* block) { return job.is_saved(*block); });
  const auto length = std::lround(std::sqrt(static_cast<double>(saved)));
  Stretches stretches(1);
  int64_t count = 0;
  for (const KnownBlock* block : call) {
    stretches.back().push_back(block);
    if (job.is_saved(*block) && ++count % length == 0) stretches.emplace_back();
  }
  std::erase_if(stretches, [](const KnownBlocks& stretch) { return stretch.empty(); });
  return length > 1 ? stretches : Stretches();
}

class Checkpointer {
 public:
  explicit Checkpointer(const Situation& job) : job_(job) {}

  void add_call(const KnownBlocks& call, bool may_cut_anywhere) {
    Stretches stretches = by_layer(call);
    const bool has_layers = std::ranges::any_of(stretches, [&](const KnownBlocks& layer) {
      return std::ranges::count_if(layer, [&](auto* block) { return job_.is_saved(*block); }) > 1;
    });
    if (!has_layers) stretches = may_cut_anywhere ? by_count(job_, call) : Stretches();
    for (const KnownBlocks& stretch : stretches) {
      const KnownBlocks saved = saved_in(stretch);
      if (saved.empty()) continue;
      // The backward pass brings back one stretch at a time, and the last one first.
      const bool is_recomputed = job_.is_oom() ? job_.newest_before(job_.now + 1)->traits->is_backward() &&
                                                     saved.front()->is_in_use_at(job_.now) &&
                                                     !saved.back()->is_in_use_at(job_.now)
                                               : &stretch == &stretches.back();
      if (!is_recomputed) drop(stretch, saved);
      if (!saved.front()->is_in_use_at(job_.now)) continue;
      largest = std::max(largest, bytes_of(saved));
      live_bytes += bytes_of(saved);
      example = saved.front();
      pieces = has_layers ? 0 : stretches.size();
    }
  }

  ListedEdits edits;
  uint64_t largest = 0, live_bytes = 0;
  const KnownBlock* example = nullptr;
  size_t pieces = 0;  // 0 when it goes by layers

 private:
  KnownBlocks saved_in(const KnownBlocks& stretch) const {
    KnownBlocks saved;
    std::ranges::copy_if(stretch, std::back_inserter(saved),
                         [&](auto* block) { return job_.is_saved(*block); });
    return saved;
  }

  void drop(const KnownBlocks& stretch, const KnownBlocks& saved) {
    const KnownBlock& result = *stretch.back();
    const bool is_running =
        job_.request && result.call == job_.request->call && result.number + 1 >= job_.request->number;
    for (const KnownBlock* block : saved) {
      if (block->is_held_by_variable() || (block == &result && !is_running)) continue;
      // A result that autograd did not save would be kept now. An edit cannot prolong a life, so another
      // block stands in for it.
      if (!is_running && !job_.is_saved(result) && !result.is_in_use_at(job_.now) &&
          block == &largest_of(saved)) {
        edits.resize(*block, result.requested);
      } else {
        edits.free_at(*block, job_.after_next_use(*block));
      }
    }
  }

  const Situation& job_;
};

}  // namespace

void offer_checkpointing(const Situation& job, const Reading& reading, Offers& offers) {
  std::map<uint32_t, KnownBlocks> calls;
  bool is_on = false;
  for (const KnownBlock& block : job.blocks) {
    is_on |= block->is_checkpointed;
    if (block.call && block.size != 0 && block->is_data() && !block->is_checkpointed &&
        reading.may_be_for_backward(block))
      calls[*block.call].push_back(&block);
  }
  Checkpointer checkpointer(job);
  for (const auto& [number, call] : calls) checkpointer.add_call(call, !is_on);
  if (!checkpointer.example) return;

  const KnownBlock& example = *checkpointer.example;
  const std::string layers = fold_layers(example->layer);
  std::string change =
      fmt::format("Run {} under torch.utils.checkpoint.checkpoint(..., use_reentrant=False).",
                  checkpointer.pieces == 0
                      ? layers == "*" ? "each of the model's layers" : fmt::format("each layer `{}`", layers)
                      : fmt::format("the model in {} pieces, each", checkpointer.pieces));
  if (checkpointer.pieces == 0 && has_file(*example->site, {"/transformers/models/"}))
    change =
        "Call model.gradient_checkpointing_enable(), which takes effect after model.train(). With the "
        "Trainer, set gradient_checkpointing=True.";
  offers.push_back({{.remedy = "checkpointing",
                     .burden = Burden::recomputing,
                     .evidence = fmt::format("Activations that are saved for the backward pass hold {}.",
                                             format_size(checkpointer.live_bytes)),
                     .change = std::move(change),
                     .is_estimate = true,
                     .edit = std::move(checkpointer.edits),
                     .later_bytes = checkpointer.largest}});
}

}  // namespace gpumemtrace
