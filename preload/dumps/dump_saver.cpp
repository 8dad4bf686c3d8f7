#include "preload/dumps/dump_saver.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <system_error>
#include <thread>

#include "format/base/hints.h"
#include "preload/core/trace_folder.h"
#include "preload/dumps/peak_log.h"
#include "preload/platform/log.h"
#include "preload/platform/parts.h"
#include "preload/platform/process.h"
#include "preload/platform/small_file.h"

namespace gpumemtrace::dumps {
namespace {

constexpr uint64_t kNothingNeeded = UINT64_MAX;
constexpr uint64_t kDiskReserveBytes = 256 << 20;
constexpr uint64_t kPickleBytesPerEvent = 100;
// A search for the batch size runs out of memory again and again. The first few get dumps of their own;
// after that only the latest is kept, and it is converted once they have stopped.
constexpr uint64_t kOomsAlwaysKept = 3;
constexpr size_t kMaxAmendable = 16;
constexpr std::chrono::seconds kOomQuietTime{2};
constexpr std::chrono::seconds kLongestSummaryWait{8};

void link_or_copy(const std::string& from, const std::string& to) {
  if (link(from.c_str(), to.c_str()) == 0) return;
  constexpr size_t kPiece = 1 << 20;
  const File source(from, O_RDONLY | O_NONBLOCK);
  File copy(to, O_WRONLY | O_CREAT | O_EXCL);
  for (uint64_t offset = 0; offset < source.size(); offset += kPiece)
    copy.write(offset, source.read(offset, kPiece));
  copy.close();
}

bool is_limited_by_keep(DumpReason reason) {
  return reason == DumpReason::periodic || reason == DumpReason::region || reason == DumpReason::signal;
}

}  // namespace

DumpSaver::DumpSaver(SegmentStore& store)
    : store_(store),
      backlog_(settings().keep),
      oldest_needed_(settings().dump_on.weight ? 0 : kNothingNeeded) {
  store_.hold_from(oldest_needed_);
}

void DumpSaver::marker_applied(const AppliedMarker& marker) {
  if (marker.ended) log_peak(*marker.ended);
  oldest_needed_ = marker.keep_from.value_or(kNothingNeeded);
  if (!marker.dump) return;
  DumpBacklog::takes(*marker.dump) ? backlog_.add(*marker.dump) : urgent_.push_back(*marker.dump);
  if (backlog_.has_overflowed() && !std::exchange(warned_of_backlog_, true)) {
    say(Level::quiet,
        "more than " + std::to_string(DumpBacklog::kMaxOfOneReason) +
            " dumps are waiting for the disk, so the oldest are left out; see GPUMEMTRACE_KEEP");
  }
}

std::optional<uint64_t> DumpSaver::events_stored(uint64_t next_event, const std::function<bool()>& has_time) {
  handle_urgent(next_event);
  while (has_time()) {
    const std::optional<DumpMarker> marker = backlog_.take_before(next_event);
    if (!marker) break;
    handle(*marker, false);
  }
  for (const FinishedWalk& walk : part<HolderRequests>().take_stored(next_event)) amend(walk);
  start_converter();
  if (!part<HolderRequests>().is_explaining_oom()) show_summaries();
  hold_needed_events();

  const uint64_t handled = std::min(handled_end_, backlog_.first_index());
  return std::exchange(stated_handled_, handled) == handled ? std::nullopt : std::optional(handled);
}

void DumpSaver::handle_urgent(uint64_t next_event) {
  const auto stored_end = std::ranges::find_if(urgent_, [&](const auto& m) { return m.index >= next_event; });
  for (auto marker = urgent_.begin(); marker != stored_end; ++marker) {
    const auto is_oom = [](const DumpMarker& other) { return other.reason == DumpReason::oom; };
    handle(*marker, is_oom(*marker) && std::any_of(marker + 1, stored_end, is_oom));
  }
  urgent_.erase(urgent_.begin(), stored_end);
  if (latest_oom_ && Clock::now() - latest_oom_time_ >= kOomQuietTime) convert(*latest_oom_);
}

void DumpSaver::hold_needed_events() {
  uint64_t needed = std::min(oldest_needed_, backlog_.oldest_event_needed());
  for (const DumpMarker& marker : urgent_) needed = std::min(needed, marker.window.begin);
  store_.hold_from(needed != kNothingNeeded && disk_has_room(0) ? needed : kNothingNeeded);
  if (needed != kNothingNeeded && store_.over_budget() && !std::exchange(warned_of_hold_, true)) {
    say(Level::quiet,
        needed == 0 && settings().dump_on.weight
            ? "no step has begun yet (see GPUMEMTRACE_STEP_ON), so the trace is growing past GPUMEMTRACE_RING"
            : "the trace is growing past GPUMEMTRACE_RING, to keep an open window or region whole");
  }
}

void DumpSaver::trace_completed(const std::vector<DeviceUsage>& devices) {
  if (backlog_.size() > 0) {
    say(Level::quiet,
        std::to_string(backlog_.size()) +
            " dumps were not saved before the job ended; `gpumemtrace convert` writes the latest "
            "of them, and with --steps any steps that the trace still holds");
  }
  if (latest_oom_) convert(*latest_oom_);
  start_converter();
  // A job that dies of an OOM exits within moments, and its log is where people look for the reason.
  const auto deadline = Clock::now() + kLongestSummaryWait;
  is_ending_ = true;
  for (show_summaries(); !awaited_summaries_.empty() && Clock::now() < deadline; show_summaries()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  say(Level::info, closing_line(devices));
}

void DumpSaver::handle(const DumpMarker& marker, bool another_oom_follows) {
  handled_end_ = std::max(handled_end_, marker.index + 1);
  if (marker.reason == DumpReason::oom && ++ooms_ > kOomsAlwaysKept) {
    if (!another_oom_follows) handle_repeated_oom(marker);
    return;
  }
  std::optional<SavedDump> dump = save(marker);
  if (!dump) return;
  const std::string what = marker.reason == DumpReason::oom ? "out of memory; dump in " : "dump in ";
  say(Level::info, what + parent_of(dump->path));
  convert(*dump);

  if (settings().keep == 0 || !is_limited_by_keep(marker.reason)) return;
  std::deque<SavedDump>& kept = kept_[marker.reason];
  kept.push_back(*dump);
  for (; std::cmp_greater(kept.size(), settings().keep); kept.pop_front()) remove(kept.front());
}

void DumpSaver::handle_repeated_oom(const DumpMarker& marker) {
  const std::optional<SavedDump> dump = save(marker);
  if (!dump) return;
  if (latest_oom_) {
    remove(*latest_oom_);
  } else {
    say(Level::info, "out of memory again; from now on each such dump replaces the one before");
  }
  latest_oom_ = dump;
  latest_oom_time_ = Clock::now();
}

std::optional<DumpSaver::SavedDump> DumpSaver::save(const DumpMarker& marker) {
  if (!disk_has_room(marker.window.size())) return std::nullopt;
  const std::string path =
      settings().dir + "/" + marker.folder + "/" + saved_dump_name(base_name(store_.folder()), marker.index);
  const std::string partial = path + ".partial";
  try {
    make_folders(partial);
    link_segments(marker, partial);
    if (std::rename(partial.c_str(), path.c_str()) != 0) throw_errno("cannot make " + path);
    if (recent_.size() == kMaxAmendable) recent_.pop_front();
    return recent_.emplace_back(SavedDump{path, marker.index, marker.reason});
  } catch (const std::system_error& error) {
    remove_tree(partial);
    if (!std::exchange(warned_of_failure_, true))
      say(Level::quiet, std::string(error.what()) + "; the dump is left out");
    return std::nullopt;
  }
}

void DumpSaver::link_segments(const DumpMarker& marker, const std::string& folder) const {
  const auto& segments = store_.segments();
  for (size_t i = 0; i < segments.size(); ++i) {
    if (i + 1 < segments.size() && segments[i + 1].first_event <= marker.window.begin) continue;
    // One segment past the marker's is taken too, since modules are named a moment after their blocks.
    if (i > 0 && segments[i - 1].first_event > marker.index) break;
    const std::string path = store_.path_of(segments[i]);
    if (access(path.c_str(), F_OK) == 0) link_or_copy(path, folder + "/" + segment_name(segments[i].number));
  }
}

void DumpSaver::amend(const FinishedWalk& walk) {
  for (const SavedDump& dump : recent_) {
    if (dump.index < walk.request.first_dump) continue;
    try {
      link_later_segments(dump);
      if (walk.request.at_oom && dump.reason == DumpReason::oom) summarise_again(dump);
    } catch (const std::system_error& error) {
      say(Level::info, std::string(error.what()) + "; that dump stays without its holders");
    }
  }
}

// A segment that is linked has the later events already. One that was copied, or begun since, does not.
void DumpSaver::link_later_segments(const SavedDump& dump) const {
  const auto& segments = store_.segments();
  for (size_t i = 0; i < segments.size(); ++i) {
    if (i + 1 < segments.size() && segments[i + 1].first_event <= dump.index) continue;
    const std::string from = store_.path_of(segments[i]),
                      to = dump.path + "/" + segment_name(segments[i].number);
    struct stat original{}, saved{};
    if (stat(from.c_str(), &original) != 0) continue;
    if (stat(to.c_str(), &saved) == 0 && saved.st_size == original.st_size) continue;
    const std::string partial = dump.path + "/.partial";
    unlink(partial.c_str());
    link_or_copy(from, partial);
    if (std::rename(partial.c_str(), to.c_str()) != 0) throw_errno("cannot make " + to);
  }
}

void DumpSaver::summarise_again(const SavedDump& dump) {
  if (!settings().convert || settings().log < Level::info || !converter_.available()) return;
  if (latest_oom_ && latest_oom_->index == dump.index) convert(*latest_oom_);
  if (!converter_.summarise(store_.folder(), dump.path)) return;
  std::erase(awaited_summaries_, dump.path + "/" + kSummaryName);
  awaited_summaries_.push_back(dump.path + "/" + kSummaryWithHoldersName);
}

void DumpSaver::convert(SavedDump& dump) {
  if (!settings().convert || !converter_.available() || std::exchange(dump.queued, true)) return;
  enqueue(dump, "");
  if (dump.reason != DumpReason::oom || settings().log < Level::info) return;
  awaited_summaries_.push_back(dump.path + "/" + kSummaryName);
  queued_oom_ = dump.path;
}

// The converter may be at work on a queued dump, so that one is its to delete.
void DumpSaver::remove(const SavedDump& dump) {
  std::erase_if(awaited_summaries_, [&](const std::string& path) { return parent_of(path) == dump.path; });
  std::erase_if(recent_, [&](const SavedDump& other) { return other.index == dump.index; });
  if (dump.queued) return enqueue(dump, kRemoveSuffix);
  remove_tree(dump.path);
  for (std::string folder = parent_of(dump.path);
       folder.size() > settings().dir.size() && rmdir(folder.c_str()) == 0;) {
    folder = parent_of(folder);
  }
}

void DumpSaver::enqueue(const SavedDump& dump, const char* suffix) {
  const std::string queue = store_.folder() + "/" + kQueueFolder;
  mkdir(queue.c_str(), 0777);
  if (symlink(dump.path.c_str(), (queue + "/" + std::to_string(dump.index) + suffix).c_str()) == 0) {
    queue_changed_ = true;
  } else if (!std::exchange(warned_of_failure_, true)) {
    say(Level::quiet, "cannot queue a dump in " + queue + "; `gpumemtrace convert` will write its pickle");
  }
}

bool DumpSaver::disk_has_room(uint64_t events) {
  struct statvfs disk{};
  if (statvfs(settings().dir.c_str(), &disk) != 0 || disk.f_blocks == 0) return true;
  const uint64_t free_bytes = uint64_t{disk.f_bavail} * disk.f_frsize;
  if (free_bytes >= kDiskReserveBytes + (settings().convert ? events * kPickleBytesPerEvent : 0)) return true;
  if (!std::exchange(warned_of_disk_, true)) {
    say(Level::quiet, "only " + format_size(free_bytes) + " is free in " + settings().dir +
                          ", so dumping stops until there is more");
  }
  return false;
}

void DumpSaver::start_converter() {
  if (!std::exchange(queue_changed_, false)) return;
  if (!converter_.finish_dumps_of(store_.folder(), std::exchange(queued_oom_, {})))
    awaited_summaries_.clear();
}

void DumpSaver::show_summaries() {
  std::erase_if(awaited_summaries_, [&](const std::string& path) {
    const auto summary = read_small_file(path);
    if (!summary) return false;  // not written yet
    // Of a summary that has been made again, only what is new.
    const auto shown =
        split(parent_of(path) == shown_summary_dump_ ? std::string_view(shown_summary_) : "", '\n');
    for (const std::string_view line : split(*summary, '\n')) {
      // The closing line follows, with a hint of its own. Holders are sought only at an end.
      if (line.starts_with(kSummaryHint) && (is_ending_ || path.ends_with(kSummaryWithHoldersName))) continue;
      if (std::ranges::find(shown, line) == shown.end()) say(Level::info, line);
    }
    shown_summary_ = *summary;
    shown_summary_dump_ = parent_of(path);
    return true;
  });
}

}  // namespace gpumemtrace::dumps
