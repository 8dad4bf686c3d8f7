#include "converter/commands/pickles.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <set>

#include "converter/export/description.h"
#include "converter/export/output_file.h"
#include "converter/export/snapshot.h"
#include "converter/traces/saved_dumps.h"

namespace gpumemtrace {
namespace {

namespace fs = std::filesystem;

void convert_dump(const OpenTrace& trace, const DumpMarker& marker, const fs::path& saved,
                  Symbolizer& symbolizer, Result& result) {
  const std::string name = pickle_name(trace.source());
  write_pickle(trace, dump_window(trace, marker), saved.parent_path() / name, symbolizer, result);
  mark_converted(saved, name);
}

void finish_saved_dump(const Source& ring, const fs::path& saved, Symbolizer& symbolizer, Result& result) {
  Source source(saved);
  source.rank = ring.rank;
  source.has_twin = ring.has_twin;
  const OpenTrace dump(source);
  if (!dump.marker()) throw std::runtime_error(saved.string() + ": the dump's marker is missing");
  convert_dump(dump, *dump.marker(), saved, symbolizer, result);
  for (std::string& loss : dump.losses()) result.losses.push_back(std::move(loss));
}

}  // namespace

std::string pickle_name(const Source& source) { return source.file_prefix() + "_memory_snapshot.pickle"; }

void write_pickle(const OpenTrace& trace, const Window& window, const fs::path& path, Symbolizer& symbolizer,
                  Result& result) {
  OutputFile file(path);
  write_snapshot(trace, window, symbolizer, [&](std::string_view bytes) { file.write(bytes); });
  if (const auto earlier = file.publish()) {
    follow_renamed_pickle(path, *earlier);
    result.notes.push_back(
        fmt::format("the earlier {} is now {}", path.string(), earlier->filename().string()));
  }
  result.data["pickles"].push_back({{"path", path.string()}, {"window", describe_window(window)}});
  result.text += fmt::format("{}: {} ({} events)\n", path.string(), window.title, window.events.size());
  result.notes.insert(result.notes.end(), window.notes.begin(), window.notes.end());
}

void finish_dumps(const OpenTrace& ring, Symbolizer& symbolizer, Result& result) {
  std::set<uint64_t> tried;
  const auto next_due = [&]() -> std::optional<DueDump> {
    for (DueDump& dump : due_dumps(ring)) {
      if (!tried.contains(dump.index)) return std::move(dump);
    }
    return std::nullopt;
  };
  if (!next_due()) return;

  try {
    const File lock = lock_dumps(ring.folder());
    // The queue is read again each time, since a running job adds to it.
    while (const auto dump = next_due()) {
      tried.insert(dump->index);
      try {
        if (dump->unsaved) {
          convert_dump(ring, *dump->unsaved, dump->saved, symbolizer, result);
        } else if (fs::exists(dump->saved) && !is_converted(dump->saved)) {
          finish_saved_dump(ring.source(), dump->saved, symbolizer, result);
        }
        dequeue(ring.folder(), dump->index);
      } catch (const std::runtime_error& error) {
        result.errors.emplace_back(error.what());
      }
    }
  } catch (const std::system_error& error) {
    result.errors.push_back(fmt::format("cannot finish the dumps of {}: {}", ring.folder(), error.what()));
  }
}

}  // namespace gpumemtrace
