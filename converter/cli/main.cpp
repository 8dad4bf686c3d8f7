// The command line. Only this file knows the parser.
#include <CLI/CLI.hpp>

#include "converter/cli/command.h"
#include "converter/output/messages.h"
#include "converter/output/progress.h"
#include "converter/output/safe_stdout.h"

namespace gpumemtrace {
namespace {

constexpr const char* kFooter =
    "To begin:\n"
    "  gpumemtrace run -- python train.py\n"
    "  gpumemtrace report gpumemtrace-out\n\n"
    "`gpumemtrace COMMAND --help` gives a command's options and an example.\n"
    "Exit status: 0 done, 1 failed, 2 wrong usage, 3 done but the trace has a gap or damage,\n"
    "4 a --fail-above limit was passed.";

// As --help lists them: the most used first.
std::vector<Command> commands() {
  return {run_command(),   report_command(), whatif_command(),  leaks_command(),  diff_command(),
          watch_command(), dump_command(),   convert_command(), export_command(), analyze_command(),
          info_command(),  doctor_command(), path_command(),    finish_command(), doctor_probe_command()};
}

void declare(CLI::App& parser, Option& option) {
  const OptionSpec& spec = option.spec();
  const std::string names = spec.short_name.empty() ? spec.name : spec.short_name + "," + spec.name;
  if (option.form() == Option::Form::flag) {
    parser.add_flag_callback(names, [&option] { option.give(""); }, spec.help);
    return;
  }
  const auto give = [&option](const std::string& text) {
    option.give(text.empty() ? option.spec().implied : text);
  };
  CLI::Option& added = *parser.add_option_function<std::string>(names, give, spec.help);
  added.type_name(spec.value_name);
  if (option.form() == Option::Form::positional) added.required();
  if (option.form() == Option::Form::repeated) added.trigger_on_parse();
  if (!spec.implied.empty()) added.expected(0, 1)->default_str(spec.implied);
}

void declare(CLI::App& app, const Command& command) {
  CLI::App& parser = *app.add_subcommand(command.name, command.summary);
  parser.footer("Example:\n  " + command.example);
  if (command.summary.empty()) parser.group("");
  for (Option* option : command.action.options->declared) declare(parser, *option);
}

ExitStatus run(std::vector<std::string> words) {
  CLI::App app("A flight recorder for GPU memory", "gpumemtrace");
  app.set_version_flag("--version", "gpumemtrace " GPUMEMTRACE_VERSION);
  app.footer(kFooter);
  const std::vector<Command> known = commands();
  for (const Command& command : known) declare(app, command);
  if (words.empty()) {
    std::cerr << app.help();
    return ExitStatus::usage;
  }

  const auto command =
      std::find_if(known.begin(), known.end(), [&](const Command& c) { return c.name == words.front(); });
  std::vector<std::string>* program =
      command == known.end() ? nullptr : command->action.options->program_words;
  // The parser never sees the program's words: it would take some of them, such as [a,b], apart.
  if (const auto dashes = std::find(words.begin(), words.end(), "--"); program && dashes != words.end()) {
    program->assign(dashes + 1, words.end());
    words.erase(dashes, words.end());
  }
  try {
    app.parse(std::vector(words.rbegin(), words.rend()));
    if (command == known.end()) throw UsageError("the first word must be a command; --help lists them");
    if (!command->prints_raw_bytes) filter_stdout();
    std::optional<ProgressLine> progress;
    if (!command->manages_terminal) progress.emplace();
    return command->action.run();
  } catch (const CLI::Success& request) {
    app.exit(request);
    return ExitStatus::done;
  } catch (const CLI::ParseError& error) {
    say(error.what());
    say(command == known.end() ? "--help lists the commands" : "for example: " + command->example);
  } catch (const UsageError& error) {
    say(error.what());
  }
  return ExitStatus::usage;
}

}  // namespace
}  // namespace gpumemtrace

int main(int argc, char** argv) {
  using gpumemtrace::ExitStatus;
  try {
    const ExitStatus status = gpumemtrace::run({argv + 1, argv + argc});
    if (std::fflush(stdout) != 0 || std::ferror(stdout))
      throw std::system_error(errno, std::generic_category(), "cannot print");
    return static_cast<int>(status);
  } catch (const std::exception& error) {
    gpumemtrace::say(error.what());
    return static_cast<int>(ExitStatus::failed);
  }
}
