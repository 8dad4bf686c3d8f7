#include "converter/cli/trace_options.h"

#include <utility>

#include "converter/snapshots/snapshot_listing.h"

namespace gpumemtrace {

std::optional<std::vector<NumberRange>> parse_ranks(std::string_view text) {
  return keyword(text) == "all" ? std::vector<NumberRange>() : parse_ranges(text);
}

std::optional<NumberRange> parse_one_range(std::string_view text) {
  const auto ranges = parse_ranges(text);
  return ranges && ranges->size() == 1 ? std::optional(ranges->front()) : std::nullopt;
}

std::optional<Measure> parse_measure(std::string_view text) {
  for (const Measure measure : kMeasures) {
    if (keyword(text) == measure_name(measure)) return measure;
  }
  return std::nullopt;
}

std::optional<int> parse_device(std::string_view text) {
  constexpr std::string_view kPrefix = "cuda:";
  const std::string word = keyword(text);
  const auto number = parse_count(word.substr(word.starts_with(kPrefix) ? kPrefix.size() : 0));
  return number && *number < kMaxDevices ? std::optional(static_cast<int>(*number)) : std::nullopt;
}

WindowRequest WindowOptions::request() const {
  using Part = WindowRequest::Part;
  const std::pair<const Option*, Part> parts[] = {
      {&steps, Part::steps}, {&peak, Part::peak}, {&oom, Part::oom}, {&last, Part::last}, {&all, Part::all}};
  WindowRequest request;
  const Option* chosen = nullptr;
  for (const auto& [option, part] : parts) {
    if (!option->is_given()) continue;
    if (chosen) {
      throw UsageError(chosen->spec().name + " and " + option->spec().name +
                       " each choose a window; give one");
    }
    chosen = option;
    request.part = part;
  }
  request.last = last.value().value_or(0);
  request.steps = steps.value().value_or(NumberRange{});
  request.measure = peak_of.value();
  request.device = device.value();
  if (request.measure && !chosen) request.part = Part::peak;
  return request;
}

TraceFilter TraceFilterOptions::value() const {
  return {.run = run.value(),
          .restart = restart.value(),
          .ranks = ranks.value().value_or(std::vector<NumberRange>())};
}

TraceSelection TraceFilterOptions::select(const std::filesystem::path& path,
                                          const WindowRequest& window) const {
  raise_limits();  // choosing by OOM opens every snapshot
  TraceFilter filter = value();
  filter.out_of_memory = window.part == WindowRequest::Part::oom;
  return select_sources(find_traces_or_snapshots(path), path, filter);
}

}  // namespace gpumemtrace
