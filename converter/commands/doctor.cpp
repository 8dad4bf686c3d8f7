// `gpumemtrace doctor`: what would and would not be captured on this machine, in this environment.
#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "converter/commands/command.h"
#include "converter/doctor/checks.h"
#include "converter/export/json_text.h"

namespace gpumemtrace {
namespace {

using doctor::Diagnosis;
using doctor::Finding;
using doctor::Status;

const char* status_name(Status status) {
  constexpr const char* kNames[] = {"ok", "limited", "problem"};
  return kNames[static_cast<size_t>(status)];
}

void print_json(const Diagnosis& diagnosis) {
  nlohmann::json::array_t checks;
  for (const Finding& finding : diagnosis.findings) {
    checks.push_back(
        {{"topic", finding.topic}, {"status", status_name(finding.status)}, {"text", finding.text}});
  }
  const nlohmann::json all = {{"checks", checks},
                              {"captured", diagnosis.captured},
                              {"not_captured", diagnosis.not_captured},
                              {"not_tried", diagnosis.not_tried}};
  fmt::print("{}\n", json_text(all, 2));
}

void print_text(const Diagnosis& diagnosis) {
  for (const Finding& finding : diagnosis.findings)
    fmt::print("{:<9}{:<11}{}\n", status_name(finding.status), finding.topic, finding.text);
  const auto list = [](const char* title, const std::vector<std::string>& items) {
    if (!items.empty()) fmt::print("\n{}:\n", title);
    for (const std::string& item : items) fmt::print("  {}\n", item);
  };
  list("Would be captured", diagnosis.captured);
  list("Would not be captured", diagnosis.not_captured);
  list("Not tried", diagnosis.not_tried);
}

ExitStatus run_doctor(const Arguments& arguments) {
  Diagnosis diagnosis;
  const Settings settings = doctor::check_environment(diagnosis);
  doctor::check_machine(settings, diagnosis);
  if (arguments.program.empty()) {
    diagnosis.not_tried.emplace_back("Python and PyTorch (add `-- python` to try them)");
  } else {
    doctor::check_python(arguments.program, diagnosis);
  }
  arguments.has("--json") ? print_json(diagnosis) : print_text(diagnosis);
  const bool has_problem =
      std::any_of(diagnosis.findings.begin(), diagnosis.findings.end(),
                  [](const Finding& finding) { return finding.status == Status::problem; });
  return has_problem ? ExitStatus::failed : ExitStatus::done;
}

}  // namespace

Command doctor_command() {
  return {.name = "doctor",
          .summary = "Check this machine and environment, and the Python after --, by tracing tiny jobs",
          .example = "gpumemtrace doctor -- python",
          .options = {{"--json", "", "Print the result as JSON"}},
          .takes_program = true,
          .run = run_doctor};
}

Command doctor_probe_command() {
  return {.name = doctor::kProbeCommand, .run = [](const Arguments&) {
            doctor::run_probe();
            return ExitStatus::done;
          }};
}

}  // namespace gpumemtrace
