// `gpumemtrace dump`: asks through the output folder, which reaches every node that a signal would not.
#include <fcntl.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "converter/cli/command.h"
#include "converter/cli/trace_options.h"
#include "converter/launch/unique_id.h"
#include "converter/output/json_text.h"
#include "converter/traces/catalog.h"
#include "format/base/values.h"

namespace gpumemtrace {
namespace {

namespace fs = std::filesystem;

// By renaming, because a rank that read half of a request would dump twice.
void write_request(const fs::path& output, bool with_holders) {
  const std::string id = unique_id();
  File partial(output / fmt::format(".{}.{}.partial", kDumpRequestName, id), O_WRONLY | O_CREAT | O_EXCL);
  partial.write(0, id + std::string(with_holders ? kRequestForHolders : "\n"));
  partial.close();
  std::error_code error;
  fs::rename(partial.path(), output / kDumpRequestName, error);
  if (!error) return;
  fs::remove(partial.path());
  throw std::system_error(error, "cannot write " + (output / kDumpRequestName).string());
}

struct DumpOptions : OptionList {
  PathArgument output{*this, "PATH", "The job's output folder"};
  FlagOption holders{*this, "--holders",
                     "Also find the Python reference that keeps each block; pauses the job for up to 5 s"};
  JsonOption json{*this};
};

ExitStatus run_dump(const DumpOptions& options) {
  const std::string path = options.output.path();
  const auto output = find_sources(path).front().output_folder();
  if (!output) throw std::runtime_error(path + " is not the output folder of a job");
  std::vector<int64_t> ranks;
  for (const ListedTrace& source : find_sources(*output / kTracesFolder)) {
    if (source.may_be_running) ranks.push_back(source.rank);
  }
  if (ranks.empty()) {
    throw std::runtime_error(
        fmt::format("no process is recording into {}; for what is there, run: gpumemtrace convert {}", path,
                    shell_quoted(path)));
  }
  std::sort(ranks.begin(), ranks.end());
  write_request(*output, options.holders.is_given());

  if (options.json.is_given()) {
    fmt::print("{}\n", json_text({{"ranks", ranks}}, 2));
  } else {
    fmt::print(
        "asked rank{} {}; the pickles will appear in {} within a few seconds, and `gpumemtrace report` reads "
        "that folder\n",
        ranks.size() == 1 ? "" : "s", fmt::join(ranks, ", "), (*output / "signal_N").string());
  }
  return ExitStatus::done;
}

}  // namespace

Command dump_command() {
  return {.name = "dump",
          .summary = "Ask every running rank for a dump, on all nodes",
          .example = "gpumemtrace dump gpumemtrace-out",
          .action = CommandAction(run_dump)};
}

}  // namespace gpumemtrace
