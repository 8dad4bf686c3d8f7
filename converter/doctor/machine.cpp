#include <fmt/core.h>
#include <gnu/libc-version.h>

#include "converter/doctor/checks.h"
#include "converter/doctor/trial.h"
#include "converter/launch/installation.h"
#include "converter/traces/source.h"
#include "format/events/facts.h"

namespace gpumemtrace::doctor {
namespace {

constexpr const char* kCudaLayer = "allocations through CUDA";
constexpr const char* kRemainder = "the driver's own figure for the process (context, kernels)";

void report_library(const TrialJob& trial, Checkup& checkup) {
  const std::string path = trial.answer("library");
  if (!trial.preload_problem.empty()) {
    checkup.add("library", CheckStatus::problem, trial.preload_problem);
  } else if (path.empty()) {
    checkup.add("library", CheckStatus::problem, "it does not load: " + trial.last_words);
  } else {
    checkup.add("library", CheckStatus::ok, path + " loads");
  }
  checkup.add("glibc", CheckStatus::ok, gnu_get_libc_version());
}

void report_driver(const TrialJob& trial, Checkup& checkup) {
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
  checkup.add("driver", trial.answer("allocated").empty() ? CheckStatus::limited : CheckStatus::ok, text);
}

void report_tracing(const TrialJob& trial, Checkup& checkup) {
  if (!trial.failure.empty()) {
    checkup.add("tracing", CheckStatus::problem,
                fmt::format("a traced test job {}. {}", trial.failure, trial.last_words));
  }
  if (trial.answer("allocated").empty()) {
    checkup.not_tried.emplace_back(kCudaLayer);
    return;
  }
  bool seen = false;
  if (trial.state) {
    trial.state->ledger.for_each_block([&](const Block& block) { seen |= block.size == kProbeBytes; });
    for (const std::string& notice : notices(*trial.state))
      checkup.add("notice", CheckStatus::limited, notice);
  }
  checkup.add("tracing", seen ? CheckStatus::ok : CheckStatus::problem,
              seen ? "a test allocation through the driver was recorded"
                   : "a test allocation through the driver was not recorded. " + trial.last_words);
  checkup.captures(seen, kCudaLayer);
}

void report_nvml(const TrialJob& trial, Checkup& checkup) {
  const auto report = [&](bool works, const std::string& text) {
    checkup.add("nvml", works ? CheckStatus::ok : CheckStatus::limited, text);
    checkup.captures(works, kRemainder);
  };
  if (const std::string error = trial.answer("nvml_error"); !error.empty()) return report(false, error);
  if (!trial.state || trial.state->devices.empty()) {
    checkup.add("nvml", CheckStatus::limited, "not tried on a traced process");
    checkup.not_tried.emplace_back(kRemainder);
    return;
  }
  const DeviceSample& sample = trial.state->devices.front().sample;
  if (!sample.capacity && !sample.process) {
    report(false,
           std::string(trial.state->fact(fact::kSamplingProblem).value_or("it did not answer in time")));
  } else if (!sample.process) {
    report(false, "it gives the device's total, but no figure for our pid, as in many containers");
  } else {
    report(true, fmt::format("it counts {} for the test job, of which {} was traced",
                             format_size(*sample.process), format_size(sample.traced)));
  }
}

void report_cupti(const TrialJob& trial, const Settings& settings, Checkup& checkup) {
  const std::string found = trial.answer("cupti");
  checkup.add(
      "cupti", settings.cupti && found.empty() ? CheckStatus::limited : CheckStatus::ok,
      fmt::format("{}; {}",
                  settings.cupti ? "on, which excludes torch.profiler and nsys"
                                 : "off (GPUMEMTRACE_CUPTI=on uses it)",
                  found.empty() ? "not on the loader's path, so a job must bring its own, as PyTorch does"
                                : found + " loads"));
  if (!settings.cupti)
    checkup.captures(false, "static device variables, and libraries loaded with RTLD_DEEPBIND (need CUPTI)");
}

}  // namespace

void check_machine(const Settings& settings, Checkup& checkup) {
  try {
    const TrialJob trial({own_command(), kProbeCommand});
    report_library(trial, checkup);
    report_driver(trial, checkup);
    report_tracing(trial, checkup);
    report_nvml(trial, checkup);
    report_cupti(trial, settings, checkup);
  } catch (const std::runtime_error& error) {
    checkup.add("tracing", CheckStatus::problem, error.what());
  }
}

}  // namespace gpumemtrace::doctor
