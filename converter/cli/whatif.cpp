// `gpumemtrace whatif`
#include "converter/analysis/whatif.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "converter/cli/command.h"
#include "converter/cli/each_trace.h"
#include "converter/cli/trace_options.h"
#include "converter/traces/peaks.h"
#include "converter/views/whatif_view.h"

namespace gpumemtrace {
namespace {

constexpr int64_t kMaxBatch = 1'000'000'000;

struct BatchChange {
  uint64_t from = 0;
  std::optional<uint64_t> to;
};

std::optional<BatchChange> parse_batch_change(std::string_view text) {
  const size_t colon = text.find(':');
  const auto from = parse_count(text.substr(0, colon));
  const auto to = colon == std::string_view::npos ? from : parse_count(text.substr(colon + 1));
  if (!from || !to || std::min(*from, *to) < 1 || std::max(*from, *to) > kMaxBatch) return std::nullopt;
  return BatchChange{static_cast<uint64_t>(*from),
                     colon == std::string_view::npos ? std::nullopt : std::optional<uint64_t>(*to)};
}

// A bare 80 is surely not meant as bytes.
std::optional<uint64_t> parse_capacity(std::string_view text) {
  const auto bytes = parse_size(text);
  return bytes >= kSmallSegmentSize ? bytes : std::nullopt;
}

struct WhatIfOptions : OptionList {
  TraceOptions traces{*this};
  RepeatedOption<std::string> confs{
      *this,
      {"--conf", "STRING", "These allocator settings, as in PYTORCH_ALLOC_CONF; may be repeated"},
      kTextSyntax};
  ValueOption<uint64_t> capacity{*this,
                                 {"--capacity", "SIZE", "A device with this much memory in all"},
                                 {parse_capacity, "a size of at least 2MiB, such as 80GiB"}};
  ValueOption<BatchChange> batch{
      *this,
      {"--batch", "OLD[:NEW]", "The recorded micro-batch, and another one; without NEW, find the largest"},
      {parse_batch_change,
       "the recorded micro-batch and perhaps another, from 1 to 1000000000, such as 8 or 8:16"}};
  DeviceOption device{*this};
  JsonOption json{*this};
};

WhatIfQuestion question_in(const WhatIfOptions& options) {
  WhatIfQuestion question{.capacity = options.capacity.value()};
  for (const std::string& pasted : options.confs.values()) {
    try {
      if (parse_allocator_settings(pasted).uses_cuda_malloc_async)
        throw UsageError(
            "--conf: backend:cudaMallocAsync is the driver's allocator, which cannot be replayed");
      question.confs.push_back(conf_text(conf_options(pasted)));
    } catch (const std::invalid_argument& error) {
      throw UsageError(fmt::format("--conf: {}", error.what()));
    }
  }
  if (const auto batch = options.batch.value()) {
    question.old_batch = batch->from;
    question.new_batch = batch->to;
  }
  return question;
}

// The one that ran out of memory, or else the fullest.
int device_to_replay(const ScriptEnd& end) {
  if (end.oom) {
    if (const int device = end.state.heap(end.oom->heap).device; device != kHost) return device;
  }
  const auto peak = highest_peak(end.state, Measure::allocated);
  return peak ? peak->device : 0;
}

ExitStatus run_whatif(const WhatIfOptions& options) {
  const WhatIfQuestion question = question_in(options);
  const std::optional<int> chosen_device = options.device.value();
  const TraceSelection selection = options.traces.select();
  Symbolizer symbolizer;
  CallSites sites(symbolizer);
  DeviceFilter filter(chosen_device, selection);
  return for_each_trace(
      selection, options.json.print_mode(), [&](const OpenTrace& trace, TraceResult& result) {
        if (filter.passes_over(trace, result)) return;
        const ScriptEnd end(trace, trace.marker(), sites);
        if (end.state.sleeps_end != 0)
          throw std::runtime_error(trace.folder() +
                                   ": this job's pools slept, which a replay cannot follow; `gpumemtrace "
                                   "report` shows what stayed on the device");
        const int device = chosen_device.value_or(device_to_replay(end));
        Script script = script_of(trace, end, device, sites);
        if (script.blocks.empty()) {
          throw std::runtime_error(fmt::format(
              "{}: PyTorch's caching allocator did nothing on device {} to replay", trace.folder(), device));
        }
        if (script.blocks.size() == script.old_blocks && !script.ends_with_oom) {
          throw std::runtime_error(fmt::format(
              "{}: cannot tell what would fit, because it shows one moment of device {} and no request to "
              "replay{}",
              trace.folder(), device,
              is_from_snapshot(trace.summary())
                  ? "; call torch.cuda.memory._record_memory_history() early in the job to get a history"
                  : ""));
        }
        const WhatIf answer(script, question, sites);
        result.data.update(describe_whatif(script, question, answer));
        result.text = fmt::format("{}, {}", trace.source().name(), whatif_text(script, question, answer));
        if (script.events.begin > trace.range().begin ||
            (script.events.end < std::min(trace.range().end, end.state.events) && !script.ends_with_oom)) {
          result.notes.push_back(
              fmt::format("replayed events {} to {}: a replay takes at most {}, with no gap",
                          script.events.begin, script.events.end, kMaxScriptEvents));
        }
      });
}

}  // namespace

Command whatif_command() {
  return {.name = "whatif",
          .summary = "Replay a trace under other allocator settings, on another device or with another batch",
          .example = "gpumemtrace whatif gpumemtrace-out --conf expandable_segments:True --capacity 40GiB",
          .action = CommandAction(run_whatif)};
}

}  // namespace gpumemtrace
