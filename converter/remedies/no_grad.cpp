// Graphs that no backward pass will use. The trace tells where it can, and the job's source where it cannot.
#include <fmt/core.h>

#include <algorithm>

#include "converter/analysis/frame_text.h"
#include "converter/remedies/holder_names.h"
#include "converter/remedies/offer.h"
#include "format/base/values.h"

namespace gpumemtrace {
namespace {

using Purpose = Reading::Purpose;

bool starts_backward(const std::string& line) {
  return contains_any(line, {"backward(", "autograd.grad(", ".fit(", "trainer.train("});
}

// For a call whose graph the trace has never seen go. It is unlike training if it is new after several
// backward passes, or has been repeated without one.
Purpose purpose_by_code(const CallSite& site, bool is_unlike_training) {
  bool has_source = false, is_in_files = false, follows_eval = false;
  for (const ResolvedFrame* frame : frames_outside_modules(site)) {
    const auto source = read_around(*frame);
    if (source && std::ranges::any_of(source->ahead, starts_backward)) return Purpose::training;
    follows_eval |= source && source->follows_eval;
    has_source |= source.has_value();
    is_in_files |= source && std::ranges::any_of(source->other, starts_backward);
    const std::string name = frame->name.substr(frame->name.rfind('.') + 1);
    if (contains_any(name, {"eval", "valid", "predict", "infer", "generate"}) ||
        is_any(name, {"test", "test_step"}))
      return Purpose::inference;
    if (!is_unlike_training && (contains_any(name, {"train"}) || name == "fit")) return Purpose::training;
  }
  return is_unlike_training || follows_eval || (has_source && !is_in_files) ? Purpose::inference
                                                                            : Purpose::unknown;
}

}  // namespace

std::map<Digest, Purpose> find_purposes(const Situation& job) {
  struct Record {
    const KnownBlock* first = nullptr;
    bool was_differentiated = false, was_dropped = false, is_live = false;
  };
  std::map<Digest, Record> records;
  std::set<uint32_t> with_backward;
  for (const KnownBlock& block : job.blocks) {
    if (block->is_backward()) with_backward.insert(block.round);
    if (!job.is_saved(block) || block->is_backward()) continue;
    Record& record = records[block->caller];
    if (!record.first) record.first = &block;
    record.is_live |= block.is_in_use_at(job.now);
    if (block.let_go >= job.script.events.end) continue;
    const KnownBlock* before = job.newest_before(block.let_go);
    if (before && (*before)->is_backward()) {
      record.was_differentiated = true;
    } else if (!job.failed_rounds.contains(block.round) && (block.round < job.round || !job.is_oom())) {
      record.was_dropped = true;
    }
  }
  const KnownBlock* newest = job.newest_before(job.now + (job.request ? 1 : 0));
  const bool is_in_backward = newest && (*newest)->is_backward();
  std::map<Digest, Purpose> purposes;
  for (const auto& [caller, record] : records) {
    if (!record.is_live) continue;
    const KnownBlock& first = *record.first;
    Purpose& purpose = purposes[caller];
    if (record.was_differentiated || (is_in_backward && first.round == job.round)) {
      purpose = Purpose::training;
    } else if (!job.knows_roles) {
      purpose = Purpose::unknown;
    } else if (record.was_dropped && (first.call || job.last_in_call.empty())) {
      purpose = Purpose::inference;
    } else {
      const auto trained_rounds =
          std::distance(with_backward.begin(), with_backward.lower_bound(first.round));
      purpose = purpose_by_code(*first->site, trained_rounds > 1 || job.round > first.round + 2);
    }
  }
  return purposes;
}

void offer_no_grad(const Situation& job, const Reading& reading, Offers& offers) {
  if (!job.knows_roles) return;
  for (const Purpose purpose : {Purpose::inference, Purpose::unknown}) {
    const auto is_needless = [&](const KnownBlock& block) {
      return job.is_saved(block) && reading.purpose_of(block) == purpose;
    };
    const KnownBlocks saved = job.needed(is_needless);
    auto of_model = std::ranges::find_if(saved, [](auto* block) { return block->call.has_value(); });
    // Code without modules saves its weights too, which are oldest.
    if (job.last_in_call.empty() && !saved.empty()) of_model = std::prev(saved.end());
    if (of_model == saved.end() || (purpose == Purpose::unknown && !job.is_oom())) continue;
    ListedEdits edits;
    for (const KnownBlock& block : job.blocks) {
      if (is_needless(block) && !block.is_held_by_variable()) edits.free_at(block, job.after_next_use(block));
    }
    const std::string call = call_of_model(*(**of_model)->site);
    const bool is_sure = purpose == Purpose::inference;
    offers.push_back(
        {{.remedy = "no_grad",
          .burden = !is_sure               ? Burden::doubt
                    : reading.keeps_graphs ? Burden::rewrite
                                           : Burden::one_line,
          .evidence = fmt::format("Autograd has saved {} for the call at {}{}.", format_size(bytes_of(saved)),
                                  call, is_sure ? ", which no backward pass follows" : ""),
          .change = fmt::format("{} the call at {} under torch.no_grad(). model.eval() does not do that.",
                                is_sure ? "Put" : "If no backward() follows, put", call),
          .edit = std::move(edits)}});
  }
}

}  // namespace gpumemtrace
