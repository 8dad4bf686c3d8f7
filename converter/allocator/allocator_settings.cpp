#include "converter/allocator/allocator_settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstdlib>
#include <stdexcept>
#include <utility>

namespace gpumemtrace {
namespace {

constexpr uint64_t kBytesPerMb = 1 << 20;

[[noreturn]] void refuse_option(const ConfOption& option, std::string_view expected) {
  throw std::invalid_argument(fmt::format("{} must be {}, not '{}'", option.name, expected, option.value));
}

void erase_all(std::string& text, std::string_view piece) {
  for (size_t at = 0; (at = text.find(piece, at)) != std::string::npos;) text.erase(at, piece.size());
}

// Without the variable's name, a comment, quotes or spaces.
std::string bare_conf(std::string_view pasted) {
  std::string text(pasted.substr(0, pasted.find('#')));
  for (const char* noise : {" ", "\t", "\r", "\n", "\\", "\"", "'", "`", "\u201c", "\u201d", "\u2018",
                            "\u2019", "\u00a0", "\u200b", "\ufeff"})
    erase_all(text, noise);
  constexpr std::string_view kVariableEnd = "ALLOC_CONF";
  if (const size_t name = text.find(kVariableEnd); name != std::string::npos) {
    text.erase(0, text.find_first_not_of("]=:,", name + kVariableEnd.size()));
    text.erase(text.find_last_not_of(";.)") + 1);
  }
  return text;
}

// Commas between brackets separate nothing.
std::vector<ConfOption> options_in(std::string_view text) {
  std::vector<ConfOption> options;
  while (!text.empty()) {
    size_t end = text.find_first_of(",[");
    if (end != std::string_view::npos && text[end] == '[') {
      end = text.find(']');
      if (end == std::string_view::npos) throw std::invalid_argument(fmt::format("'{}' lacks its ]", text));
      end = text.find(',', end);
    }
    const std::string_view piece = text.substr(0, end);
    const size_t colon = piece.find(':');
    if (colon == std::string_view::npos || colon == 0 || colon + 1 == piece.size()) {
      throw std::invalid_argument(
          fmt::format("'{}' is not option:value, as in expandable_segments:True", piece));
    }
    options.push_back({std::string(piece.substr(0, colon)), std::string(piece.substr(colon + 1))});
    text.remove_prefix(std::min(text.size(), piece.size() + 1));
  }
  return options;
}

// As in PyTorch, what follows a number is ignored: 512MB is 512.
uint64_t whole_value(const ConfOption& option) {
  const char* digits = option.value.c_str() + (option.value.starts_with('+') ? 1 : 0);
  uint64_t number = 0;
  if (std::from_chars(digits, option.value.c_str() + option.value.size(), number).ec != std::errc())
    refuse_option(option, "a whole number");
  return number;
}

double real_value(const ConfOption& option) {
  char* end = nullptr;
  const double number = std::strtod(option.value.c_str(), &end);
  if (end == option.value.c_str()) refuse_option(option, "a number");
  return number;
}

bool truth_value(const ConfOption& option) {
  if (option.value != "True" && option.value != "False")
    refuse_option(option, "True or False, with a capital letter");
  return option.value == "True";
}

uint64_t megabytes_value(const ConfOption& option, uint64_t least_bytes) {
  const uint64_t bytes = std::min(whole_value(option), kUnlimited / kBytesPerMb) * kBytesPerMb;
  if (bytes < least_bytes) refuse_option(option, fmt::format("at least {}", least_bytes / kBytesPerMb));
  return bytes;
}

uint64_t power_of_two_value(const ConfOption& option) {
  if (!std::has_single_bit(whole_value(option))) refuse_option(option, "a power of 2");
  return whole_value(option);
}

// One number, or [256:1,512:2,>:4]: the first interval reaches down, and > covers those after the last.
void read_divisions(const ConfOption& option, AllocatorSettings& settings) {
  auto& divisions = settings.roundup_power2_divisions;
  if (!option.value.starts_with('[')) return divisions.fill(power_of_two_value(option));
  if (!option.value.ends_with(']')) refuse_option(option, "a number, or a list such as [256:1,512:2,>:4]");
  size_t last = 0;
  bool is_first = true;
  for (const auto& [from, count] :
       options_in(std::string_view(option.value).substr(1, option.value.size() - 2))) {
    const ConfOption division{"each count of " + option.name, count};
    const uint64_t value = whole_value(division) == 0 ? 0 : power_of_two_value(division);
    if (from == ">") {
      std::fill(divisions.begin() + last + (settings.rest_includes_last ? 0 : 1), divisions.end(), value);
      continue;
    }
    const uint64_t megabytes = power_of_two_value({"each size of " + option.name, from});
    last = std::min<size_t>(std::countr_zero(megabytes), divisions.size() - 1);
    if (std::exchange(is_first, false)) std::fill_n(divisions.begin(), last, value);
    divisions[last] = value;
  }
}

bool read_switch(const ConfOption& option, AllocatorSettings& settings) {
  bool without_effect = false;
  const std::pair<std::string_view, bool*> switches[] = {
      {"expandable_segments", &settings.expandable_segments},
      {"graph_capture_record_stream_reuse", &settings.graph_capture_record_stream_reuse},
      {"throw_on_cudamalloc_oom", &settings.throw_on_cudamalloc_oom},
      {"release_lock_on_cudamalloc", &settings.release_lock_on_cudamalloc},
      {"release_lock_on_hipmalloc", &settings.release_lock_on_cudamalloc},
      {"pinned_use_cuda_host_register", &settings.pinned_use_cuda_host_register},
      {"pinned_use_hip_host_register", &settings.pinned_use_cuda_host_register},
      {"pinned_use_background_threads", &without_effect},
      {"pinned_free_catch_all", &without_effect}};
  const auto* known = std::ranges::find(switches, option.name, [](const auto& entry) { return entry.first; });
  if (known == std::end(switches)) return false;
  *known->second = truth_value(option);
  return true;
}

void read_option(const ConfOption& option, AllocatorSettings& settings) {
  const std::string& name = option.name;
  if (name == "max_split_size_mb") {
    settings.max_split_size = megabytes_value(option, settings.large_segment_size);
  } else if (name == "max_non_split_rounding_mb") {
    settings.max_non_split_rounding = megabytes_value(option, settings.large_segment_size);
  } else if (name == "roundup_power2_divisions") {
    read_divisions(option, settings);
  } else if (name == "garbage_collection_threshold") {
    const double threshold = settings.garbage_collection_threshold = real_value(option);
    if (!(threshold > 0) || threshold >= 1) refuse_option(option, "above 0 and below 1");
  } else if (name == "per_process_memory_fraction") {
    const double fraction = settings.per_process_memory_fraction = real_value(option);
    if (!(fraction >= 0) || fraction > 1) refuse_option(option, "from 0 to 1");
  } else if (name == "backend") {
    settings.uses_cuda_malloc_async = option.value == "cudaMallocAsync";
    if (!settings.uses_cuda_malloc_async && option.value != "native")
      refuse_option(option, "native or cudaMallocAsync");
  } else if (name == "pinned_num_register_threads") {
    settings.pinned_num_register_threads = power_of_two_value(option);
    if (settings.pinned_num_register_threads > 128) refuse_option(option, "at most 128");
  } else if (name == "pinned_reserve_segment_size_mb") {
    megabytes_value(option, kBytesPerMb);
  } else if (name == "pinned_max_round_threshold_mb") {
    settings.pinned_max_round_threshold = megabytes_value(option, 0);
  } else if (name == "pinned_max_cached_size_mb") {
    settings.pinned_max_cached_size = megabytes_value(option, 0);
  } else if (name != "large_segment_size_mb" && name != "expandable_segments_reserve" &&
             name != "expandable_segments_reserve_by_class" && !read_switch(option, settings)) {
    throw std::invalid_argument(fmt::format(
        "PyTorch has no allocator option '{}'. Those that place blocks are expandable_segments, "
        "max_split_size_mb, max_non_split_rounding_mb, large_segment_size_mb, roundup_power2_divisions, "
        "garbage_collection_threshold and per_process_memory_fraction",
        name));
  }
}

}  // namespace

std::vector<ConfOption> conf_options(std::string_view text) {
  if (text.size() > kMaxConfLength)
    throw std::invalid_argument(fmt::format("allocator settings may have {} characters", kMaxConfLength));
  return options_in(bare_conf(text));
}

std::string conf_text(const std::vector<ConfOption>& options) {
  std::string text;
  for (const auto& [name, value] : options)
    text += fmt::format("{}{}:{}", text.empty() ? "" : ",", name, value);
  return text;
}

AllocatorSettings parse_allocator_settings(std::string_view text, const AllocatorSettings& before) {
  const std::vector<ConfOption> options = conf_options(text);
  AllocatorSettings settings = before;
  settings.max_split_size = kUnlimited;
  settings.roundup_power2_divisions = {};
  settings.garbage_collection_threshold = 0;
  // It is the least value of two others, wherever it stands.
  for (const ConfOption& option : options) {
    if (option.name == "large_segment_size_mb")
      settings.large_segment_size = megabytes_value(option, 11 * kBytesPerMb);
  }
  settings.max_non_split_rounding = settings.large_segment_size;
  for (const ConfOption& option : options) read_option(option, settings);
  return settings;
}

std::string accepted_conf(std::string_view text, const AllocatorSettings& before) {
  while (!text.empty()) {
    try {
      parse_allocator_settings(text, before);
      return conf_text(conf_options(text));
    } catch (const std::invalid_argument&) {
      const size_t comma = text.rfind(',');
      text = text.substr(0, comma == std::string_view::npos ? 0 : comma);
    }
  }
  return {};
}

AllocatorSettings apply_recorded_settings(std::string_view text, const AllocatorSettings& before) {
  return parse_allocator_settings(accepted_conf(text, before), before);
}

}  // namespace gpumemtrace
