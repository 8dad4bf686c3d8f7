#include "converter/snapshots/snapshot_listing.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "converter/snapshots/snapshot_import.h"
#include "converter/traces/catalog.h"
#include "format/events/facts.h"

namespace gpumemtrace {
namespace {

namespace fs = std::filesystem;

// With iteration_9 before iteration_10.
std::vector<fs::path> visible_entries(const fs::path& folder) {
  std::vector<fs::path> entries;
  for (const fs::path entry : list_folder(folder)) {
    if (!entry.filename().string().starts_with('.')) entries.push_back(entry);
  }
  std::ranges::sort(entries, [](auto& a, auto& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  return entries;
}

bool is_folder(const fs::path& path) {
  std::error_code unreadable;
  return fs::is_directory(path, unreadable);
}

bool holds_trace(const fs::path& folder) {
  const auto is_trace = [](const fs::path& path) {
    return access(path.c_str(), R_OK) == 0 && Trace::is_trace(path);
  };
  return is_trace(folder) || std::ranges::any_of(visible_entries(folder), is_trace) ||
         std::ranges::any_of(visible_entries(folder / kTracesFolder), [&](const fs::path& ring) {
           return is_trace(ring) || (is_folder(ring) && ring.filename().string().starts_with("rank"));
         });
}

ListedTrace listed_snapshot(const fs::path& file) {
  ListedTrace source(file, [file] { return import_snapshot(file); });
  const std::optional<int64_t> rank = rank_in_snapshot_name(file.stem().string());
  source.rank = rank.value_or(0);
  source.has_twin = !rank;
  return source;
}

std::vector<ListedTrace> snapshots_in(const fs::path& folder) {
  std::vector<ListedTrace> sources;
  for (const fs::path& entry : visible_entries(folder)) {
    const std::string extension = keyword(entry.extension().string());
    if ((extension == ".pickle" || extension == ".pkl") && !is_folder(entry))
      sources.push_back(listed_snapshot(entry));
  }
  return sources;
}

// With nothing to choose among, it may as well be read at once. Our own pickles then give their rank.
ListedTrace only_snapshot(const fs::path& file) {
  ListedTrace source = listed_snapshot(file);
  const Facts& facts = source.imported().identity.facts;
  if (const auto rank = facts.find(fact::kRank); rank != facts.end())
    source.rank = parse_count(rank->second).value_or(source.rank);
  return source;
}

}  // namespace

std::optional<int64_t> rank_in_snapshot_name(std::string_view name) {
  const auto leading_digits = [](std::string_view text) {
    return text.substr(0, text.find_first_not_of("0123456789"));
  };
  const std::string lower = keyword(name);
  constexpr std::string_view kWord = "rank";
  for (size_t at = lower.find(kWord); at != std::string::npos; at = lower.find(kWord, at + 1)) {
    std::string_view rest = std::string_view(lower).substr(at + kWord.size());
    if (rest.find_first_of("_-=") == 0) rest.remove_prefix(1);
    if (const auto rank = parse_count(leading_digits(rest))) return rank;
  }
  const std::string_view first = leading_digits(name);
  return name.substr(first.size()).starts_with("_step_") ? parse_count(first) : std::nullopt;
}

std::vector<ListedTrace> find_traces_or_snapshots(const fs::path& path) {
  if (fs::exists(path) && !fs::is_directory(path)) return {only_snapshot(path)};
  if (!fs::exists(path) || holds_trace(path)) return find_sources(path);
  std::vector<ListedTrace> sources = snapshots_in(path);
  if (!sources.empty()) return sources;

  for (const fs::path& folder : visible_entries(path)) {
    for (ListedTrace& source : snapshots_in(folder)) {
      source.run = folder.filename();
      source.start_time_us = sources.size();
      sources.push_back(std::move(source));
    }
  }
  return sources.empty() ? find_sources(path) : sources;
}

}  // namespace gpumemtrace
