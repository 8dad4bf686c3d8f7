// Memory that the job keeps by mistake: a failed attempt's, garbage, and what piles up from round to round.
#include <fmt/ranges.h>

#include <algorithm>

#include "converter/analysis/frame_text.h"
#include "converter/remedies/holder_names.h"
#include "converter/remedies/offer.h"
#include "format/base/values.h"

namespace gpumemtrace {
namespace {

bool holder_has(const KnownBlock& block, std::string_view part) {
  return block.holder && block.holder->path.find(part) != std::string::npos;
}

uint64_t viewed_bytes(const KnownBlock& block) {
  return std::min(block.holder ? block.holder->viewed_bytes.value_or(kNever) : kNever, block.requested);
}

// A function that pads as it joins has one line for equal lengths and another for the rest.
bool joins_alike(const CallSite& site, const CallSite& other) {
  if (site.identity == other.identity) return site.operator_name == other.operator_name;
  const auto innermost = [](const CallSite& of) -> std::string_view {
    const auto frame = std::ranges::find_if(of.frames, [](auto* one) { return one->python; });
    return frame == of.frames.end() ? std::string_view() : (*frame)->name;
  };
  return site.role == Role::other && contains_any(innermost(other), {"concat"}) &&
         innermost(site) == innermost(other);
}

// Large pieces fill a device in too few turns for a run of rising sizes. So this goes by one join, of an
// earlier round's result of the same code and a model's latest output.
const CallSite* find_joining(const Situation& job) {
  if (!job.is_oom()) return nullptr;
  const auto is_join = [](const KnownBlock& block) {
    return block->site->role == Role::other && block->told == BlockRole::unknown &&
           (block->site->operator_name == "aten::cat" || has_function(*block->site, {"concat"}));
  };
  const KnownBlocks joins = job.needed(is_join);
  if (joins.empty() || job.last_in_call.empty()) return nullptr;
  const KnownBlock& whole = largest_of(joins);
  const auto next_call = std::ranges::lower_bound(job.last_in_call, whole.born, {}, &KnownBlock::born);
  if (next_call == job.last_in_call.begin()) return nullptr;
  const KnownBlock& latest = **std::prev(next_call);
  const KnownBlock *before = nullptr, *piece = nullptr;
  for (const KnownBlock& block : job.blocks) {
    if (!block.is_in_use_at(whole.born) || !block->is_data() || block->shape.empty()) continue;
    const bool is_earlier = block.call ? block.call < latest.call
                                       : block.born < latest.born && joins_alike(*block->site, *whole->site);
    const KnownBlock*& largest = is_earlier ? before : piece;
    if ((is_earlier || block.call == latest.call) && (!largest || block.requested > largest->requested))
      largest = &block;
  }
  // Two models' results are joined once, but one model's again and again.
  const bool is_of_loop = before && piece && (!before->call || (*before)->operation == (*piece)->operation);
  const bool adds_up =
      is_of_loop && (*before)->shape.back() == (*piece)->shape.back() &&
      whole.requested >= before->requested + piece->requested &&
      whole.requested <= 2 * std::max(before->requested, piece->requested) + piece->requested;
  // The join of a whole list leaves its pieces alive, and is a pile's business.
  const bool is_replaced =
      before && (whole.size == 0 ? !holder_has(*before, "[*]") || joins_alike(*(*before)->site, *whole->site)
                                 : !before->is_in_use_at(job.now));
  return adds_up && is_replaced ? whole->site : nullptr;
}

class StaleFinder {
 public:
  StaleFinder(const Situation& job, Reading& reading, Offers& offers)
      : job_(job), reading_(reading), offers_(offers) {}

  void find_failed_attempts() {
    // A retry may use a part of the same batch.
    const bool has_new_batch = std::ranges::any_of(job_.live, [&](const KnownBlock* block) {
      return (*block)->told == BlockRole::input && block->round == job_.round;
    });
    const KnownBlocks held = take([&](const KnownBlock& block) {
      if (block.holder) return holder_has(block, "traceback of");
      return job_.failed_rounds.contains(block.round) && block.round < job_.round && block->is_data() &&
             (block.call || (has_new_batch && block->told == BlockRole::input));
    });
    if (held.empty()) return;
    reading_.holds_failed_attempt = true;
    const std::string name = largest_of(held).holder ? ": " + holder_name(held) : "";
    add(until_round_ends(held), "stale_tensors",
        fmt::format("An earlier exception's traceback still holds {} from the call that failed{}.",
                    format_size(bytes_of(held)), name),
        "Retry after the `except` block and not inside it, and keep str(error) in place of the exception, "
        "so that its traceback goes. gc.collect() frees one that is in a cycle.");
  }

  void find_garbage() {
    const KnownBlocks held =
        take([](const KnownBlock& block) { return holder_has(block, "that is garbage"); });
    if (held.empty()) return;
    add(until_round_ends(held), "reference_cycle",
        fmt::format("{} is garbage that waits for Python's collector: {}.", format_size(bytes_of(held)),
                    holder_name(held)),
        fmt::format("Break the reference cycle around {}, or call gc.collect() after dropping it.",
                    holder_name(held)));
  }

  // As by `all = torch.cat([all, more])`.
  void find_regrown() {
    const std::optional<Regrowth>& regrowth = job_.rank.regrowth;
    const CallSite* site =
        regrowth && regrowth->site->role == Role::other ? regrowth->site : find_joining(job_);
    if (!site) return;
    const auto is_regrown = [&](const KnownBlock& block) { return joins_alike(*block->site, *site); };
    const KnownBlocks held = job_.needed(is_regrown);
    // Batches that get longer are no collection.
    if (held.empty() ||
        std::ranges::any_of(held, [](auto* block) { return (*block)->told != BlockRole::unknown; }))
      return;
    ListedEdits edits;
    for (const KnownBlock& block : job_.blocks) {
      if (is_regrown(block)) edits.resize(block, 0);
    }
    take(is_regrown);
    reading_.growing.insert(reading_.growing.end(), held.begin(), held.end());
    add(std::move(edits), "growing_tensors",
        fmt::format("Tensors that keep growing hold {}: {}.", format_size(bytes_of(held)), holder_name(held)),
        has_file(*site, {"/transformers/trainer"})
            ? "Set eval_accumulation_steps=1 in the TrainingArguments, so that predictions move to the CPU, "
              "or shrink them with preprocess_logits_for_metrics."
            : fmt::format("Move each piece to the CPU before it joins {}, or limit their length.",
                          holder_name(held)));
  }

  // One operation's results from several rounds are alive together.
  void find_piles() {
    std::map<std::pair<Digest, const ModuleName*>, KnownBlocks> by_operation;
    for (const KnownBlock* block : job_.live) {
      if ((*block)->is_data() && !reading_.stale.contains(block->number))
        by_operation[{(*block)->operation, (*block)->module}].push_back(block);
    }
    std::map<std::string, Pile> piles;
    for (const auto& [key, series] : by_operation) {
      std::set<uint32_t> rounds;
      for (const KnownBlock* block : series) rounds.insert(block->round);
      const bool leaks = job_.is_of_leak(*series.front()) && series.size() > 1;
      // Two at once are a loop's variable and its next value. A job that got by may keep more on purpose.
      if (!leaks && (!job_.is_oom() || rounds.size() < 3)) continue;
      const KnownBlock& typical = *series[(series.size() - 1) / 2];
      // Without roles, a line that makes both saved tensors and temporaries may count all as the latter.
      const bool seems_saved =
          !job_.knows_roles && typical.call && leaks && std::ranges::any_of(job_.rank.leaks, &Leak::is_graph);
      const bool in_graph =
          typical.holder ? typical.is_held_by_graph() : job_.is_saved(typical) || seems_saved;
      Pile& pile = piles[typical.holder ? holder_root(typical) : in_graph ? "" : typical->site->line];
      pile.is_growing |= leaks || *rounds.rbegin() + 2 >= job_.round;
      pile.is_sure |= leaks || !job_.is_in_plain_loop;
      add_series(series, in_graph, pile);
    }
    for (auto& [name, pile] : piles) {
      // A plain loop may be setting up a few buffers, and be about to end.
      if (!pile.is_sure && 2 * bytes_of(pile.blocks) < bytes_of(job_.live)) continue;
      add_pile(pile);
    }
  }

  // Whole models, as from a search for hyperparameters or a list of the best so far.
  void find_piled_models() {
    // The newest of them may be the one in training.
    std::set<const ModuleName*> running;
    for (const KnownBlock& block : job_.blocks) {
      if (block->category == Category::parameters && block.is_in_use_at(job_.now)) running.clear();
      if (block.call && block.round + 1 >= job_.round && block.born < job_.now)
        std::ranges::copy(block.makers(), std::inserter(running, running.end()));
    }
    std::map<std::string, KnownBlocks> by_holder;
    for (const KnownBlock* block : job_.live) {
      if ((*block)->is_model_state() && holder_has(*block, "[*]") && !reading_.stale.contains(block->number))
        by_holder[holder_root(*block)].push_back(block);
    }
    for (const auto& [name, blocks] : by_holder) {
      std::set<int64_t> steps;
      for (const KnownBlock* block : blocks) {
        if ((*block)->category == Category::parameters) steps.insert(job_.script.step_at(block->born));
      }
      if (steps.size() < 3) continue;
      const KnownBlocks old = take([&](const KnownBlock& block) {
        return std::ranges::binary_search(blocks, &block) && !running.contains(block->module);
      });
      if (old.empty()) continue;
      reading_.growing.insert(reading_.growing.end(), old.begin(), old.end());
      add(until_round_ends(old), "leak",
          fmt::format("A leak: models from {} different steps hold {}. They are held by {}.", steps.size(),
                      format_size(bytes_of(old)), quoted_holder(name)),
          fmt::format("Keep each model in {} on the CPU or on disk, or drop it and its optimizer.",
                      quoted_holder(name)));
    }
  }

  // A container holds results of several calls, each of another model.
  void find_collections() {
    if (!job_.is_oom()) return;
    std::map<std::string, Pile> piles;
    for (const KnownBlock* block : job_.live) {
      const bool is_earlier = block->call && *block->call + 1 < job_.last_in_call.size();
      if (!is_earlier || !(*block)->is_data() || job_.is_saved(*block) || !holder_has(*block, "[*]") ||
          block->is_held_by_graph() || reading_.stale.contains(block->number))
        continue;
      Pile& pile = piles[holder_root(*block)];
      pile.blocks.push_back(block);
      pile.edits.free_at(*block, job_.end_of_call(*block->call));
    }
    for (auto& [name, pile] : piles) {
      pile.is_growing = pile.is_sure = true;
      if (pile.blocks.front()->call != pile.blocks.back()->call) add_pile(pile);
    }
  }

 private:
  struct Pile {
    KnownBlocks blocks;
    ListedEdits edits;
    uint64_t graph_bytes = 0;
    bool is_growing = false;
    bool is_sure = false;
  };

  template <typename Wanted>
  KnownBlocks take(Wanted wanted) {
    KnownBlocks taken;
    for (const KnownBlock* block : job_.live) {
      if (wanted(*block) && reading_.stale.insert(block->number).second) taken.push_back(block);
    }
    return taken;
  }

  ListedEdits until_round_ends(const KnownBlocks& blocks) const {
    ListedEdits edits;
    for (const KnownBlock* block : blocks)
      edits.free_at(*block, std::min(job_.end_of_round(block->round), job_.now - 1));
    return edits;
  }

  // Each block would last as long as the loop's own variables keep it.
  void add_series(const KnownBlocks& series, bool in_graph, Pile& pile) const {
    const KnownBlock& first = *series.front();
    const bool has_variable = !leaves_no_variable(*first->site, first.holder ? first.holder->path : "");
    auto next = series.begin();
    for (auto place = series.begin(); place != series.end(); ++place) {
      const KnownBlock& block = **place;
      const bool has_own_round = block.round > 0;
      next = std::find_if(std::max(next, place + 1), series.end(), [&](const KnownBlock* later) {
        return !has_own_round || later->round > block.round;
      });
      const bool is_inner = block.call && job_.last_in_call[*block.call] != &block;
      uint64_t end = kNever;
      if (is_inner && !in_graph && !job_.is_saved(block)) {
        end = job_.after_next_use(block);
      } else if (!has_variable || (is_inner && !in_graph)) {
        end = job_.end_of_round(block.round);
      }
      if (next != series.end())
        end = std::min(end, (*next)->call ? job_.end_of_call(*(*next)->call) : (*next)->born + 1);
      pile.edits.free_at(block, end);
      pile.blocks.push_back(&block);
      pile.graph_bytes += in_graph ? block.size : 0;
    }
  }

  // A graph goes by its newest variable, but it is the one that each turn hands to the next that chains it.
  std::string with_carriers(const Pile& pile, const std::string& owner) const {
    std::set<Digest> statements;
    for (const KnownBlock* block : pile.blocks) statements.insert((*block)->site->identity);
    std::set<std::string> carriers;
    for (const KnownBlock* block : job_.live) {
      if (!block->is_held_by_variable() || !(*block)->is_data()) continue;
      if (statements.contains((*block)->site->identity) && carries_over(*(*block)->site, block->holder->path))
        carriers.insert(graph_owner(*block));
    }
    carriers.erase(owner);
    carriers.erase("");
    return carriers.empty() ? owner : fmt::format("{} and {}", fmt::join(carriers, ", "), owner);
  }

  void add_pile(Pile& pile) {
    uint64_t viewed = 0;
    for (const KnownBlock* block : pile.blocks) {
      reading_.stale.insert(block->number);
      viewed += viewed_bytes(*block);
      if (pile.is_growing) reading_.growing.push_back(block);
    }
    const uint64_t bytes = bytes_of(pile.blocks);
    const std::string name = holder_names(pile.blocks), line = main_line(pile.blocks);
    const bool knows_holder = largest_of(pile.blocks).holder != nullptr;
    const auto cycle = std::ranges::find(job_.rank.findings, "reference_cycle", &Finding::cause);
    if (cycle != job_.rank.findings.end() && cycle->evidence.find(line) != std::string::npos)
      return add(std::move(pile.edits), "reference_cycle", cycle->evidence, cycle->advice);
    std::string kept = "results", change;
    if (knows_holder && largest_of(pile.blocks).holder->path == kExportHolder) {
      change = kAdviceForExports;
    } else if (pile.graph_bytes > bytes - pile.graph_bytes) {
      const KnownBlock& example = largest_of(pile.blocks);
      // Where each call's result is the next one's input, there is no one place to detach.
      reading_.keeps_graphs |= !example.holder || !job_.rank.failed_call ||
                               !is_read_at(*job_.rank.failed_call, example.holder->path);
      kept = "autograd graphs";
      const bool trains = reading_.purpose_of(example) == Reading::Purpose::training &&
                          job_.script.step_at(pile.blocks.front()->born) == job_.script.step_at(job_.now);
      std::string owner = graph_owner(example);
      if (owner.empty())
        owner = "what " + (example.call ? "the call at " + call_of_model(*example->site) : line) + " returns";
      if (!holder_has(example, "[*]")) owner = with_carriers(pile, owner);
      change =
          fmt::format("Keep only .item() or {} in {}, so that each graph goes.{}",
                      holder_has(example, "[*].grad_fn") ? ".detach().cpu()" : ".detach()", owner,
                      trains ? " If one backward() needs them all, call it after each part instead." : "");
    } else if (holder_has(largest_of(pile.blocks), " in GenerationMixin.")) {
      change =
          "Call generate() without output_scores, output_logits, output_hidden_states and output_attentions, "
          "which keep tensors for every token.";
    } else if (viewed <= bytes - viewed) {
      kept = "whole storages";
      change = fmt::format("Store .clone() of each view in {}: they show only {} of what they keep.", name,
                           format_size(viewed));
    } else {
      change =
          knows_holder
              ? fmt::format(
                    "Store .cpu() or .item() in {} in place of each tensor, or drop them when done with.",
                    name)
              : fmt::format("Keep {} on the CPU, or drop each when done with.", name);
      // So the join of them all would be there too.
      const KnownBlock* request = job_.request;
      if (request && contains_any((*request)->site->operator_name, {"aten::cat", "aten::stack"}) &&
          request->requested <= bytes && 2 * request->requested > bytes)
        pile.edits.resize(*request, 0);
    }
    // A plain loop may keep its results on purpose.
    add(std::move(pile.edits), pile.is_sure ? "leak" : "live_tensors",
        fmt::format("{} {} of earlier {} hold {}, most from {}.{}", pile.is_sure ? "A leak:" : "The", kept,
                    job_.is_in_plain_loop ? "turns of a loop" : "calls", format_size(bytes), line,
                    knows_holder ? " They are held by " + name + "." : ""),
        std::move(change));
  }

  void add(ListedEdits edits, const char* cause, std::string evidence, std::string change) {
    offers_.push_back({{.remedy = "release_held",
                        .cause = cause,
                        .evidence = std::move(evidence),
                        .change = std::move(change),
                        .edit = std::move(edits)}});
  }

  const Situation& job_;
  Reading& reading_;
  Offers& offers_;
};

}  // namespace

void offer_releases(const Situation& job, Reading& reading, Offers& offers) {
  StaleFinder finder(job, reading, offers);
  finder.find_failed_attempts();
  finder.find_garbage();
  finder.find_regrown();
  finder.find_piles();
  finder.find_piled_models();
  finder.find_collections();
}

}  // namespace gpumemtrace
