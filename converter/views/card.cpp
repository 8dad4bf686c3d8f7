#include "converter/views/card.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "converter/analysis/reconciliation.h"
#include "converter/output/json_values.h"
#include "converter/traces/source.h"
#include "format/base/values.h"
#include "format/events/facts.h"

namespace gpumemtrace {
namespace {

using nlohmann::json;

bool was_taken(const DeviceSample& sample) { return sample.capacity || sample.process; }

std::string remainder_line(const RunSummary& state, const DeviceSample& sample) {
  if (!was_taken(sample)) {
    return fmt::format("remainder unknown: {}",
                       state.fact(fact::kSamplingProblem).value_or("the driver has not been sampled"));
  }
  if (!sample.process) return "remainder unknown: NVML gives no figure for this pid, as in many containers";
  if (*sample.process < sample.traced) {
    return fmt::format("no remainder: the driver last counted {}, less than the {} traced",
                       format_size(*sample.process), format_size(sample.traced));
  }
  return fmt::format("remainder {} (context, kernels): the driver last counted {}, with {} traced",
                     format_size(*sample.process - sample.traced), format_size(*sample.process),
                     format_size(sample.traced));
}

std::string whole_device_line(const Reconciliation& driver) {
  if (!driver.capacity || !driver.used)
    return "capacity and other processes unknown: NVML gives no figures for the whole device";
  std::string text = fmt::format("{} of {} in use on the device; other processes: {}",
                                 format_size(*driver.used), format_size(*driver.capacity),
                                 driver.other_processes ? format_size(*driver.other_processes) : "unknown");
  if (driver.managed != 0)
    text += fmt::format("; this job's managed memory: up to {}", format_size(driver.managed));
  return text;
}

}  // namespace

json describe_card(const RunSummary& state, size_t device) {
  json card = {{"uuid", or_null(state.fact(fact::kDeviceUuid + std::to_string(device)))},
               {"name", or_null(state.fact(fact::kDeviceName + std::to_string(device)))},
               {"sample", nullptr}};
  if (const DeviceSample& sample = state.devices[device].sample; was_taken(sample)) {
    const Reconciliation driver(sample, state.managed_bytes);
    card["sample"] = {
        {"capacity", or_null(driver.capacity)},     {"used", or_null(driver.used)},
        {"process", or_null(sample.process)},       {"traced", sample.traced},
        {"remainder", or_null(sample.remainder())}, {"other_processes", or_null(driver.other_processes)}};
    if (driver.managed != 0) card["sample"]["managed"] = driver.managed;
  }
  return card;
}

std::vector<std::string> card_lines(const RunSummary& state, size_t device) {
  const DeviceSample& sample = state.devices[device].sample;
  const auto uuid = state.fact(fact::kDeviceUuid + std::to_string(device));
  if (is_from_snapshot(state)) return {};  // it has none of the driver's figures
  if (!uuid && state.devices[device].peak[Measure::device].bytes == 0) return {};

  std::vector<std::string> lines;
  if (uuid) {
    lines.push_back(
        fmt::format("{}, {}", state.fact(fact::kDeviceName + std::to_string(device)).value_or(""), *uuid));
  }
  lines.push_back(remainder_line(state, sample));
  if (was_taken(sample)) lines.push_back(whole_device_line({sample, state.managed_bytes}));
  return lines;
}

}  // namespace gpumemtrace
