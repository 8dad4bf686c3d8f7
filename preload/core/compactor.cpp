#include "preload/core/compactor.h"

#include <sys/stat.h>

#include <system_error>
#include <thread>

#include "format/events/facts.h"
#include "preload/core/trace_folder.h"
#include "preload/platform/log.h"
#include "preload/platform/process.h"
#include "preload/platform/rank.h"
#include "preload/platform/shield.h"

namespace gpumemtrace {
namespace {

using namespace std::chrono_literals;

constexpr auto kFlushInterval = 250ms;
constexpr auto kLongestExitWait = 10s;
constexpr auto kTimeToSpareAtExit = 5s;

}  // namespace

Compactor::Compactor(Recorder& recorder, SegmentStore& store, CompactorObserver& observer)
    : recorder_(recorder),
      queue_(recorder.queue()),
      store_(store),
      observer_(observer),
      rank_in_name_(known_rank().value_or(0)) {}

void Compactor::run() {
  bool failed = false;
  try {
    compact_until_end();
  } catch (const std::exception& error) {
    failed = true;
    stop_after_failure(error.what());
    if (has_left_nothing_to_read()) remove_trace();
  }
  const std::lock_guard lock(mutex_);
  finished_ = true;
  failed_ = failed;
  finished_changed_.notify_all();
}

// Such a trace could not even say that it has stopped, and would pass for that of a job which used no memory.
bool Compactor::has_left_nothing_to_read() const {
  if (store_.segments().empty()) return true;
  struct stat staging{};
  return offset_ == 0 &&
         (lstat((store_.folder() + "/" + kStagingName).c_str(), &staging) != 0 || !S_ISREG(staging.st_mode));
}

void Compactor::remove_trace() {
  remove_staging(store_.folder());
  remove_tree(store_.folder());
}

void Compactor::compact_until_end() {
  begin_segment(make_checkpoint({}), 0);
  std::optional<Ending> ending;
  while (!ending) {
    queue_.wait_for_work(observer_.has_work_left() ? 1ms : kFlushInterval);
    {
      const std::lock_guard lock(mutex_);
      ending = ending_;
    }
    follow_rank();
    const uint64_t drained_from = offset_;
    drain();
    follow_markers(ending == Ending::exit ? kTimeToSpareAtExit : kFlushInterval);
    if (!ending) queue_.ring().touch_ahead(2 * (offset_ - drained_from));
  }

  if (segment_lost_) begin_segment(queue_.with_state(make_checkpoint), offset_);
  if (ending == Ending::discard) remove_trace();
  if (ending != Ending::exit) return;
  store_summary();
  remove_staging(store_.folder());
  observer_.trace_completed(queue_.with_state([](const RunState& state) { return state.devices; }));
}

// It only spares readers a replay, so a disk that refuses it is not waited for.
void Compactor::store_summary() {
  if (segment_lost_) return;
  store_.close_with(queue_.with_state(summary_records), offset_);
  try {
    store_.flush();
  } catch (const std::system_error& error) {
    say(Level::debug, error.what());
  }
}

void Compactor::ask_to_end(Ending ending) {
  const std::lock_guard lock(mutex_);
  if (!ending_) ending_ = ending;
  queue_.wake_compactor();
}

bool Compactor::finish(Ending ending) {
  ask_to_end(ending);
  std::unique_lock lock(mutex_);
  finished_changed_.wait_for(lock, kLongestExitWait, [&] { return finished_ || disk_failing_; });
  return (finished_ && !failed_) || disk_failing_;
}

void Compactor::drain() {
  // Read first: once it is set, nothing more is staged.
  const bool taken_over = queue_.taken_over();
  for (const uint64_t end = queue_.ring().committed(); offset_ < end;) store_next_batch(end);
  if (taken_over) resume_after_gap();
}

void Compactor::store_next_batch(uint64_t end) {
  const uint64_t reached = queue_.read_batch(offset_, end, batch_);

  // Only at an epoch does no later record name a definition from the older segment.
  if (batch_.begins_epoch() && (segment_lost_ || store_.wants_rotation())) {
    if (const auto checkpoint = queue_.checkpoint_at(offset_)) begin_segment(*checkpoint, offset_);
  }
  next_event_ += batch_.events.size();
  append(batch_, reached);
  queue_.apply(batch_, offset_, reached);
  offset_ = reached;
  queue_.release(offset_);

  if (segment_lost_) queue_.with_state([](RunState& state) { state.lost_events = state.events; });
  follow_markers(0ms);
  const bool wants_segment = segment_lost_ || store_.wants_rotation();
  if (wants_segment && !rotation_requested_) recorder_.request_epoch();
  rotation_requested_ = wants_segment && !batch_.begins_epoch();
}

void Compactor::resume_after_gap() {
  const auto [checkpoint, offset] = recorder_.resume_staging();
  if (!std::exchange(warned_of_gap_, true)) {
    say(Level::quiet, "writing the trace stalled, and " +
                          std::to_string(checkpoint.next_event - next_event_) +
                          " events are missing from its history; live memory and peaks are still exact");
  }
  next_event_ = checkpoint.next_event;
  begin_segment(checkpoint, offset);
}

void Compactor::begin_segment(const Checkpoint& checkpoint, uint64_t offset) {
  if (std::exchange(segment_lost_, false)) {
    make_folders(store_.folder());
    mark_staging_out_of_reach(store_.folder());
  }
  store_.begin_segment(checkpoint, offset);
  flush();
}

void Compactor::append(const Batch& batch, uint64_t offset) {
  if (segment_lost_) return;
  store_.add(batch, next_event_, offset);
  flush();
}

// Someone cleaned up under a running job. Its state is still in memory.
void Compactor::start_over() {
  segment_lost_ = true;
  rotation_requested_ = false;
  if (!std::exchange(warned_of_deletion_, true)) {
    say(Level::quiet, "the trace in " + store_.folder() +
                          " was deleted; it starts again, with every live block but no history");
  }
}

// Tries until the disk takes it. Meanwhile the ring fills, and the job's threads take the state over.
void Compactor::flush() {
  for (;; std::this_thread::sleep_for(kFlushInterval)) {
    try {
      store_.flush();
      break;
    } catch (const std::system_error& error) {
      if (error.code() == std::errc::no_such_file_or_directory) return start_over();
      if (!std::exchange(warned_of_disk_, true)) {
        say(Level::quiet,
            std::string(error.what()) + "; the job runs on, and the trace resumes when that is mended");
        warned_of_gap_ = true;
      }
      const std::lock_guard lock(mutex_);
      disk_failing_ = true;
      finished_changed_.notify_all();
    }
  }
  disk_failing_ = false;
  if (store_.state_exceeds_budget() && !std::exchange(warned_of_budget_, true)) {
    say(Level::quiet,
        "the live blocks alone do not fit in GPUMEMTRACE_RING, so the trace is larger than that; raise it to "
        "keep more history");
  }
}

void Compactor::follow_markers(std::chrono::milliseconds time_to_spare) {
  for (const AppliedMarker& marker : queue_.take_markers()) observer_.marker_applied(marker);
  const auto deadline = std::chrono::steady_clock::now() + time_to_spare;
  const auto handled = observer_.events_stored(segment_lost_ ? 0 : next_event_, [&] {
    const StagingRing& ring = queue_.ring();
    return ring.committed() - offset_ < ring.capacity() / 4 && std::chrono::steady_clock::now() < deadline;
  });
  if (!handled) return;
  // Stored directly: staging it could make this thread wait for itself.
  const std::string value = std::to_string(*handled);
  queue_.with_state([&](RunState& state) { state.facts[fact::kDumpsHandled] = value; });
  ByteWriter records;
  append_record(records, Record::fact, fact_record(fact::kDumpsHandled, value));
  append({records.take(), {}}, offset_);
}

void Compactor::follow_rank() {
  const int64_t rank = known_rank().value_or(0);
  if (std::exchange(rank_in_name_, rank) == rank) return;
  try {
    store_.rename_folder(unused_trace_path(rank));
  } catch (const std::system_error& error) {
    say(Level::debug, error.what());  // the rank is a fact in the trace, so the name is only a convenience
  }
}

}  // namespace gpumemtrace
