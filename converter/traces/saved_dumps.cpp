#include "converter/traces/saved_dumps.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>

#include "format/facts.h"
#include "format/values.h"

namespace gpumemtrace {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLockName = "converter.lock";

// A trace may come from anywhere, so its markers do not get to choose a place outside the output folder.
bool stays_inside(const fs::path& folder) {
  return folder.is_relative() && std::find(folder.begin(), folder.end(), "..") == folder.end();
}

void add_queued(const fs::path& ring, std::map<uint64_t, DueDump>& due) {
  std::error_code absent;
  for (const fs::directory_entry& link : fs::directory_iterator(ring / kQueueFolder, absent)) {
    const auto index = parse_count(link.path().filename().string());
    if (!index) continue;
    const auto marker = static_cast<uint64_t>(*index);
    due[marker] = {marker, fs::canonical(link, absent)};
  }
}

// Finds what the queue lacks because the process died first, or because the folder was copied without links.
void add_marked(const OpenTrace& ring, const fs::path& output, std::map<uint64_t, DueDump>& due) {
  const LiveState& state = ring.final_state();
  const uint64_t handled = parse_count(state.fact(fact::kDumpsHandled).value_or("")).value_or(0);
  for (const Entry& entry : state.dumps) {
    const DumpMarker marker(entry);
    const auto queued = due.find(marker.index);
    if ((queued != due.end() && !queued->second.saved.empty()) || !stays_inside(marker.folder)) continue;
    const fs::path saved = output / marker.folder / saved_dump_name(ring.source().process, marker.index);
    if (is_converted(saved)) continue;
    if (marker.index >= handled) {
      due[marker.index] = {marker.index, saved, marker};
    } else if (Trace::is_trace(saved)) {
      due[marker.index] = {marker.index, saved};
    }
  }
}

}  // namespace

std::vector<DueDump> due_dumps(const OpenTrace& ring) {
  std::map<uint64_t, DueDump> due;
  add_queued(ring.folder(), due);
  // A process that is out of reach may well be running on another node.
  const bool ended = ring.ending() != Trace::Ending::running && ring.ending() != Trace::Ending::out_of_reach;
  if (const auto output = ring.source().output_folder(); output && ended) add_marked(ring, *output, due);
  std::vector<DueDump> in_order;
  in_order.reserve(due.size());
  for (auto& [index, dump] : due) in_order.push_back(std::move(dump));
  return in_order;
}

void dequeue(const fs::path& ring, uint64_t index) {
  fs::remove(ring / kQueueFolder / std::to_string(index));
}

File lock_dumps(const fs::path& ring) {
  File lock(ring / kLockName, O_RDWR | O_CREAT);
  // On a file system without locks, the worst outcome is a second copy of a pickle.
  flock(lock.fd(), LOCK_EX);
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
  for (const fs::directory_entry& saved : fs::directory_iterator(fs::absolute(from).parent_path())) {
    if (!saved_dump_index(saved.path().filename().string()) || !is_converted(saved)) continue;
    const std::string name = File(saved.path() / kConvertedName, O_RDONLY).read(0, kMaxTextBytes);
    if (name == from.filename()) mark_converted(saved, to.filename());
  }
}

}  // namespace gpumemtrace
