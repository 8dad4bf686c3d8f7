#include "converter/export/reconciliation.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "format/facts.h"
#include "format/values.h"

namespace gpumemtrace {
namespace {

using nlohmann::json;

template <typename Value>
json or_null(const std::optional<Value>& value) {
  return value ? json(*value) : json();
}

// The two figures are read one after the other, so another process's change can make them cross.
std::optional<uint64_t> held_by_others(const DeviceSample& sample) {
  if (!sample.process) return std::nullopt;
  return sample.used - std::min(sample.used, *sample.process);
}

std::string remainder_line(const LiveState& state, const DeviceSample& sample) {
  if (sample.capacity == 0) {
    return fmt::format("remainder unknown: {}",
                       state.fact(fact::kSamplingProblem).value_or("the driver has not been sampled"));
  }
  const auto remainder = sample.remainder();
  if (!remainder) return "remainder unknown: NVML gives no figure for this pid, as in many containers";
  return fmt::format("remainder {}{} (context, kernels): the driver last counted {}, with {} traced",
                     *remainder < 0 ? "-" : "", format_size(std::abs(*remainder)),
                     format_size(sample.traced + *remainder), format_size(sample.traced));
}

}  // namespace

json describe_card(const LiveState& state, size_t device) {
  json card = {{"uuid", or_null(state.fact(fact::kDeviceUuid + std::to_string(device)))},
               {"name", or_null(state.fact(fact::kDeviceName + std::to_string(device)))},
               {"sample", nullptr}};
  if (const DeviceSample& sample = state.devices[device].sample; sample.capacity != 0) {
    card["sample"] = {{"capacity", sample.capacity},
                      {"used", sample.used},
                      {"process", or_null(sample.process)},
                      {"traced", sample.traced},
                      {"remainder", or_null(sample.remainder())},
                      {"other_processes", or_null(held_by_others(sample))}};
  }
  return card;
}

std::vector<std::string> card_lines(const LiveState& state, size_t device) {
  const DeviceSample& sample = state.devices[device].sample;
  const auto uuid = state.fact(fact::kDeviceUuid + std::to_string(device));
  if (!uuid && state.devices[device].peak[Measure::device].bytes == 0) return {};

  std::vector<std::string> lines;
  if (uuid) {
    lines.push_back(
        fmt::format("{}, {}", state.fact(fact::kDeviceName + std::to_string(device)).value_or(""), *uuid));
  }
  lines.push_back(remainder_line(state, sample));
  if (sample.capacity != 0) {
    const auto others = held_by_others(sample);
    lines.push_back(fmt::format("{} of {} in use on the device; other processes: {}",
                                format_size(sample.used), format_size(sample.capacity),
                                others ? format_size(*others) : "unknown"));
  }
  return lines;
}

}  // namespace gpumemtrace
