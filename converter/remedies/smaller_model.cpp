// Less for the model's own state on this device: narrower types, or a share of it.
#include <fmt/core.h>

#include <algorithm>

#include "converter/remedies/offer.h"
#include "format/base/values.h"

namespace gpumemtrace {
namespace {

constexpr uint64_t kMostShards = 64;

template <typename Wanted>
auto divide(Wanted wanted, uint64_t divisor) {
  return [=](const KnownBlock& block, BlockEdit& edit) {
    if (wanted(block)) edit.bytes = (edit.bytes + divisor - 1) / divisor;
  };
}

KnownBlocks of_category(const Situation& job, const Reading& reading, Category category) {
  KnownBlocks blocks = job.needed_of(category);
  for (const KnownBlock& block : job.unborn) {
    if (reading.follows_plan && block->category == category) blocks.push_back(&block);
  }
  return blocks;
}

bool may_train(const Situation& job, const Reading& reading) {
  return job.planned.trained != 0 || reading.has(Reading::Purpose::training) ||
         reading.has(Reading::Purpose::unknown) ||
         std::ranges::any_of(job.blocks, [](const KnownBlock& block) {
           return block->is_backward() || block->category == Category::optimizer_state;
         });
}

// The one with the most bytes; empty if unknown.
std::string main_dtype(const KnownBlocks& blocks) {
  std::map<std::string, uint64_t> bytes{{"", 0}};
  for (const KnownBlock* block : blocks)
    bytes[(*block)->dtype] += (*block)->dtype.empty() ? 0 : block->requested;
  return std::ranges::max_element(bytes, {}, [](const auto& entry) { return entry.second; })->first;
}

void offer_narrower_types(const Situation& job, const Reading& reading, const std::string& evidence,
                          Offers& offers) {
  const KnownBlocks weights = of_category(job, reading, Category::parameters),
                    state = of_category(job, reading, Category::optimizer_state);
  const std::string dtype = main_dtype(weights);
  const bool trains = may_train(job, reading);
  const auto add = [&](std::string change, decltype(Offer::edit) edit) {
    return Offer{.remedy = "lower_precision",
                 .burden = Burden::other_results,
                 .evidence = evidence,
                 .change = std::move(change),
                 .is_estimate = true,
                 .edit = std::move(edit)};
  };
  const auto is_weight = [](const KnownBlock& block) { return block->category == Category::parameters; };
  const auto is_state = [](const KnownBlock& block) { return block->category == Category::optimizer_state; };
  if (const std::string of_state = main_dtype(state);
      of_state == "float32" || of_state.ends_with("float16")) {
    offers.push_back({add("Use an optimizer with 8-bit state, such as bitsandbytes' or torchao's AdamW8bit.",
                          divide(is_state, of_state == "float32" ? 4 : 2))});
  }
  Ladder ladder;
  const auto narrow = [&](const char* to, uint64_t divisor) {
    ladder.push_back(add(
        fmt::format("Keep the model in {0} and not {1}: make or load it with dtype=torch.{0}{2}.", to, dtype,
                    trains ? ", and check that it still converges" : ""),
        [dtype, divisor](const KnownBlock& block, BlockEdit& edit) {
          const bool follows_model = block->is_model_state() || block->is_forward() || block->is_backward() ||
                                     block->told == BlockRole::input || block->site->role == Role::optimizer;
          const bool is_wide = block->dtype == dtype || (block.size == 0 && block->dtype.empty());
          if (follows_model && is_wide) edit.bytes = (edit.bytes + divisor - 1) / divisor;
          if (block->category == Category::weight_copies) edit.bytes = 0;
        }));
  };
  if (dtype == "float64") narrow("float32", 2);
  if (dtype == "float64" || dtype == "float32") narrow("bfloat16", dtype == "float64" ? 4 : 2);
  // Quantized weights cannot be trained, but those that have no gradients need not be.
  const uint64_t trained = job.planned.trained != 0 ? job.planned.trained : bytes_of(state) / 2;
  const bool is_frozen = !trains || (trained != 0 && 4 * trained < bytes_of(weights));
  if (is_frozen && (dtype == "float32" || dtype.ends_with("float16"))) {
    for (const uint64_t bits : {8, 4}) {
      ladder.push_back(add(fmt::format("Quantize the {}weights to {} bits, as with bitsandbytes or torchao.",
                                       trains ? "frozen " : "", bits),
                           divide(is_weight, (dtype == "float32" ? 32 : 16) / bits)));
    }
  }
  if (!ladder.empty()) offers.push_back(std::move(ladder));
}

// Adapters of the usual ranks have about a hundredth of a model's parameters.
void offer_adapters(const Situation& job, const Reading& reading, const std::string& evidence,
                    Offers& offers) {
  constexpr uint64_t kAdapterShare = 100;
  const bool is_mostly_trained =
      2 * job.planned.trained > bytes_of(of_category(job, reading, Category::parameters));
  if (!job.is_oom() || !is_mostly_trained) return;
  const auto is_for_training = [](const KnownBlock& block) {
    return block->category == Category::gradients || block->category == Category::optimizer_state ||
           block->site->role == Role::optimizer;
  };
  offers.push_back({{.remedy = "train_fewer",
                     .burden = Burden::other_method,
                     .evidence = evidence,
                     .change = "If this is fine-tuning, freeze the weights and train adapters, as with LoRA.",
                     .is_estimate = true,
                     .edit = divide(is_for_training, kAdapterShare)}});
}

}  // namespace

void offer_smaller_model(const Situation& job, const Reading& reading, Offers& offers) {
  uint64_t all = 0;
  std::string parts;
  const char* separator = ": ";
  for (const Category category : {Category::parameters, Category::gradients, Category::optimizer_state}) {
    const uint64_t bytes = bytes_of(of_category(job, reading, category));
    if (bytes == 0) continue;
    all += bytes;
    parts +=
        fmt::format("{}{} {}", std::exchange(separator, ", "), category_name(category), format_size(bytes));
  }
  if (all == 0) return;
  const bool is_growing = reading.follows_plan && (job.planned.gradients || job.planned.state);
  const std::string evidence = all == bytes_of(of_category(job, reading, Category::parameters))
                                   ? fmt::format("The model's weights take {}.", format_size(all))
                                   : fmt::format("The model's own state {} {}{}.",
                                                 is_growing ? "will take" : "takes", format_size(all), parts);
  offer_adapters(job, reading, evidence, offers);
  offer_narrower_types(job, reading, evidence, offers);

  const bool is_sharded = std::ranges::any_of(
      job.blocks, [](const KnownBlock& block) { return block->site->role == Role::gathering; });
  const bool trains = may_train(job, reading);
  const auto is_shared_out = [](const KnownBlock& block) {
    return block->is_model_state() || block->site->role == Role::optimizer;
  };
  Ladder& ladder = offers.emplace_back();
  for (uint64_t shards = 2; shards <= kMostShards; shards *= 2) {
    ladder.push_back(
        {.remedy = "shard",
         .burden = Burden::more_devices,
         .evidence = evidence,
         .change =
             is_sharded ? fmt::format("Spread the shards over {} times as many GPUs.", shards)
             : trains
                 ? fmt::format("Shard the model's state over {} GPUs, with FSDP or ZeRO-3.", shards)
                 : fmt::format("Split the model over {} GPUs, by layers or by tensor parallelism.", shards),
         .is_estimate = true,
         .edit = divide(is_shared_out, shards)});
  }
}

}  // namespace gpumemtrace
