// Memory that lies idle: a second copy of the weights, a model that is not run, the last round's results.
// A trace shows no reads, so each sentence says on what condition it holds.
#include <fmt/core.h>

#include <algorithm>

#include "converter/analysis/frame_text.h"
#include "converter/remedies/holder_names.h"
#include "converter/remedies/offer.h"
#include "format/base/values.h"

namespace gpumemtrace {
namespace {

class IdleFinder {
 public:
  IdleFinder(const Situation& job, Reading& reading, Offers& offers)
      : job_(job), reading_(reading), offers_(offers) {
    for (const KnownBlock& block : job.blocks) {
      if (block.born > job.now) break;
      if (block.call) {
        for (const ModuleName* maker : block.makers()) last_calls_[maker] = &block;
      }
      if (block.call && block.round == job.round && !first_of_pass_) first_of_pass_ = &block;
      if (block->is_backward()) last_backward_ = &block;
    }
  }

  void find_idle_models() {
    const auto is_parameter = [](const KnownBlock& block) {
      return block.holder && block->category == Category::parameters && block->module;
    };
    const auto models = group(is_parameter);
    const bool is_loading = job_.request && (*job_.request)->site->role == Role::module_set_up;
    for (auto [name, blocks] : models) {
      std::set<const ModuleName*> modules;
      const KnownBlock* last_call = nullptr;
      for (const KnownBlock* block : blocks) {
        modules.insert((*block)->module);
        const KnownBlock* call = last_calls_[(*block)->module];
        if (call && (!last_call || call->born > last_call->born)) last_call = call;
      }
      // One that has not run since the newest parameters were made has been replaced.
      const KnownBlocks all = job_.needed_of(Category::parameters);
      const bool is_replaced = last_call && last_call->born < all.back()->born &&
                               (is_loading || !modules.contains((*all.back())->module));
      // A CUDA graph that is replayed allocates nothing.
      if (last_call && job_.script.lanes[last_call->lane].pool != 0) continue;
      const bool is_unused = models.size() > 1 && first_of_pass_ &&
                             (!last_call || job_.script.step_at(last_call->born) + 1 < job_.rank.moment.step);
      if (!is_replaced && !is_unused && last_call) add_waiting_model(name, modules, *last_call);
      if ((!is_replaced && !is_unused) || is_being_read(*blocks.front())) continue;
      const auto has_same_holder = [&root = name](const KnownBlock& block) {
        return block.holder && holder_root(block) == root;
      };
      // The modules are not all known if the model went while they were being named.
      blocks = job_.needed([&](const KnownBlock& block) {
        return block.size != 0 && block->is_model_state() &&
               (modules.contains(block->module) || has_same_holder(block));
      });
      const bool has_optimizer_apart = std::ranges::any_of(blocks, [&](auto* block) {
        return (*block)->category == Category::optimizer_state && !has_same_holder(*block);
      });
      // One that is never called may be a moving average.
      add(blocks, last_call ? last_call->born + 1 : 0,
          is_replaced ? Burden::one_line
          : last_call ? Burden::rewrite
                      : burden_of_doubt(job_, bytes_of(blocks)),
          fmt::format("The model {} holds {} and {}.", quoted_holder(name), format_size(bytes_of(blocks)),
                      !last_call    ? "has not been called"
                      : is_replaced ? "has not been called since another was made"
                                    : "was not called in this step or the last"),
          fmt::format("Delete {}{} once it is done with, or keep it on the CPU until it is needed.",
                      quoted_holder(name), has_optimizer_apart ? " and its optimizer" : ""));
    }
  }

  // The same code has made parameters again since these were last used. That needs no holder and no module,
  // which a model that lived only briefly may lack.
  void find_superseded_models() {
    if (!job_.is_oom()) return;
    // A generation is a run of parameters with no model call between.
    std::vector<KnownBlocks> generations;
    bool has_run = true;
    for (const KnownBlock& block : job_.blocks) {
      has_run |= block.call.has_value();
      if (block->category != Category::parameters || block.call ||
          (!block.is_in_use_at(job_.now) && &block != job_.request))
        continue;
      if (std::exchange(has_run, false)) generations.emplace_back();
      generations.back().push_back(&block);
    }
    if (generations.size() < 2) return;
    const uint64_t newest = generations.back().front()->born;
    std::set<Digest> made_again;
    for (const KnownBlock* block : generations.back()) made_again.insert((*block)->operation);
    std::set<const ModuleName*> kept;
    std::set<uint32_t> old;
    std::set<uint64_t> starts;
    for (const KnownBlocks& generation : std::span(generations).first(generations.size() - 1)) {
      for (const KnownBlock* block : generation) {
        const KnownBlock* call = (*block)->module ? last_calls_[(*block)->module] : nullptr;
        if (!made_again.contains((*block)->operation) || (call && call->born > newest)) {
          kept.insert((*block)->module);
          continue;
        }
        old.insert(block->number);
        starts.insert(generation.front()->born);
      }
    }
    const KnownBlocks blocks = job_.needed([&](const KnownBlock& block) {
      const bool is_its_state = block->is_model_state() && block->category != Category::parameters &&
                                (!block->module || !kept.contains(block->module));
      return !old.empty() && block.born < newest && block.born >= *starts.begin() &&
             (old.contains(block.number) || is_its_state) && !reading_.stale.contains(block.number);
    });
    if (blocks.empty() || !old.contains(blocks.front()->number)) return;
    ListedEdits edits;
    for (const KnownBlock* block : blocks) {
      const auto next = starts.upper_bound(block->born);
      edits.free_at(*block, next == starts.end() ? newest : *next);
    }
    const KnownBlock& first = *blocks.front();
    add(blocks, std::move(edits), Burden::one_line,
        starts.size() > 1
            ? fmt::format("A leak: {} earlier models from {} still hold {}.", starts.size(),
                          first->site->line, format_size(bytes_of(blocks)))
            : fmt::format(
                  "An earlier model from {} still holds {}, and has not been called since another was made.",
                  first->site->line, format_size(bytes_of(blocks))),
        first.holder
            ? fmt::format("Delete {} before the next model is made.", quoted_holder(holder_root(first)))
            : "Before the next model is made, delete the last one, its optimizer and any loss or output "
              "that has its graph, and call gc.collect().");
    if (starts.size() == 1) return;
    reading_.growing.insert(reading_.growing.end(), blocks.begin(), blocks.end());
    reading_.piles_up_models = true;
    offers_.back().front().cause = "leak";
  }

  // Made outside any pass, before this one.
  void find_idle_data() {
    const auto is_idle = [&](const KnownBlock& block) {
      const bool is_batch = block->told == BlockRole::input && job_.scaling->power_of(block) > 0;
      const Role role = block->site->role;
      const bool is_unowned = block->category == Category::parameters && block->told == BlockRole::unknown &&
                              block.holder && job_.knows_roles &&
                              block.holder->path.find("parameters()") == std::string::npos;
      return (block->is_data() || is_unowned) && !is_batch && block->told != BlockRole::saved &&
             !block.is_held_by_graph() && role != Role::forward && !block->is_backward() &&
             role != Role::optimizer && (!first_of_pass_ || block.born < first_of_pass_->born);
    };
    std::multiset<uint64_t> weights;
    for (const KnownBlock* block : job_.live) {
      if ((*block)->category == Category::parameters && !is_idle(*block)) weights.insert(block->requested);
    }
    const auto is_copy = [&](const KnownBlock& block) {
      if (is_gathering_for_caller(block->site->frames))
        return std::ranges::any_of(
            weights, [&](uint64_t shard) { return shard != 0 && block.requested % shard == 0; });
      return weights.contains(block.requested) ||
             (!job_.parameter_sizes.contains(block.requested) && job_.is_like_weight(block));
    };
    for (const auto& [name, blocks] : group(is_idle)) {
      uint64_t matched = 0;
      for (const KnownBlock* block : blocks) matched += is_copy(*block) ? block->size : 0;
      const uint64_t bytes = bytes_of(blocks);
      const std::string holder = holder_name(blocks), line = largest_of(blocks)->site->line;
      const bool is_several = blocks.size() > 1 || weights.size() == 1;
      const bool is_being_made = job_.request && (*job_.request)->site->line == line &&
                                 (*job_.request)->is_data() && is_copy(*job_.request) &&
                                 blocks.back()->round == job_.round;
      if (is_several && matched > bytes - matched && is_being_made) {
        ListedEdits edits;
        for (const KnownBlock* block : blocks) edits.resize(*block, 0);
        edits.resize(*job_.request, 0);
        add(blocks, std::move(edits), Burden::one_line,
            fmt::format("{} is making a second copy of the weights: {} so far.", line, format_size(bytes)),
            fmt::format(
                "Make the copy at {} on the CPU, with map_location=\"cpu\" or with .cpu() of each tensor.",
                line));
      } else if (is_several && matched > bytes - matched) {
        const bool is_average = contains_any(name, {"ema", "EMA", "shadow", "average", "master"});
        add(blocks, blocks.back()->born + 1, is_average ? burden_of_doubt(job_, bytes) : Burden::one_line,
            fmt::format("A second copy of the weights takes {}: {}, from {}.", format_size(bytes), holder,
                        line),
            fmt::format("Delete {} once it has been used, or keep it on the CPU, as with {}.",
                        blocks.front()->holder ? quoted_holder(name) : holder,
                        is_gathering_for_caller(largest_of(blocks)->site->frames)
                            ? ".cpu() of each gathered tensor"
                            : "map_location=\"cpu\""));
      } else if (job_.is_oom() && blocks.front()->holder) {
        const bool is_old = first_of_pass_ && (job_.round == 0 || blocks.back()->round < job_.round);
        const CallSite& failed = *job_.rank.failed_call;
        if (!is_old &&
            (is_being_read(*blocks.front()) || is_read_later(failed, blocks.front()->holder->path)))
          continue;
        add(blocks, blocks.back()->born + 1, is_old ? burden_of_doubt(job_, bytes) : Burden::doubt,
            fmt::format("{} holds {}, from {}.", holder, format_size(bytes), line),
            fmt::format("If {} is not needed here, delete it. Or keep it on the CPU, and move over a part at "
                        "a time.",
                        holder));
      }
    }
  }

  // A loop's variable keeps its value until the next one is complete.
  void find_leftovers() {
    const auto is_left = [&](const KnownBlock& block) {
      const bool is_result = block.call || block.is_held_by_graph() || job_.is_saved(block);
      // What is extended by each call is that call's state.
      return is_result && block->is_data() && block.round < job_.round && !awaits_backward(block) &&
             !is_being_read(block) && block->site->operator_name != "aten::cat";
    };
    for (const auto& [name, blocks] : group(is_left)) {
      std::set<Digest> operations;
      for (const KnownBlock* block : blocks) operations.insert((*block)->operation);
      // What is made once, such as a table of positions, is a cache.
      const bool recurs = std::ranges::any_of(job_.blocks, [&](const KnownBlock& block) {
        return block.round != blocks.front()->round && operations.contains(block->operation);
      });
      const bool is_output = std::ranges::any_of(blocks, [&](const KnownBlock* block) {
        return block->is_held_by_graph() || (block->call && job_.last_in_call[*block->call] == block);
      });
      if (!recurs && !is_output) continue;
      add_each_round(
          blocks, [&](const KnownBlock& block) { return operations.contains(block->operation); },
          fmt::format("{} is left from an earlier call: {}, from {}.", format_size(bytes_of(blocks)),
                      holder_name(blocks), largest_of(blocks)->site->line),
          fmt::format("Unless it is read again, delete {} before the model's next call.",
                      blocks.front()->holder ? quoted_holder(name)
                                             : "the variable that keeps " + holder_name(blocks)));
    }
  }

  void find_old_gradients() {
    if (!last_backward_ || job_.script.step_at(last_backward_->born) == job_.script.step_at(job_.now)) return;
    const KnownBlocks old = job_.needed([&](const KnownBlock& block) {
      // Those of DDP's buckets and of flat buffers do not go with .grad.
      return block.size != 0 && block->category == Category::gradients &&
             block->site->role == Role::backward && (job_.is_oom() || block.let_go != kNever) &&
             !reading_.stale.contains(block.number);
    });
    if (old.empty()) return;
    add_each_round(
        old, [](const KnownBlock& block) { return block->category == Category::gradients; },
        fmt::format("The last step's gradients, {}, are still there.", format_size(bytes_of(old))),
        "Call optimizer.zero_grad(set_to_none=True) right after optimizer.step().", /*until_step_ends=*/true);
  }

 private:
  // One stage of a pipeline, while another runs.
  void add_waiting_model(const std::string& name, const std::set<const ModuleName*>& modules,
                         const KnownBlock& last_call) {
    const bool has_successor = std::ranges::any_of(job_.live, [&](const KnownBlock* block) {
      const auto call = last_calls_.find((*block)->module);
      return (*block)->category == Category::parameters && call != last_calls_.end() && call->second &&
             call->second->born > last_call.born;
    });
    if (!job_.request || !job_.request->call || !has_successor) return;
    std::set<uint32_t> rounds;
    KnownBlocks weights;
    for (const KnownBlock& block : job_.blocks) {
      if (!modules.contains(block->module) && !block.may_be_of(modules)) continue;
      if (block.call) rounds.insert(block.round);
      if (block->category == Category::parameters && block.is_in_use_at(job_.now)) weights.push_back(&block);
      if (block->is_backward() || (job_.is_saved(block) && block.is_in_use_at(job_.now))) return;
    }
    if (is_being_read(*weights.front())) return;
    add(weights, last_call.born + 1,
        rounds.size() == 1 ? burden_of_doubt(job_, bytes_of(weights)) : Burden::doubt,
        fmt::format("The model {} holds {} while another one runs.", quoted_holder(name),
                    format_size(bytes_of(weights))),
        fmt::format("Move {} to the CPU after its call, or delete it if it is done with.",
                    quoted_holder(name)));
  }

  bool is_being_read(const KnownBlock& block) const {
    return block.holder && job_.rank.failed_call && is_read_at(*job_.rank.failed_call, block.holder->path);
  }

  bool awaits_backward(const KnownBlock& block) const {
    if (!job_.is_saved(block) && !block.is_held_by_graph()) return false;
    const bool may_train = reading_.purpose_of(block) != Reading::Purpose::inference;
    // A backward pass that is running has not passed it yet.
    const bool is_passed =
        last_backward_ && last_backward_->born > block.born && last_backward_->round < job_.round;
    return may_train && !is_passed;
  }

  // By holder, or else by line.
  template <typename Wanted>
  std::map<std::string, KnownBlocks> group(Wanted wanted) const {
    std::map<std::string, KnownBlocks> groups;
    for (const KnownBlock* block : job_.live) {
      if (!wanted(*block) || reading_.stale.contains(block->number)) continue;
      groups[block->holder ? holder_root(*block) : (*block)->site->line].push_back(block);
    }
    return groups;
  }

  template <typename Alike>
  void add_each_round(const KnownBlocks& blocks, Alike is_alike, std::string evidence, std::string change,
                      bool until_step_ends = false) {
    const auto edit = [&job = job_, is_alike = std::vector<bool>(mark(is_alike)), until_step_ends](
                          const KnownBlock& block, BlockEdit& changed) {
      if (block.number >= is_alike.size() || !is_alike[block.number]) return;
      const auto& steps = job.script.steps;
      const auto step = std::ranges::upper_bound(steps, block.born, {}, &Script::StepStart::event);
      const uint64_t end = !until_step_ends      ? job.end_of_round(block.round)
                           : step == steps.end() ? kNever
                                                 : step->event;
      changed.free_at = std::min(changed.free_at, end);
    };
    add(blocks, edit, Burden::one_line, std::move(evidence), std::move(change));
  }

  template <typename Wanted>
  std::vector<bool> mark(Wanted wanted) const {
    std::vector<bool> marks;
    for (const KnownBlock& block : job_.blocks) marks.push_back(wanted(block));
    return marks;
  }

  void add(const KnownBlocks& blocks, uint64_t from, Burden burden, std::string evidence,
           std::string change) {
    ListedEdits edits;
    for (const KnownBlock* block : blocks) edits.free_at(*block, std::max(from, block->born + 1));
    add(blocks, std::move(edits), burden, std::move(evidence), std::move(change));
  }

  void add(const KnownBlocks& blocks, decltype(Offer::edit) edit, Burden burden, std::string evidence,
           std::string change) {
    for (const KnownBlock* block : blocks) reading_.stale.insert(block->number);
    // In a job that got by, it is no fault.
    offers_.push_back({{.remedy = job_.is_oom() ? "release_held" : "release_sooner",
                        .burden = burden,
                        .cause = "stale_tensors",
                        .evidence = std::move(evidence),
                        .change = std::move(change),
                        .edit = std::move(edit)}});
  }

  const Situation& job_;
  Reading& reading_;
  Offers& offers_;
  std::map<const ModuleName*, const KnownBlock*> last_calls_;
  const KnownBlock *first_of_pass_ = nullptr, *last_backward_ = nullptr;
};

}  // namespace

void offer_idle_releases(const Situation& job, Reading& reading, Offers& offers) {
  IdleFinder finder(job, reading, offers);
  finder.find_idle_models();
  finder.find_superseded_models();
  finder.find_leftovers();
  finder.find_old_gradients();
  finder.find_idle_data();
}

Burden burden_of_doubt(const Situation& job, uint64_t bytes) {
  const KnownBlocks of_pass = job.needed([&](const KnownBlock& block) {
    return block.round == job.round && !block->is_model_state() && (block.call || block->is_backward());
  });
  return bytes > bytes_of(of_pass) ? Burden::large_doubt : Burden::doubt;
}

}  // namespace gpumemtrace
