#include "converter/remedies/outlook.h"

#include <algorithm>
#include <cmath>

namespace gpumemtrace {
namespace {

using Expectations = std::vector<Outlook::Expected>;

// How much longer than so far a loop of unknown length is taken to run, and one that leaks.
constexpr double kLoopGoesOn = 0.5;
constexpr uint64_t kPileGoesOn = 2;

void expect(Expectations& list, const KnownBlocks& blocks, double times, uint64_t at) {
  for (const KnownBlock* block : blocks) list.push_back({block, times, at});
}

double ratio(uint64_t part, uint64_t whole) {
  return whole == 0 ? 1 : static_cast<double>(part) / static_cast<double>(whole);
}

// The same request in the latest round that got past it.
const KnownBlock* find_precedent(const Situation& job) {
  std::map<uint32_t, KnownBlocks> by_round;
  for (const KnownBlock& block : std::span(job.blocks).subspan(job.script.old_blocks)) {
    if (block->operation == (*job.request)->operation && !job.failed_rounds.contains(block.round))
      by_round[block.round].push_back(&block);
  }
  const size_t place = by_round[job.round].size() - 1;
  for (auto round = std::next(by_round.rbegin()); round != by_round.rend(); ++round) {
    if (place < round->second.size()) return round->second[place];
  }
  return nullptr;
}

// What is made once is there already, unless the job is making a model again.
bool recurs(const Situation& job, const KnownBlock& block) {
  if ((*job.request)->category == Category::parameters) return true;
  return block->is_data() || block->category == Category::gradients || !block.is_in_use_at(job.now);
}

// How much larger this round's tensors are than that one's.
double scale_from(const Situation& job, const KnownBlock& precedent) {
  uint64_t then = 0, now = 0;
  for (const KnownBlock& block : job.blocks) {
    if (job.scaling->power_of(block) == 0 || (!block.call && !block->is_backward() && block.size != 0))
      continue;
    then += block.round == precedent.round && block.born <= precedent.born ? block.requested : 0;
    now += block.round == job.round ? block.requested : 0;
  }
  return now == 0 ? 1 : ratio(now, then);
}

// The highest moment from the precedent to its round's end, if what goes with the batch had that weight.
uint64_t top_after(const Situation& job, const KnownBlock& precedent, double weight) {
  std::vector<std::pair<uint64_t, double>> changes;
  const uint64_t from = precedent.born + 1, end = job.end_of_round(precedent.round);
  for (const KnownBlock& block : job.blocks) {
    if (block.born >= end || block.let_go < from || !recurs(job, block)) continue;
    const double bytes = static_cast<double>(block.size) * (job.scaling->power_of(block) > 0 ? weight : 1);
    if (block.born >= from) changes.emplace_back(block.born, bytes);
    if (block.let_go < end) changes.emplace_back(block.let_go, -bytes);
  }
  std::ranges::sort(changes);
  double level = 0, highest = 0;
  uint64_t top = from;
  for (const auto& [event, bytes] : changes) {
    level += bytes;
    if (level <= highest) continue;
    highest = level;
    top = event + 1;
  }
  return top;
}

// What that round gained and lost from the precedent to the moment `top`.
Expectations follow_precedent(const Situation& job, const KnownBlock& precedent, uint64_t top, double scale) {
  Expectations list;
  const uint64_t from = precedent.born + 1;
  for (const KnownBlock& block : job.blocks) {
    const bool before = block.is_in_use_at(from), after = block.is_in_use_at(top);
    if (before == after || !recurs(job, block)) continue;
    if (block->category == Category::gradients) {
      // New ones take the place of those that are alive now, unless a remedy frees those.
      if (after) list.push_back({&block, 1, top});
      if (after && block.is_in_use_at(job.now)) list.push_back({&block, -1, job.now});
      continue;
    }
    const double times = job.scaling->power_of(block) > 0 ? scale : 1;
    list.push_back({&block, after ? times : -times, after ? top : from});
  }
  return list;
}

// The layers that a pass has not reached will keep as much as those that it has.
void follow_layers(const Situation& job, const KnownBlocks& kept, Expectations& list) {
  std::map<std::string, std::set<std::string>> all, reached;
  for (const KnownBlock* block : job.live) {
    const std::string& layer = (*block)->layer;
    if ((*block)->category == Category::parameters && !layer.empty()) all[fold_layers(layer)].insert(layer);
  }
  const bool is_backward = (*job.request)->is_backward();
  for (const KnownBlock& block : job.blocks) {
    if (block.round != job.round || block->layer.empty() ||
        !(is_backward ? block->is_backward() : block->is_forward()))
      continue;
    const std::string folded = fold_layers(block->layer);
    if (all[folded].contains(block->layer)) reached[folded].insert(block->layer);
  }
  for (const KnownBlock* block : kept) {
    const std::string folded = fold_layers((*block)->layer);
    if (const size_t count = reached[folded].size())
      list.push_back({block, ratio(all[folded].size() - count, count), job.now});
  }
}

// Each operation of an optimizer runs once for every gradient.
void follow_optimizer(const Situation& job, Expectations& list) {
  const uint64_t gradients = bytes_of(job.needed_of(Category::gradients));
  std::map<Digest, KnownBlocks> by_operation;
  for (const KnownBlock* block : job.needed([&](const KnownBlock& block) {
         return block->site->role == Role::optimizer && block.round == job.round && block.requested > 8 &&
                (block->category == Category::optimizer_state ||
                 block->site->operator_name.starts_with("aten::_foreach"));
       }))
    by_operation[(*block)->operation].push_back(block);
  for (const auto& [operation, blocks] : by_operation)
    expect(list, blocks, std::max(ratio(gradients, bytes_of(blocks)) - 1, 0.0), job.now);
}

void follow_first_pass(const Situation& job, const Reading& reading, Expectations& list) {
  const KnownBlock& request = *job.request;
  const auto is_current = [&](const KnownBlock& block) { return block.round == job.round; };
  const KnownBlocks saved = job.needed([&](auto& block) { return is_current(block) && job.is_saved(block); });
  if (request->site->role == Role::optimizer) return follow_optimizer(job, list);
  if (request->is_backward()) {
    follow_layers(job, job.needed_of(Category::gradients), list);
    return expect(list, saved, -1, job.now);
  }
  if (!reading.logits.empty()) {
    // A cross-entropy's backward pass has the log-probabilities, their gradient and the logits' at once.
    constexpr double kLogitsAtOnce = 3;
    const KnownBlock& widest = largest_of(reading.logits);
    const auto count = std::ranges::count(reading.logits, widest.requested, &KnownBlock::requested);
    return expect(list, {&widest}, std::max(kLogitsAtOnce - static_cast<double>(count), 0.0), job.now);
  }
  if (request.call) {
    follow_layers(job, job.needed([&](const KnownBlock& block) {
      return block.call == request.call &&
             (job.is_saved(block) || block->category == Category::weight_copies ||
              block->category == Category::kv_cache);
    }),
                  list);
    if (list.empty()) expect(list, saved, kLoopGoesOn, job.now);
    return;
  }
  // As when a model is loaded.
  const KnownBlocks alike = job.needed([&](const KnownBlock& block) {
    return request->category == Category::parameters
               ? block->category == Category::parameters && is_current(block)
               : block->operation == request->operation;
  });
  if (alike.size() <= 2) return;
  // A copy of the weights goes on until it has them all.
  const bool is_copy = request->is_data() && std::ranges::all_of(alike, [&](const KnownBlock* block) {
                         return job.is_like_weight(*block);
                       });
  const uint64_t weights = bytes_of(job.needed_of(Category::parameters));
  expect(list, alike,
         is_copy && weights > bytes_of(alike) ? ratio(weights, bytes_of(alike)) - 1 : kLoopGoesOn, job.now);
}

// The rest of the first step, and the second one's forward pass beside the optimizer's state.
void follow_plan(const Situation& job, std::vector<Expectations>& tops) {
  const PlannedBlocks& plan = job.planned;
  const bool is_updating = (*job.request)->site->role == Role::optimizer;
  const auto is_of_pass = [&](const KnownBlock& block) {
    return block.round == job.round && !block->is_model_state() && block->category != Category::workspace &&
           (block.call || block->is_backward() || job.is_saved(block));
  };
  if (is_updating || (*job.request)->is_backward()) {
    Expectations& forward = tops.emplace_back();
    const uint64_t end = job.last_in_call.empty() ? 0 : job.last_in_call.back()->born + 1;
    for (const KnownBlock& block : job.blocks) {
      const bool is_needed = block.is_in_use_at(job.now) || &block == job.request;
      const bool goes = is_of_pass(block) || block->category == Category::gradients ||
                        (block->site->role == Role::optimizer && block->is_data());
      if (!goes || is_needed == block.is_in_use_at(end)) continue;
      forward.push_back({&block, is_needed ? -1.0 : 1.0, is_needed ? job.now : end});
    }
  }
  for (Expectations& top : is_updating ? std::span(tops).last(1) : std::span(tops)) {
    if (plan.state) expect(top, {plan.state}, 1, job.now);
  }
  Expectations& update = tops.emplace_back();
  for (const KnownBlock& block : job.unborn) expect(update, {&block}, 1, job.now);
  if (!is_updating) expect(update, job.needed(is_of_pass), -1, job.now);
}

uint64_t total_of(const Expectations& list, std::span<const BlockEdit> edits) {
  double bytes = 0;
  for (const auto& [like, times, at] : list) {
    const BlockEdit& edit = edits[like->number];
    if (edit.free_at > at) bytes += times * static_cast<double>(edit.bytes);
  }
  return std::llround(std::clamp(bytes, 0.0, 0x1p60));
}

}  // namespace

Outlook::Outlook(const Situation& job, const Reading& reading) : now_(job.now) {
  // What a remedy leaves of a pile is the loop's own variables, which do not grow.
  std::ranges::copy_if(reading.growing, std::back_inserter(piles_), [&](const KnownBlock* block) {
    return block->round + 1 < job.round || job.round == 0 || (*block)->site->operator_name == "aten::cat";
  });
  // A leak that no remedy knows how to stop goes on too.
  std::ranges::copy_if(job.live, std::back_inserter(piles_), [&](const KnownBlock* block) {
    return job.is_of_leak(*block) && !reading.stale.contains(block->number) && block->round + 1 < job.round;
  });
  if (!job.request) return;
  if (const std::optional<Regrowth>& regrowth = job.rank.regrowth) {
    const KnownBlocks caches = job.needed([&](const KnownBlock& block) {
      return block->site->identity == regrowth->site->identity && block->site->operator_name == "aten::cat" &&
             !reading.stale.contains(block.number);
    });
    expect(tops_.emplace_back(), caches, kLoopGoesOn, job.now);
  }
  const KnownBlock* precedent = find_precedent(job);
  has_precedent = precedent != nullptr;
  if (!precedent) {
    follow_first_pass(job, reading, tops_.emplace_back());
    // The next operator's result, or its gradient.
    const bool is_in_pass = job.request->call || (*job.request)->is_backward();
    if (is_in_pass && (*job.request)->is_data()) expect(tops_.emplace_back(), {job.request}, 1, job.now);
    // A workspace is asked for in the middle of an operator, whose result stands for the next one's.
    const bool is_workspace = (*job.request)->category == Category::workspace;
    if (is_workspace && !job.live.empty() && job.live.back()->call)
      expect(tops_.emplace_back(), {job.live.back()}, 1, job.now);
    if (reading.follows_plan) follow_plan(job, tops_);
    return;
  }
  // A remedy can move the highest point, as from the end of the forward pass to the optimizer.
  const double scale = scale_from(job, *precedent);
  std::set<uint64_t> moments;
  for (const double weight : {scale, scale / 4, 0.0}) moments.insert(top_after(job, *precedent, weight));
  for (const uint64_t top : moments) tops_.push_back(follow_precedent(job, *precedent, top, scale));
  if (reading.follows_plan) follow_plan(job, tops_);
  const int64_t step = job.script.step_at(job.now);
  repeats_step = scale == 1 && job.request->requested == precedent->requested && !job.rank.regrowth &&
                 job.script.step_at(precedent->born) + 1 == step && job.recorded.whole_steps > 1;
}

uint64_t Outlook::bytes_with(std::span<const BlockEdit> edits) const {
  uint64_t bytes = 0;
  for (const Expectations& top : tops_) bytes = std::max(bytes, total_of(top, edits));
  return bytes + growth_with(edits);
}

uint64_t Outlook::growth_with(std::span<const BlockEdit> edits) const {
  uint64_t bytes = 0;
  // Smaller pieces only make a pile take longer.
  for (const KnownBlock* block : piles_) {
    const BlockEdit& edit = edits[block->number];
    if (edit.bytes != 0 && edit.free_at > now_) bytes += kPileGoesOn * block->requested;
  }
  return bytes;
}

}  // namespace gpumemtrace
