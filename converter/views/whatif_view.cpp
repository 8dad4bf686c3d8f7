#include "converter/views/whatif_view.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "converter/output/json_values.h"
#include "converter/output/printable.h"
#include "converter/views/description.h"
#include "format/base/values.h"

namespace gpumemtrace {
namespace {

// Every release reads this variable, and prefers it to PYTORCH_ALLOC_CONF.
std::string line_to_paste(const std::string& conf) {
  return conf.empty() ? "unset PYTORCH_CUDA_ALLOC_CONF PYTORCH_ALLOC_CONF"
                      : "export PYTORCH_CUDA_ALLOC_CONF=" + printable(shell_quoted(conf));
}

std::string settings_name(const std::string& conf) {
  return conf.empty() ? "default settings" : printable(conf);
}

std::string place_in_job(const Script& script, uint64_t event) {
  if (script.steps.empty()) return fmt::format("at event {}", event);
  const int64_t step = script.step_at(event);
  return step == kSetUp ? "before the first step" : fmt::format("in step {}", step);
}

std::string result_text(const Script& script, const ReplayResult& result) {
  if (const auto& failure = result.failure) {
    return fmt::format("OOM {}: {} short of {}{}", place_in_job(script, failure->event),
                       format_size(failure->shortfall), format_size(failure->requested),
                       failure->block ? "" : " outside PyTorch");
  }
  const char* verdict = script.ends_with_oom ? "gets past the OOM" : "fits";
  if (result.retries == 0) return verdict;
  return fmt::format("{}, with {} {}", verdict, result.retries, result.retries == 1 ? "retry" : "retries");
}

std::string scenario_name(const WhatIf& answer, size_t place) {
  const Outcome &outcome = answer.outcomes[place], &recorded = answer.outcomes[0];
  if (place == 0) return outcome.conf.empty() ? "as recorded" : "as recorded: " + printable(outcome.conf);
  std::string name = settings_name(outcome.conf);
  if (outcome.capacity && outcome.capacity != recorded.capacity)
    name += " on " + format_size(*outcome.capacity);
  if (outcome.batch && outcome.batch != recorded.batch) name += fmt::format(", batch {}", *outcome.batch);
  return name;
}

std::string opening_text(const Script& script, const ReplayResult& recorded) {
  std::string text = fmt::format("device {}", script.device);
  if (script.capacity) {
    text += fmt::format(" of {}", format_size(*script.capacity));
    if (recorded.peak_outside > 0)
      text += fmt::format(", with up to {} in use outside PyTorch", format_size(recorded.peak_outside));
  }
  text += fmt::format("\nReplaying {} events as recorded ", script.events.size());
  if (!recorded.first_difference) return text + "repeats the trace exactly.\n";
  return text + fmt::format("differs from the trace at event {}, so every figure is an estimate.\n",
                            *recorded.first_difference);
}

std::string scenario_table(const Script& script, const WhatIf& answer) {
  size_t width = 0;
  for (size_t place = 0; place < answer.outcomes.size(); ++place)
    width = std::max(width, scenario_name(answer, place).size());
  std::string text =
      fmt::format("\n  {:<{}}  {:>14}  {:>13}\n", "", width, "peak allocated", "peak reserved");
  for (size_t place = 0; place < answer.outcomes.size(); ++place) {
    const ReplayResult& result = answer.outcomes[place].result;
    text += fmt::format("  {:<{}}  {:>14}  {:>13}  {}\n", scenario_name(answer, place), width,
                        format_size(result.peak_allocated), format_size(result.peak_reserved),
                        result_text(script, result));
  }
  return text;
}

std::string best_setting_text(const Script& script, const WhatIf& answer) {
  const Outcome &best = answer.outcomes[answer.best], &recorded = answer.outcomes[0];
  if (answer.best == 0)
    return best.fits() ? "\nNo other setting reserves noticeably less.\n" : "\nNo setting is enough.\n";
  std::string gain = "No setting is enough. This one needs least";
  if (recorded.fits()) {
    gain = fmt::format("This reserves {} less",
                       format_size(recorded.result.peak_reserved - best.result.peak_reserved));
  } else if (best.fits()) {
    gain = script.ends_with_oom ? "This gets past the OOM" : "This fits";
  }
  return fmt::format("\n{}:\n  {}\n", gain, line_to_paste(best.conf));
}

std::string batch_limit_text(const Script& script, const Outcome& outcome) {
  const double factor = outcome.batch_factor.value_or(0);
  if (factor == 0) return "no batch is small enough";
  if (factor >= kMaxBatchFactor) return "the batch makes no difference";
  const char* bound = script.ends_with_oom ? "at most " : "";
  if (outcome.largest_batch) return fmt::format("the largest batch is {}{}", bound, *outcome.largest_batch);
  if (factor == 1) return "the batch cannot grow";
  return fmt::format("the batch {} to {}{:.2f} times its size", factor > 1 ? "can grow" : "must shrink",
                     bound, factor);
}

std::string limits_text(const Script& script, const WhatIf& answer) {
  std::string text;
  for (size_t place = 0; place < answer.outcomes.size(); ++place) {
    const Outcome& outcome = answer.outcomes[place];
    if (!outcome.smallest_device) continue;
    text += fmt::format("{}: the smallest device has {}{}",
                        place == 0 ? "As recorded" : "With " + scenario_name(answer, place),
                        script.ends_with_oom ? "at least " : "", format_size(*outcome.smallest_device));
    text += outcome.batch_factor ? fmt::format(", and {}.\n", batch_limit_text(script, outcome)) : ".\n";
  }
  if (text.empty()) return text;
  return fmt::format("\nWhere the batch counts most, {} is fixed and {} grows with it.\n{}",
                     format_size(answer.fixed), format_size(answer.growing), text);
}

nlohmann::json describe_outcome(const Script& script, const Outcome& outcome) {
  const ReplayResult& result = outcome.result;
  nlohmann::json out;
  out["conf"] = outcome.conf;
  out["capacity"] = or_null(outcome.capacity);
  out["batch"] = or_null(outcome.batch);
  out["fits"] = outcome.fits();
  out["peak_allocated"] = result.peak_allocated;
  out["peak_reserved"] = result.peak_reserved;
  out["whole_steps"] = result.whole_steps;
  out["retries"] = result.retries;
  out["segments_added"] = result.segments_added;
  out["segments_removed"] = result.segments_removed;
  out["segment_bytes_added"] = result.segment_bytes_added;
  out["block_bytes_allocated"] = result.block_bytes_allocated;
  out["smallest_device"] = or_null(outcome.smallest_device);
  out["batch_factor"] = or_null(outcome.batch_factor);
  out["largest_batch"] = or_null(outcome.largest_batch);
  nlohmann::json& failed = out["failure"];
  if (const auto& failure = result.failure) {
    const int64_t step = script.step_at(failure->event);
    failed["event"] = failure->event;
    failed["step"] = step_or_null(step);
    failed["requested"] = failure->requested;
    failed["shortfall"] = failure->shortfall;
  }
  return out;
}

}  // namespace

std::string whatif_text(const Script& script, const WhatIfQuestion& question, const WhatIf& answer) {
  std::string text = opening_text(script, answer.outcomes[0].result) + scenario_table(script, answer);
  if (question.is_open()) text += best_setting_text(script, answer);
  text += limits_text(script, answer);
  if (!answer.caveats.empty()) text += "\n";
  for (const std::string& caveat : answer.caveats) text += caveat + "\n";
  return text;
}

nlohmann::json describe_whatif(const Script& script, const WhatIfQuestion& question, const WhatIf& answer) {
  const ReplayResult& recorded = answer.outcomes[0].result;
  nlohmann::json out;
  out["device"] = script.device;
  out["exact"] = recorded.is_exact();
  out["first_difference"] = or_null(recorded.first_difference);
  out["events"] = script.events.size();
  out["ends_with_oom"] = script.ends_with_oom;
  out["outside"] = recorded.peak_outside;
  out["fixed"] = answer.fixed;
  out["grows_with_batch"] = answer.growing;
  out["best"] = question.is_open() ? nlohmann::json(answer.best) : nlohmann::json();
  out["caveats"] = answer.caveats;
  for (const Outcome& outcome : answer.outcomes)
    out["scenarios"].push_back(describe_outcome(script, outcome));
  return out;
}

}  // namespace gpumemtrace
