// A smaller batch, shorter inputs, or one large operation in parts.
#include <fmt/core.h>

#include <algorithm>

#include "converter/analysis/frame_text.h"
#include "converter/remedies/offer.h"
#include "format/base/values.h"

namespace gpumemtrace {
namespace {

constexpr uint64_t kMostParts = 1024;

// A request has no shape. One that is new, outside any pass, and no multiple of a tensor of the batch, is
// some other work: a flat copy of the gradients, say.
bool is_beside_passes(const Situation& job) {
  constexpr uint64_t kMostTimes = 1024;
  const KnownBlock* request = job.request;
  if (!request || (*request)->site->role != Role::other || !(*request)->is_data()) return false;
  return std::ranges::none_of(job.blocks, [&](const KnownBlock& block) {
    if (block.size == 0 || block.requested == 0) return false;
    const bool is_multiple =
        request->requested % block.requested == 0 && request->requested / block.requested <= kMostTimes;
    return block->operation == (*request)->operation ||
           (block.is_in_use_at(job.now) && job.scaling->power_of(block) > 0 &&
            (is_multiple || block.requested >= request->requested));
  });
}

// What keeps the samples of a step as many as they were, when the micro-batch goes from `before` to `after`.
std::string advice_on_accumulation(uint64_t before, uint64_t after) {
  return ", and multiply the steps of gradient accumulation by " +
         (before % after == 0
              ? std::to_string(before / after)
              : fmt::format("about {:.1f}", static_cast<double>(before) / static_cast<double>(after)));
}

void offer_smaller_batch(const Situation& job, const Reading& reading, Offers& offers) {
  // The job has just tried that, and it is the failed attempt that is in the way.
  if (reading.holds_failed_attempt || job.last_in_call.empty()) return;
  const KnownBlock* fixed = is_beside_passes(job) ? job.request : nullptr;
  const KnownBlocks growing = job.needed([&](const KnownBlock& block) {
    return &block != fixed && job.scaling->power_of(block) > 0 && !reading.stale.contains(block.number);
  });
  if (growing.empty()) return;
  const bool is_single = job.batch == 1;
  const bool has_length = std::ranges::any_of(
      growing, [](auto* block) { return (*block)->shape.size() > 2 && (*block)->shape[1] > 1; });
  if (is_single && !has_length) return;
  const bool trains = reading.has(Reading::Purpose::training);

  Offer offer{.remedy = is_single ? "shorter_input" : "smaller_batch",
              .burden = is_single ? Burden::other_results : Burden::less_at_once,
              .evidence = fmt::format("Tensors that grow with the {} take {}, most of it from {}.",
                                      is_single ? "input" : "batch", format_size(bytes_of(growing)),
                                      main_line(growing)),
              .is_estimate = true};
  const uint64_t cached = bytes_of(job.needed_of(Category::kv_cache));
  const bool is_of_cache = 2 * cached > bytes_of(growing);
  if (is_of_cache)
    offer.evidence = fmt::format("The KV cache, which grows with the batch and with each token, takes {}.",
                                 format_size(cached));
  Ladder& ladder = offers.emplace_back();
  const uint64_t whole = is_single || !job.batch ? 0 : *job.batch;
  if (is_of_cache && std::ranges::count(job.rank.findings, "growing_tensors", &Finding::cause) != 0)
    offer.cause = "growing_tensors";
  for (uint64_t parts = 2; parts <= (whole != 0 ? std::min(whole, kMostParts) : 8); parts *= 2) {
    const uint64_t size = whole / parts;
    if (is_single) {
      offer.change = fmt::format("The batch is 1 already, so cut the input to 1/{} of its size{}.", parts,
                                 trains || is_of_cache ? "" : ", or work on it in that many parts or tiles");
    } else {
      offer.change =
          fmt::format("Lower the micro-batch {}{}.",
                      whole != 0 ? fmt::format("from {} to {}", whole, size)
                                 : fmt::format("to {}% of its size, if it is above 1", 100 / parts),
                      !trains      ? ""
                      : whole != 0 ? advice_on_accumulation(whole, size)
                                   : advice_on_accumulation(parts, 1));
    }
    if (is_of_cache)
      offer.change += " An offloaded or quantized cache would help too, and so would shorter sequences.";
    const double factor =
        whole != 0 ? static_cast<double>(size) / static_cast<double>(whole) : 1 / static_cast<double>(parts);
    offer.edit = [scale = job.scaling->edit_for(factor), &reading, fixed](const KnownBlock& block,
                                                                          BlockEdit& edit) {
      if (&block == fixed) return;
      const uint64_t before = edit.bytes;
      if (block.call || block.is_held_by_graph() || !reading.stale.contains(block.number)) scale(block, edit);
      edit.bytes = std::min(edit.bytes, before);
    };
    ladder.push_back(offer);
  }
}

// Any request gets through in parts, so this counts only where its line takes more than all the rest, or is
// no part of the model's work.
void offer_parts(const Situation& job, Offers& offers) {
  if (!job.request || !(*job.request)->is_data()) return;
  const CallSite& site = *(*job.request)->site;
  const auto function_of = [](const CallSite& of) -> std::string_view {
    const auto own =
        std::ranges::find_if(of.frames, [](auto* frame) { return frame->python && frame->package.empty(); });
    return own == of.frames.end() ? std::string_view() : (*own)->name;
  };
  const uint64_t last_call = job.last_in_call.empty() ? 0 : job.last_in_call.back()->born;
  const auto is_of_line = [&](const KnownBlock& block) {
    if (&block == job.request) return true;
    if (block.round != job.round || !block->is_data() || job.is_saved(block)) return false;
    // One calculation may take several lines, with results of one size.
    const bool is_sibling = block.requested == job.request->requested && block.born > last_call &&
                            !function_of(site).empty() && function_of(*block->site) == function_of(site);
    return is_sibling || (block->site->identity == site.identity && !block.holder);
  };
  const KnownBlocks large = job.needed(is_of_line);
  const uint64_t bytes = bytes_of(large), rest = bytes_of(job.live) + job.request->requested - bytes;
  const bool is_beside = !job.last_in_call.empty() && is_beside_passes(job);
  if (bytes <= rest && !is_beside) return;
  Ladder& ladder = offers.emplace_back();
  for (uint64_t parts = 2; parts <= kMostParts; parts *= 2) {
    ListedEdits edits;
    for (const KnownBlock* block : large) edits.resize(*block, block->requested / parts);
    ladder.push_back(
        {.remedy = "split_request",
         .burden = Burden::doubt,
         .evidence = fmt::format(
             "{} needs {} at once, {}.", site.line, format_size(bytes),
             bytes > rest ? "which is more than all other tensors hold" : "outside the model's passes"),
         .change =
             bytes > rest
                 ? fmt::format(
                       "Check the shape at {}, as for an unintended broadcast, or do that work in {} parts.",
                       site.line, parts)
                 : fmt::format("Do the work at {} in {} parts, or on the CPU.", site.line, parts),
         .is_estimate = true,
         .edit = std::move(edits),
         .later_bytes = bytes / parts});  // the calculation may be only half done
  }
}

// An elementwise operator has been given a column and a row of one length, as a prediction and its target
// are.
void offer_fixed_shape(const Situation& job, Offers& offers) {
  if (!job.request) return;
  std::set<uint64_t> columns, rows;
  for (const KnownBlock* block : job.live) {
    const std::span<const uint64_t> shape = (*block)->shape;
    if (!(*block)->is_data()) continue;
    if (shape.size() == 2 && shape[1] == 1 && block->call) columns.insert(shape[0]);
    if (shape.size() == 1) rows.insert(shape[0]);
  }
  for (const uint64_t length : columns) {
    const auto is_square = [&](const KnownBlock& block) {
      return block->is_data() && length > 1 && length < (1 << 30) &&
             (block.requested == 2 * length * length || block.requested == 4 * length * length ||
              block.requested == 8 * length * length);
    };
    const KnownBlocks squares = job.needed(is_square);
    if (!rows.contains(length) || squares.empty() || squares.back() != job.request ||
        !contains_any((*squares.front())->site->operator_name, {"aten::sub", "_loss"}))
      continue;
    ListedEdits edits;
    for (const KnownBlock& block : job.blocks) {
      if (is_square(block)) edits.resize(block, block.requested / length);
    }
    const std::string& line = (*squares.front())->site->line;
    offers.push_back(
        {{.remedy = "fix_shape",
          .evidence = fmt::format("{0} seems to broadcast [{1}, 1] against [{1}], which makes [{1}, {1}].",
                                  line, length),
          .change = fmt::format(
              "Give both operands at {} one shape, as with .squeeze(-1), unless all pairs are meant.", line),
          .is_estimate = true,
          .edit = std::move(edits)}});
  }
}

}  // namespace

void offer_less_at_once(const Situation& job, const Reading& reading, Offers& offers) {
  offer_smaller_batch(job, reading, offers);
  offer_parts(job, offers);
  offer_fixed_shape(job, offers);
}

}  // namespace gpumemtrace
