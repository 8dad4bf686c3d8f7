#include "converter/traces/catalog.h"

#include <fmt/ranges.h>
#include <sys/stat.h>

#include <algorithm>
#include <set>

namespace gpumemtrace {
namespace {

namespace fs = std::filesystem;

template <typename... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw std::runtime_error(fmt::format(format, std::forward<Arguments>(arguments)...));
}

// As the user wrote it, provided that its last two parts are real names: the layout is read from them.
fs::path named_folder(const fs::path& path) {
  const fs::path real = fs::canonical(path);
  fs::path given = path.has_filename() ? path : path.parent_path();
  const bool shows_layout =
      given.filename() == real.filename() &&
      (given.parent_path().filename() == kTracesFolder) == (real.parent_path().filename() == kTracesFolder);
  return shows_layout ? given : real;
}

std::set<fs::path> subfolders(const fs::path& folder) {
  std::set<fs::path> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path name = entry.path().filename();
    const bool unfinished = name.extension() == ".partial";
    if (entry.is_directory() && !unfinished && !name.string().starts_with('.')) found.insert(entry);
  }
  return found;
}

uint64_t modified_us(const fs::path& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? (status.st_mtim.tv_sec + 1) * 1'000'000 : 0;
}

// Moves to `out` the sources that are not wanted.
template <typename Wanted>
void keep(std::vector<ListedTrace>& sources, Wanted wanted, std::vector<ListedTrace>* out = nullptr) {
  const auto rest = std::stable_partition(sources.begin(), sources.end(), wanted);
  if (out) out->insert(out->end(), rest, sources.end());
  sources.erase(rest, sources.end());
}

void keep_one_run(const std::string& path, const TraceFilter& filter, TraceSelection& selection) {
  std::vector<std::string> runs;  // newest first
  for (auto source = selection.sources.rbegin(); source != selection.sources.rend(); ++source) {
    const std::string name = shell_quoted(source->run);
    if (source->error.empty() && std::find(runs.begin(), runs.end(), name) == runs.end())
      runs.push_back(name);
  }
  if (runs.empty()) return;
  const std::string run = filter.run ? shell_quoted(*filter.run) : runs.front();
  if (std::erase(runs, run) == 0) fail("{} has no run {}; its runs are {}", path, run, fmt::join(runs, ", "));
  if (!filter.run && !runs.empty()) {
    selection.notes.push_back(
        fmt::format("using the newest run, {}; --run takes the others: {}", run, fmt::join(runs, ", ")));
  }

  const auto in_run = [&](const ListedTrace& s) { return s.error.empty() && shell_quoted(s.run) == run; };
  const uint64_t start_us =
      std::find_if(selection.sources.begin(), selection.sources.end(), in_run)->start_time_us;
  // An unreadable trace cannot name its run. It counts unless it was last written before this one began.
  keep(selection.sources, [&](const ListedTrace& s) {
    return in_run(s) || (!s.error.empty() && modified_us(s.folder) >= start_us);
  });
}

void keep_ranks(const std::string& path, const std::vector<NumberRange>& ranks,
                std::vector<ListedTrace>& sources) {
  std::set<int64_t> present;
  for (const ListedTrace& source : sources) present.insert(source.rank);
  keep(sources, [&](const ListedTrace& source) {
    return std::any_of(ranks.begin(), ranks.end(), [&](NumberRange r) { return r.contains(source.rank); });
  });
  if (sources.empty()) fail("{} has no such rank; its ranks are {}", path, fmt::join(present, ", "));
}

void keep_one_restart(const std::string& path, const TraceFilter& filter, TraceSelection& selection) {
  std::set<int64_t> restarts;
  std::map<int64_t, int64_t> latest;  // by rank, because each node's launcher counts for itself
  for (const ListedTrace& source : selection.sources) {
    restarts.insert(source.restart);
    latest[source.rank] = std::max(latest[source.rank], source.restart);
  }
  if (filter.restart && !restarts.contains(*filter.restart)) {
    fail("{} has no restart {}; its restarts are {}", path, *filter.restart, fmt::join(restarts, ", "));
  }
  const auto wanted = [&](const ListedTrace& source) {
    return !source.error.empty() || source.restart == filter.restart.value_or(latest[source.rank]);
  };
  keep(selection.sources, wanted, &selection.superseded);
  if (!filter.restart && !selection.superseded.empty()) {
    selection.notes.push_back(fmt::format(
        "using the latest restart; --restart takes {}, and --oom searches all", fmt::join(restarts, ", ")));
  }
}

// A folder gets several dumps from one process when, say, a region's name repeats.
void keep_latest_dumps(std::vector<ListedTrace>& sources) {
  std::map<std::string, std::optional<uint64_t>> latest;
  for (const ListedTrace& source : sources) {
    latest[source.process] = std::max(latest[source.process], source.dump_index);
  }
  keep(sources, [&](const ListedTrace& source) { return source.dump_index == latest[source.process]; });
}

// One that cannot be read stays, so that its error is told.
bool may_have_run_out(const ListedTrace& source) {
  if (!source.is_snapshot()) return source.ran_out_of_memory || !source.error.empty();
  try {
    return source.imported().identity.ran_out_of_memory;
  } catch (const std::runtime_error&) {
    return true;
  }
}

void mark_twins(std::vector<ListedTrace>& sources, bool across_restarts) {
  for (ListedTrace& source : sources) {
    source.has_twin |= std::any_of(sources.begin(), sources.end(), [&](const ListedTrace& other) {
      return source.is_twin_of(other) && (across_restarts || source.restart == other.restart);
    });
  }
}

}  // namespace

std::vector<ListedTrace> find_sources(const fs::path& path) {
  constexpr const char* kExpected =
      "give an output folder, a dump's folder, one trace's folder or a snapshot";
  if (!fs::exists(path)) fail("{} does not exist; {}", path.string(), kExpected);
  if (!fs::is_directory(path)) fail("{} is not a folder; give a job's output folder", path.string());
  fs::path folder = named_folder(path);
  if (Trace::is_trace(folder)) return {source_among_siblings(folder)};

  if (fs::is_directory(folder / kTracesFolder)) folder /= kTracesFolder;
  std::vector<ListedTrace> sources;
  for (const fs::path& child : subfolders(folder)) {
    // Among the rings, an emptied folder is a rank that must not go missing in silence.
    if (folder.filename() == kTracesFolder || Trace::is_trace(child)) sources.emplace_back(child);
  }
  if (sources.empty()) fail("{} holds no trace; {}", path.string(), kExpected);
  return sources;
}

TraceSelection select_sources(const fs::path& path, const TraceFilter& filter) {
  return select_sources(find_sources(path), path, filter);
}

TraceSelection select_sources(std::vector<ListedTrace> found, const fs::path& path,
                              const TraceFilter& filter) {
  TraceSelection selection{std::move(found)};
  std::vector<ListedTrace>& sources = selection.sources;
  std::stable_sort(sources.begin(), sources.end(), [](const ListedTrace& a, const ListedTrace& b) {
    return a.start_time_us < b.start_time_us;
  });
  keep_one_run(path, filter, selection);
  keep_latest_dumps(sources);
  if (!filter.ranks.empty()) keep_ranks(path, filter.ranks, sources);
  mark_twins(sources, false);
  if (filter.restart || !filter.out_of_memory) keep_one_restart(path, filter, selection);
  if (filter.out_of_memory) {
    keep(sources, may_have_run_out, &selection.superseded);
    if (sources.empty()) fail("no process in {} ran out of memory; leave out --oom", path.string());
    mark_twins(sources, true);
  }
  std::stable_sort(sources.begin(), sources.end(), [](auto& a, auto& b) { return a.rank < b.rank; });
  return selection;
}

ListedTrace source_among_siblings(const fs::path& trace_folder) {
  ListedTrace source(trace_folder);
  if (!source.output_folder()) return source;
  const std::string same_rank = source.file_prefix() + "_";
  for (const fs::path& folder : subfolders(trace_folder.parent_path())) {
    if (folder == trace_folder || !folder.filename().string().starts_with(same_rank)) continue;
    const ListedTrace other(folder);
    source.has_twin |= source.is_twin_of(other) && other.run == source.run && other.restart == source.restart;
  }
  return source;
}

}  // namespace gpumemtrace
