// Tensors that are far wider than a model's activations, and need not exist whole: logits and attention
// scores.
#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "converter/analysis/frame_text.h"
#include "converter/remedies/offer.h"
#include "format/base/values.h"

namespace gpumemtrace {
namespace {

constexpr uint64_t kLossChunks = 32;

uint64_t elements_of(const KnownBlock& block) {
  return std::accumulate(block->shape.begin(), block->shape.end(), uint64_t{1}, std::multiplies());
}

// In any of the usual types.
bool has_elements(const KnownBlock& request, uint64_t elements) {
  return request.requested == 2 * elements || request.requested == 4 * elements;
}

bool is_of_loss(const KnownBlock& block) {
  const CallSite& site = *block->site;
  return contains_any(site.operator_name, {"log_softmax", "nll_loss", "cross_entropy", "logsumexp"}) ||
         (site.site && contains_any(site.site->node, {"LogSoftmax", "NllLoss"}));
}

// The width of a layer whose results no other layer takes, and that is wider than all that are taken.
uint64_t find_vocabulary(const Situation& job) {
  uint64_t widest_result = 0, widest_operand = 0, of_loss = 0;
  for (const KnownBlock* block : job.live) {
    const std::span<const uint64_t> shape = (*block)->shape;
    if (shape.size() != 2 || (*block)->category != Category::parameters) continue;
    widest_result = std::max(widest_result, shape[0]);
    widest_operand = std::max(widest_operand, shape[1]);
  }
  if (widest_result > widest_operand) return widest_result;
  for (const KnownBlock& block : job.blocks) {
    if (block->shape.size() > 1 && is_of_loss(block)) of_loss = std::max(of_loss, block->shape.back());
  }
  return of_loss > widest_operand ? of_loss : 0;
}

// A request that failed has no shape. It is of the kind if it has as many elements as one that is.
template <typename Wanted>
bool is_like_any(const Situation& job, Wanted wanted) {
  return job.request && std::ranges::any_of(job.blocks, [&](const KnownBlock& block) {
           return block.round == job.round && block.size != 0 && wanted(block) &&
                  has_elements(*job.request, elements_of(block));
         });
}

// The request is for the product of a live matrix, and `width` gives its width from that one's shape.
template <typename Width>
bool is_product_of_width(const Situation& job, Width width) {
  if (!job.request ||
      !contains_any((*job.request)->site->operator_name, {"mm", "linear", "einsum", "matmul"}))
    return false;
  return std::ranges::any_of(job.live, [&](const KnownBlock* block) {
    const std::span<const uint64_t> shape = (*block)->shape;
    return block->round == job.round && (*block)->is_data() && shape.size() > 1 && shape.back() != 0 &&
           has_elements(*job.request, elements_of(*block) / shape.back() * width(shape));
  });
}

std::string change_for_attention(const CallSite& site) {
  if (has_function(site, {"scaled_dot_product"})) {
    return fmt::format(
        "scaled_dot_product_attention() at {} fell back to the kernel that stores the scores. Run it under "
        "sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]), which warns of the "
        "reason, and remove that.",
        site.line);
  }
  if (has_function(site, {"multi_head_attention_forward"}))
    return fmt::format(
        "Pass need_weights=False to the MultiheadAttention at {}, so that it never stores the scores.",
        site.line);
  if (has_file(site, {"/transformers/"}))
    return "Load the model with attn_implementation=\"sdpa\", which never stores the scores, and leave "
           "output_attentions off.";
  return fmt::format(
      "Use torch.nn.functional.scaled_dot_product_attention() at {}, which never stores the scores.",
      site.line);
}

}  // namespace

void offer_chunked_loss(const Situation& job, Reading& reading, Offers& offers) {
  const uint64_t vocabulary = find_vocabulary(job);
  if (vocabulary == 0) return;
  // Results that the job collects would be as large if the loss were made in chunks.
  std::set<const KnownBlock*> collected(reading.growing.begin(), reading.growing.end());
  std::erase_if(collected, [&](const KnownBlock* block) { return job.is_saved(*block); });
  const auto has_shape = [&](const KnownBlock& block) {
    return block->is_data() && block->told != BlockRole::input && block->shape.size() > 1 &&
           block->shape.back() == vocabulary && !collected.contains(&block);
  };
  const bool has_request =
      is_like_any(job, has_shape) || is_product_of_width(job, [&](auto /*shape*/) { return vocabulary; });
  const auto is_logits = [=, &job](const KnownBlock& block) {
    return &block == job.request ? has_request && !block->is_model_state()
                                 : has_shape(block) && block.size != 0;
  };
  const KnownBlocks logits =
      job.needed([&](const KnownBlock& block) { return is_logits(block) && block.round == job.round; });
  const bool has_loss = std::ranges::any_of(job.blocks, is_of_loss);
  const bool has_tokens = std::ranges::any_of(job.blocks, [](const KnownBlock& block) {
    return contains_any(block->site->operator_name, {"embedding", "index_select"});
  });
  const bool may_train = reading.has(Reading::Purpose::training) || reading.has(Reading::Purpose::unknown);
  // An encoder has a table as wide as its vocabulary too, but makes no logits.
  const bool is_language_model =
      job.request && std::ranges::any_of((*job.request)->site->frames, [](const ResolvedFrame* frame) {
        return contains_any(frame->class_name, {"CausalLM", "LMHead", "MaskedLM"});
      });
  for (const KnownBlock* block : job.live) {
    const bool is_tokens = (*block)->told == BlockRole::input && (*block)->dtype == "int64";
    if (is_tokens && has_tokens && logits.empty() && is_language_model)
      reading.coming_logits = std::max(reading.coming_logits, 4 * elements_of(*block) * vocabulary);
  }
  const bool is_converted = logits.size() > 1 && (*logits.front())->dtype != (*logits.back())->dtype;
  if (logits.empty() || (!has_loss && !has_tokens && !is_converted)) return;
  const uint64_t rows = largest_of(logits).requested / 4 / vocabulary;
  const uint64_t chunks = std::min(kLossChunks, rows);
  if (chunks < 2) return;
  if (may_train) reading.logits = logits;

  ListedEdits edits;
  for (const KnownBlock& block : job.blocks) {
    if (!is_logits(block)) continue;
    edits.resize(block, block.requested / chunks);
  }
  const KnownBlock& shown = *logits.front();
  offers.push_back(
      {{.remedy = "chunk_loss",
        .burden = Burden::rewrite,
        .evidence = fmt::format("The logits, {} wide, and their copies take {}, from {}.", vocabulary,
                                format_size(bytes_of(logits)), shown->site->line),
        .change =
            may_train || has_loss
                ? fmt::format("Compute the output layer and the loss in {} chunks of rows{}, or use a fused "
                              "linear cross-entropy such as Liger's.",
                              chunks, may_train ? ", each under torch.utils.checkpoint" : "")
                : fmt::format("Compute logits only for the positions that are used (logits_to_keep in "
                              "transformers), or in {} chunks of rows.",
                              chunks),
        .is_estimate = true,
        .edit = std::move(edits)}});
}

void offer_fused_attention(const Situation& job, Offers& offers) {
  const auto is_square = [](const KnownBlock& block) {
    const std::span<const uint64_t> shape = block->shape;
    return block->is_data() && shape.size() > 2 && shape.back() > 1 &&
           shape.back() == shape[shape.size() - 2];
  };
  // An image is square too, but is not the product of two narrower matrices.
  std::set<uint64_t> sizes;
  std::set<uint32_t> seen;
  bool has_softmax = job.request && (*job.request)->site->operator_name.ends_with("softmax");
  for (const KnownBlock& block : job.blocks) {
    if (!is_square(block) || !block->is_forward() || !seen.insert(block.kind).second) continue;
    if (has_function(*block->site, {"bmm"})) sizes.insert(elements_of(block));
    has_softmax |= has_function(*block->site, {"softmax", "ttention", "attn"});
  }
  const auto has_shape = [&](const KnownBlock& block) {
    return is_square(block) && block.size != 0 && sizes.contains(elements_of(block));
  };
  const bool is_first_product =
      job.request && has_function(*(*job.request)->site, {"bmm"}) &&
      (has_softmax || has_function(*(*job.request)->site, {"ttention", "attn", "Attn"})) &&
      std::ranges::any_of(job.live, [&](const KnownBlock* block) {
        // The queries may still be a view of [batch, length, width], or of that flattened.
        const std::span<const uint64_t> shape = (*block)->shape;
        const uint64_t length = shape.size() > 1 ? shape[shape.size() - 2] : 0;
        return block->round == job.round && (*block)->is_data() && length > 1 &&
               job.request->requested > block->requested && job.request->requested % length == 0 &&
               job.request->requested / length % length == 0;
      });
  if (!has_softmax && !is_first_product) return;
  const bool has_request = is_first_product || is_like_any(job, has_shape);
  const auto is_scores = [&](const KnownBlock& block) {
    return &block == job.request ? has_request : has_shape(block);
  };
  const KnownBlocks scores = job.needed(is_scores);
  if (scores.empty()) return;
  ListedEdits edits;
  for (const KnownBlock& block : job.blocks) {
    if (is_scores(block)) edits.resize(block, 0);
  }
  const CallSite& site = *largest_of(scores)->site;
  offers.push_back({{.remedy = "fused_attention",
                     .burden = Burden::rewrite,
                     .evidence = fmt::format(
                         "Attention scores, which grow with the square of the length, take {}, from {}.",
                         format_size(bytes_of(scores)), site.line),
                     .change = change_for_attention(site),
                     .is_estimate = true,
                     .edit = std::move(edits)}});
}

}  // namespace gpumemtrace
