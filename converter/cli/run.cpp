// `gpumemtrace run`: sets up the preload, runs a job, and converts its traces however it ended.
#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <deque>

#include "converter/cli/command.h"
#include "converter/cli/convert.h"
#include "converter/cli/nemo_config.h"
#include "converter/launch/installation.h"
#include "converter/launch/job.h"
#include "converter/launch/unique_id.h"
#include "converter/output/messages.h"
#include "converter/output/progress.h"
#include "format/base/hints.h"
#include "format/base/settings.h"
#include "format/base/values.h"

namespace gpumemtrace {
namespace {

namespace fs = std::filesystem;

// As a shell has them.
constexpr int kCannotRunStatus = 126, kNotFoundStatus = 127;

std::string flag_for(const Variable& variable) {
  std::string flag = "--" + keyword(variable.name);
  std::replace(flag.begin(), flag.end(), '_', '-');
  return flag;
}

std::string full_name(std::string_view name) { return std::string(kVariablePrefix).append(name); }

OptionSpec spec_for(const Variable& variable) {
  const std::string_view initial = variable.default_value;
  std::string help = fmt::format("{}: {}", variable.meaning, variable.accepted);
  if (!initial.empty()) help += fmt::format(" (default: {})", initial);
  return {.name = flag_for(variable),
          .value_name = "VALUE",
          .help = help,
          .implied = initial == "off" ? "on" : ""};
}

// The flag for a GPUMEMTRACE_ variable. Its value stays text, since it goes into the job's environment.
struct VariableOption : ValueOption<std::string> {
  VariableOption(OptionList& list, const Variable& variable)
      : ValueOption(list, spec_for(variable), kTextSyntax), variable(variable) {}

  const Variable& variable;
};

struct RunOptions : OptionList {
  RunOptions() {
    for (const Variable& variable : variables()) settings.emplace_back(*this, variable);
  }

  PathOption config{*this, {"--config", "FILE", "A training YAML with NeMo's memory_profile block"}};
  std::deque<VariableOption> settings;  // a deque, because an option must stay where it was declared
  ProgramArgument program{*this};
};

// Flags come before the config, and that before the environment. False when the config turns tracing off.
bool apply_options(const RunOptions& options, Environment& environment) {
  std::set<std::string> given;
  for (const VariableOption& option : options.settings) {
    const Variable& variable = option.variable;
    const auto value = option.value();
    if (!value) continue;
    if (Settings ignored; !trimmed(*value).empty() && !variable.parse(*value, ignored)) {
      throw UsageError(fmt::format("{} takes {}, not '{}'", flag_for(variable), variable.accepted, *value));
    }
    environment[full_name(variable.name)] = *value;
    given.insert(variable.name);
  }

  const auto path = options.config.value();
  if (!path) return true;
  const NemoConfig config = read_nemo_config(*path, given);
  for (const std::string& note : config.notes) say(note);
  for (const auto& [name, value] : config.settings) environment[full_name(name)] = value;
  if (!config.enabled)
    say(path->string() + ": memory_profile.enabled is not true, so the job runs without tracing");
  return config.enabled;
}

Settings checked_settings(const Environment& environment) {
  std::vector<std::string> complaints;
  Settings settings = read_settings(CStringArray(environment).data(), complaints);
  for (const std::string& complaint : complaints) say(complaint);
  if (!complaints.empty()) throw UsageError("the job was not started");
  return settings;
}

// When a scheduler starts one of these commands for each task, their traces make one run.
std::string launch_name(const Settings& settings, const Environment& environment) {
  const auto value = [&](const char* name) { return environment.contains(name) ? environment.at(name) : ""; };
  std::string shared = settings.run;
  if (shared.empty() && environment.contains("SLURM_STEP_ID") && parse_count(value("SLURM_NTASKS")) > 1) {
    shared = fmt::format("slurm-{}.{}", value("SLURM_JOB_ID"), value("SLURM_STEP_ID"));
  }
  if (shared.empty() && environment.contains("OMPI_COMM_WORLD_RANK")) shared = value("PMIX_NAMESPACE");
  return shared.empty() ? unique_id() : shared.append(kLaunchInfix).append(unique_id());
}

void convert_launch(const Settings& settings, const std::string& launch) {
  const fs::path folder = settings.dir;
  const bool quiet = settings.log == Settings::Log::quiet;
  std::vector<ListedTrace> own;
  if (fs::is_directory(folder / kTracesFolder) && !fs::is_empty(folder / kTracesFolder)) {
    own = find_sources(folder);
  }
  const auto is_own = [&](const ListedTrace& source) { return source.launch == launch; };
  if (std::none_of(own.begin(), own.end(), is_own)) {
    if (!quiet)
      say("the job left no trace in " + folder.string() +
          ": no recording rank used GPU memory, or none could record; `gpumemtrace doctor -- python` tells "
          "whether one can");
    return;
  }
  std::erase_if(own, [&](const ListedTrace& source) { return !is_own(source) && source.error.empty(); });
  const ProgressLine progress;
  convert(select_sources(std::move(own), folder, {}),
          {.print_mode = quiet ? PrintMode::troubles : PrintMode::log,
           .extras = PickleOutputs::of_analysis(settings.analysis),
           .exit_dump_suffices = true});
  if (!quiet) say(closing_hint(folder.string()));
}

ExitStatus trace_job(const RunOptions& options) {
  if (options.program.words.empty()) throw UsageError("give the job's command after --");
  Environment environment = current_environment();
  const bool traced = apply_options(options, environment);
  const Settings settings = checked_settings(environment);
  const std::string launch = launch_name(settings, environment);
  const bool wants_pickle = traced && settings.cycles != Settings::Cycles::only;
  if (traced) {
    add_preload(environment);
    // Absolute, because a launcher may start its workers in another folder.
    environment[full_name("DIR")] = fs::absolute(settings.dir);
    environment[full_name("RUN")] = launch;
    if (wants_pickle) environment[kUnderRunVariable] = "1";
    if (settings.converter.empty()) environment[full_name("CONVERTER")] = own_command();
  }

  JobOutcome end;
  try {
    end = run_job(options.program.words, traced ? environment : current_environment());
  } catch (const std::system_error& error) {
    say(error.what());
    const bool not_found = error.code() == std::errc::no_such_file_or_directory;
    return static_cast<ExitStatus>(not_found ? kNotFoundStatus : kCannotRunStatus);
  }
  // Ctrl-C also ends the `tee` that reads our messages.
  std::signal(SIGPIPE, SIG_IGN);
  try {
    if (wants_pickle) convert_launch(settings, launch);
  } catch (const std::exception& error) {
    say(error.what());
  }
  if (end.interrupted) die_of_interrupt();
  return static_cast<ExitStatus>(end.status);
}

}  // namespace

Command run_command() {
  return {.name = "run",
          .summary = "Trace a job, convert its traces however it ends, and return its status",
          .example = "gpumemtrace run --steps 2-5 -- torchrun --nproc-per-node 8 train.py",
          .action = CommandAction(trace_job),
          .manages_terminal = true};
}

}  // namespace gpumemtrace
