// Gradients that need not exist: those that no optimizer uses, and those that DDP's buckets hold already.
#include <fmt/core.h>

#include <algorithm>

#include "converter/remedies/holder_names.h"
#include "converter/remedies/offer.h"
#include "format/base/values.h"

namespace gpumemtrace {
namespace {

bool is_own_gradient(const KnownBlock& block) {
  return block->category == Category::gradients && block->site->role == Role::backward;
}

// The part of their paths that all have, without a last piece that differs.
std::string common_path(const KnownBlocks& blocks) {
  std::string common = (*blocks.front())->module->path + ".";
  for (const KnownBlock* block : blocks) {
    const std::string path = (*block)->module->path + ".";
    common.erase(std::ranges::mismatch(common, path).in1, common.end());
  }
  const size_t end = common.rfind('.');
  return end == std::string::npos ? "" : common.substr(0, end);
}

// The modules that autograd works for in vain. zero_grad() drops only the gradients of its optimizer's
// parameters, so those of the others stay for ever. Before that can show, the optimizers' plan tells.
std::set<const ModuleName*> find_untrained(const Situation& job) {
  std::set<const ModuleName*> trained, untrained = job.planned.untrained;
  uint64_t last_cleared = 0;
  for (const KnownBlock& block : job.blocks) {
    const bool was_cleared = block->told == BlockRole::gradient && block.let_go < job.now;
    if (was_cleared) last_cleared = std::max(last_cleared, block.born);
    if (was_cleared || block->category == Category::optimizer_state) trained.insert(block->module);
  }
  for (const KnownBlock* block : job.live) {
    if (is_own_gradient(*block) && (*block)->module && block->let_go >= job.script.events.end &&
        job.script.step_at(block->born) < job.script.step_at(last_cleared))
      untrained.insert((*block)->module);
  }
  std::erase_if(untrained, [&](const ModuleName* module) { return trained.contains(module); });
  return untrained;
}

// What autograd would not save if those modules were frozen: nothing, until a pass reaches one that is
// trained.
struct NeedlessGraph {
  NeedlessGraph(const Situation& job, const std::set<const ModuleName*>& untrained) {
    std::set<const ModuleName*> trained;
    std::set<std::pair<std::string, std::string>> trained_names;
    for (const KnownBlock* block : job.live) {
      const ModuleName* module = (*block)->module;
      if ((*block)->category != Category::parameters || !module || untrained.contains(module)) continue;
      trained.insert(module);
      trained_names.emplace(module->path, module->type);
    }
    has_trained = !trained.empty();
    std::optional<uint32_t> round, round_with_graph;
    bool is_in_twin = false, has_met_untrained = false;
    for (const KnownBlock& block : job.blocks) {
      if (!block.call) continue;
      if (std::exchange(round, block.round) != block.round) is_in_twin = has_met_untrained = false;
      if (block.may_be_of(trained)) {
        round_with_graph = block.round;
        is_certain = true;
        is_in_twin = has_met_untrained = false;
      } else if (block.may_be_of(untrained) && !std::exchange(has_met_untrained, true)) {
        // A reference model gets the trained one's input, and not its output.
        is_in_twin = trained_names.contains({block->module->path, block->module->type});
        is_certain |= is_in_twin;
        has_twin |= is_in_twin;
      }
      if ((is_in_twin || round_with_graph != block.round) && has_met_untrained && job.is_saved(block) &&
          !block.is_held_by_variable())
        blocks.push_back(&block);
    }
  }

  KnownBlocks blocks;
  bool has_twin = false, has_trained = false;
  bool is_certain = false;  // until a trained module has run, a gradient may have to pass through to a prompt
};

}  // namespace

void offer_freezing(const Situation& job, Reading& reading, Offers& offers) {
  const std::set<const ModuleName*> untrained = find_untrained(job);
  const auto is_untrained = [&](const KnownBlock& block) { return untrained.contains(block->module); };
  const KnownBlocks weights = job.needed([&](const KnownBlock& block) {
    return block->category == Category::parameters && is_untrained(block);
  });
  if (weights.empty()) return;

  const NeedlessGraph graph(job, untrained);
  ListedEdits edits;
  const KnownBlocks unused =
      job.needed([&](const KnownBlock& block) { return is_own_gradient(block) && is_untrained(block); });
  // A request that failed has no module, but where none is trained it needs none.
  if (job.request && is_own_gradient(*job.request) && !graph.has_trained) edits.resize(*job.request, 0);
  for (const KnownBlock* block : unused) {
    edits.resize(*block, 0);
    reading.stale.insert(block->number);
  }

  // With no trained module on its way, a backward pass is for an input or a prompt, and needs the graph.
  const bool needs_graph = !graph.is_certain && (!unused.empty() || !graph.has_trained);
  KnownBlocks saved;
  for (const KnownBlock* block : needs_graph ? KnownBlocks() : graph.blocks) {
    // Where no backward pass follows at all, no_grad says it better.
    if (!reading.may_be_for_backward(*block)) continue;
    edits.free_at(*block, job.after_next_use(*block));
    if (block->is_in_use_at(job.now)) saved.push_back(block);
  }
  if (unused.empty() && saved.empty()) return;

  const std::string path = common_path(weights);
  const std::string root = holder_root(largest_of(weights));
  const bool has_own_name = !root.empty() && std::ranges::none_of(job.live, [&](const KnownBlock* block) {
    return (*block)->told == BlockRole::parameter && !is_untrained(*block) && holder_root(*block) == root;
  });
  const bool is_model = (has_own_name || graph.has_twin) && !saved.empty();
  const ModuleName& example = *largest_of(weights)->module;
  const std::string part =
      has_own_name   ? "the model " + quoted_holder(root)
      : is_model     ? "the model that is called at " + call_of_model(*saved.front()->traits->site)
      : path.empty() ? fmt::format("modules such as `{}` ({})", fold_layers(example.path), example.type)
                     : fmt::format("the module `{}`", path);
  offers.push_back(
      {{.remedy = is_model ? "no_grad" : "freeze",
        .burden = graph.is_certain || needs_graph ? Burden::one_line : Burden::doubt,
        .evidence = fmt::format("No optimizer trains {}, yet autograd keeps {} for it.", part,
                                format_size(bytes_of(unused) + bytes_of(saved))),
        .change = fmt::format("Call .requires_grad_(False) on {}{}, unless it is meant to be trained.", part,
                              is_model && graph.is_certain ? ", or run it under torch.no_grad()" : ""),
        .is_estimate = true,
        .edit = std::move(edits)}});
}

void offer_bucket_views(const Situation& job, Offers& offers) {
  const KnownBlocks buckets = job.needed([](const KnownBlock& block) {
    return !block->is_model_state() && !block->is_backward() && !block->is_forward() &&
           has_file(*block->site, {"/torch/nn/parallel/distributed.py"}) &&
           has_function(*block->site, {"_ddp_init_helper", "initialize_buckets", "rebuild_buckets"});
  });
  if (buckets.empty()) return;
  // As a view, a gradient is copied to its bucket and freed before the next node runs. One node makes two.
  KnownBlocks gradients;
  for (const KnownBlock& block : job.blocks) {
    if (is_own_gradient(block)) gradients.push_back(&block);
  }
  ListedEdits edits;
  KnownBlocks twice;
  for (const KnownBlock* block : gradients) {
    const auto later = std::span(job.blocks).subspan(block->number + 1);
    const auto next = std::ranges::find_if(later, [&](const KnownBlock& other) {
      return other->site->line != (*block)->site->line || other->module != (*block)->module;
    });
    if (next == later.end()) continue;
    edits.free_at(*block, next->born);
    if (block->is_in_use_at(job.now) && next->born < job.now) twice.push_back(block);
  }
  if (twice.size() <= 2) return;
  offers.push_back(
      {{.remedy = "bucket_view",
        .evidence = fmt::format("Gradients are there twice: {} in .grad, and {} in DDP's buckets.",
                                format_size(bytes_of(twice)), format_size(bytes_of(buckets))),
        .change = "Pass gradient_as_bucket_view=True to DistributedDataParallel.",
        .edit = std::move(edits)}});
}

}  // namespace gpumemtrace
