#include <fmt/core.h>
#include <gnu/libc-version.h>

#include <filesystem>

#include "converter/commands/installation.h"
#include "converter/doctor/checks.h"
#include "converter/doctor/trial.h"
#include "converter/export/description.h"
#include "format/facts.h"

namespace gpumemtrace::doctor {
namespace {

constexpr const char* kCudaLayer = "allocations through CUDA";
constexpr const char* kRemainder = "the driver's own figure for the process (context, kernels)";

void report_library(const Trial& trial, Diagnosis& diagnosis) {
  const std::string path = trial.answer("library");
  if (!trial.preload_problem.empty()) {
    diagnosis.add("library", Status::problem, trial.preload_problem);
  } else if (path.empty()) {
    diagnosis.add("library", Status::problem, "it does not load: " + trial.last_words);
  } else {
    diagnosis.add("library", Status::ok, path + " loads");
  }
  diagnosis.add("glibc", Status::ok, gnu_get_libc_version());
}

void report_driver(const Trial& trial, Diagnosis& diagnosis) {
  std::string text;
  const auto mention = [&](const char* before, const char* answer) {
    if (const std::string value = trial.answer(answer); !value.empty())
      text += (text.empty() ? "" : "; ") + (before + value);
  };
  mention("version ", "driver_version");
  mention("CUDA ", "cuda_version");
  mention("devices: ", "devices");
  mention("the first is ", "device_name");
  mention("no usable GPU: ", "driver_error");
  diagnosis.add("driver", trial.answer("allocated").empty() ? Status::limited : Status::ok, text);
}

void report_tracing(const Trial& trial, Diagnosis& diagnosis) {
  if (!trial.failure.empty()) {
    diagnosis.add("tracing", Status::problem,
                  fmt::format("a traced test job {}. {}", trial.failure, trial.last_words));
  }
  if (trial.answer("allocated").empty()) {
    diagnosis.not_tried.emplace_back(kCudaLayer);
    return;
  }
  bool seen = false;
  if (trial.state) {
    for (const auto& [key, allocation] : trial.state->cuda_allocations)
      seen |= allocation.event.size == kProbeBytes;
    for (const std::string& notice : notices(*trial.state)) diagnosis.add("notice", Status::limited, notice);
  }
  diagnosis.add("tracing", seen ? Status::ok : Status::problem,
                seen ? "a test allocation through the driver was recorded"
                     : "a test allocation through the driver was not recorded. " + trial.last_words);
  diagnosis.captures(seen, kCudaLayer);
}

void report_nvml(const Trial& trial, Diagnosis& diagnosis) {
  const auto report = [&](bool works, const std::string& text) {
    diagnosis.add("nvml", works ? Status::ok : Status::limited, text);
    diagnosis.captures(works, kRemainder);
  };
  if (const std::string error = trial.answer("nvml_error"); !error.empty()) return report(false, error);
  if (!trial.state || trial.state->devices.empty()) {
    diagnosis.add("nvml", Status::limited, "not tried on a traced process");
    diagnosis.not_tried.emplace_back(kRemainder);
    return;
  }
  const DeviceSample& sample = trial.state->devices.front().sample;
  if (sample.capacity == 0) {
    report(false,
           std::string(trial.state->fact(fact::kSamplingProblem).value_or("it did not answer in time")));
  } else if (!sample.process) {
    report(false, "it gives the device's total, but no figure for our pid, as in many containers");
  } else {
    report(true, fmt::format("it counts {} for the test job, of which {} was traced",
                             format_size(*sample.process), format_size(sample.traced)));
  }
}

void report_cupti(const Trial& trial, const Settings& settings, Diagnosis& diagnosis) {
  const std::string found = trial.answer("cupti");
  diagnosis.add(
      "cupti", settings.cupti && found.empty() ? Status::limited : Status::ok,
      fmt::format("{}; {}",
                  settings.cupti ? "on, which excludes torch.profiler and nsys"
                                 : "off (GPUMEMTRACE_CUPTI=on uses it)",
                  found.empty() ? "not on the loader's path, so a job must bring its own, as PyTorch does"
                                : found + " loads"));
  if (!settings.cupti)
    diagnosis.captures(false,
                       "static device variables, and libraries loaded with RTLD_DEEPBIND (need CUPTI)");
}

}  // namespace

void check_machine(const Settings& settings, Diagnosis& diagnosis) {
  const Trial trial({own_command(), kProbeCommand});
  report_library(trial, diagnosis);
  report_driver(trial, diagnosis);
  report_tracing(trial, diagnosis);
  report_nvml(trial, diagnosis);
  report_cupti(trial, settings, diagnosis);
}

}  // namespace gpumemtrace::doctor
