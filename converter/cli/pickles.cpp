#include "converter/cli/pickles.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "converter/cli/analyze.h"
#include "converter/output/progress.h"
#include "converter/pickle/write_behind.h"
#include "converter/traces/saved_dumps.h"
#include "converter/views/description.h"

namespace gpumemtrace {

namespace fs = std::filesystem;

std::string pickle_name(const ListedTrace& source) {
  return source.file_prefix() + kPickleSuffix + ".pickle";
}

void write_pickle(const OpenTrace& trace, const Window& window, const std::optional<DumpMarker>& marker,
                  const fs::path& path, PickleOutputs extras, Symbolizer& symbolizer, TraceResult& result) {
  if (std::error_code absent; fs::equivalent(path, trace.source().folder, absent))
    throw std::runtime_error(path.string() + " is the snapshot that is being read; give -o another place");
  OutputFile file(path, extras.special_files);
  WriteBehind writer([&](std::string_view bytes) { file.write(bytes); });
  uint64_t written = 0;
  write_snapshot(trace, window, extras.snapshot, symbolizer, [&](std::string_view bytes) {
    writer.write(bytes);
    show_activity(fmt::format("writing the pickle, {} so far", format_size(written += bytes.size())));
  });
  writer.finish();
  if (const auto earlier = file.publish()) {
    if (!fs::is_symlink(path)) follow_renamed_pickle(path, *earlier);
    result.notes.push_back(moved_aside_note(path, *earlier));
  }
  result.data["pickles"].push_back({{"path", path.string()}, {"window", describe_window(window)}});
  result.text += fmt::format("{}: {} ({} events)\n", path.string(), window.title, window.events.size());
  result.notes.insert(result.notes.end(), window.notes.begin(), window.notes.end());
  if (extras.tables)
    analyze(trace, csv_request_beside(trace.source(), window, path.parent_path(), marker), symbolizer,
            result);
}

}  // namespace gpumemtrace
