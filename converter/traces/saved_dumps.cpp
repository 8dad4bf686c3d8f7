#include "converter/traces/saved_dumps.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include "format/base/values.h"
#include "format/events/facts.h"

namespace gpumemtrace {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLockName = "converter.lock";

// A trace may have been copied from anywhere. Its links and markers must not reach outside its output folder.
bool stays_inside(const fs::path& relative) {
  return !relative.empty() && relative.is_relative() &&
         std::find(relative.begin(), relative.end(), "..") == relative.end();
}

std::string pickle_of(const fs::path& saved) {
  return File(saved / kConvertedName, O_RDONLY).read(0, kMaxTextBytes);
}

// A pickle and its CSVs are moved aside together, so they have the same number, or none.
void remove_tables(const fs::path& folder, const fs::path& pickle) {
  const std::string name = pickle.string();
  const fs::path tables = folder / (name.substr(0, name.rfind(kPickleSuffix)) + kAnalysisSuffix);
  std::error_code absent;
  if (!fs::is_directory(fs::symlink_status(tables, absent))) return;
  for (const fs::path& table : fs::directory_iterator(tables, absent)) {
    if (table.extension() == ".csv" && table.stem().extension() == pickle.stem().extension())
      fs::remove(table);
  }
  rmdir(tables.c_str());
}

}  // namespace

std::vector<QueuedDump> read_queue(const fs::path& ring) {
  std::vector<QueuedDump> queue;
  std::error_code absent;
  const fs::path output = fs::canonical(ring, absent).parent_path().parent_path();
  for (const fs::path& link : fs::directory_iterator(ring / kQueueFolder, absent)) {
    const auto index = parse_count(link.stem().string());
    if (!index) continue;
    QueuedDump dump{link, static_cast<uint64_t>(*index), {}, link.extension() == kRemoveSuffix};
    const fs::path saved = fs::canonical(link, absent);
    if (saved_dump_index(saved.filename().string()) && stays_inside(saved.lexically_relative(output))) {
      dump.saved = saved;
    }
    queue.push_back(std::move(dump));
  }
  std::sort(queue.begin(), queue.end(), [](const QueuedDump& a, const QueuedDump& b) {
    return std::pair(!a.to_remove, a.index) < std::pair(!b.to_remove, b.index);
  });
  return queue;
}

bool is_to_be_removed(const QueuedDump& dump) {
  return !fs::exists(dump.link) || fs::is_symlink(fs::path(dump.link).concat(kRemoveSuffix));
}

std::vector<LeftDump> left_dumps(const OpenTrace& ring) {
  const auto output = ring.source().output_folder();
  if (!output || may_be_running(ring.ending())) return {};
  const RunSummary& state = ring.summary();
  const uint64_t handled = parse_count(state.fact(fact::kDumpsHandled).value_or("")).value_or(0);
  std::vector<LeftDump> left;
  bool later_oom = false;
  for (auto entry = state.dumps.rbegin(); entry != state.dumps.rend(); ++entry) {
    const DumpMarker& marker = *entry;
    // Of a burst of caught OOMs, the recorder too would have kept only the last.
    const bool superseded = marker.reason == DumpReason::oom && std::exchange(later_oom, true);
    const fs::path saved = *output / marker.folder / saved_dump_name(ring.source().process, marker.index);
    if (!stays_inside(marker.folder) || is_converted(saved)) continue;
    if (Trace::is_trace(saved) || (marker.index >= handled && !superseded)) left.push_back({marker, saved});
  }
  std::reverse(left.begin(), left.end());
  return left;
}

std::optional<File> lock_dumps(const fs::path& ring, bool wait) {
  File lock(ring / kLockName, O_RDWR | O_CREAT);
  // On a file system without locks, the worst outcome is a second copy of a pickle.
  if (flock(lock.fd(), wait ? LOCK_EX : LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return std::nullopt;
  return lock;
}

bool is_converted(const fs::path& saved) {
  std::error_code unreachable;
  return fs::exists(saved / kConvertedName, unreachable);
}

void mark_converted(const fs::path& saved, const std::string& pickle_name) {
  fs::create_directories(saved);
  File partial((saved / kConvertedName).concat(".partial"), O_WRONLY | O_CREAT | O_TRUNC);
  partial.write(0, pickle_name);
  partial.close();
  fs::rename(partial.path(), saved / kConvertedName);
}

void follow_renamed_pickle(const fs::path& from, const fs::path& to) {
  for (const fs::path& saved : fs::directory_iterator(fs::absolute(from).parent_path())) {
    if (!saved_dump_index(saved.filename().string()) || !is_converted(saved)) continue;
    if (pickle_of(saved) == from.filename()) mark_converted(saved, to.filename());
  }
}

void remove_dump(const fs::path& saved) {
  fs::path folder = saved.parent_path();
  if (is_converted(saved)) {
    const fs::path pickle = fs::path(pickle_of(saved)).filename();
    if (pickle.extension() == ".pickle") {
      fs::remove(folder / pickle);
      remove_tables(folder, pickle);
    }
  }
  fs::remove_all(saved);
  // The output folder is never empty, since it holds the ring.
  while (rmdir(folder.c_str()) == 0) folder = folder.parent_path();
}

}  // namespace gpumemtrace
