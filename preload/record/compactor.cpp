#include "preload/record/compactor.h"

#include <system_error>
#include <thread>

#include "format/facts.h"
#include "preload/record/log.h"
#include "preload/record/process.h"
#include "preload/record/rank.h"
#include "preload/record/trace_folder.h"
#include "preload/triggers/peak_log.h"

namespace gpumemtrace {
namespace {

using namespace std::chrono_literals;

constexpr auto kFlushInterval = 250ms;
constexpr auto kLongestExitWait = 10s;

}  // namespace

Compactor::Compactor(Recorder& recorder, const std::string& trace_path)
    : recorder_(recorder),
      journal_(recorder.journal()),
      store_(trace_path, settings().ring_bytes - kStagingHeaderBytes - journal_.ring().capacity()),
      dumps_(store_),
      rank_in_name_(known_rank().value_or(0)) {}

void Compactor::run() {
  store_.begin_segment(make_checkpoint({}), 0);
  flush();
  std::optional<Ending> ending;
  while (!ending) {
    journal_.wait_for_work(kFlushInterval);
    {
      const std::lock_guard lock(mutex_);
      ending = ending_;
    }
    follow_rank();
    drain();
  }

  remove_staging(store_.folder());
  if (ending == Ending::discard) {
    remove_tree(store_.folder());
  } else {
    dumps_.finish();
    say(Level::info, journal_.with_state(closing_line));
  }
  const std::lock_guard lock(mutex_);
  finished_ = true;
  finished_changed_.notify_all();
}

bool Compactor::finish(Ending ending) {
  std::unique_lock lock(mutex_);
  ending_ = ending;
  journal_.wake_compactor();
  finished_changed_.wait_for(lock, kLongestExitWait, [&] { return finished_ || disk_failing_; });
  return finished_;
}

void Compactor::drain() {
  // Read first: once it is set, nothing more is staged.
  const bool taken_over = journal_.taken_over();
  for (const uint64_t end = journal_.ring().committed(); offset_ < end;) store_next_batch(end);
  if (taken_over) resume_after_gap();
  follow_markers();
}

void Compactor::store_next_batch(uint64_t end) {
  const StagingRing& ring = journal_.ring();
  const uint64_t reached =
      read_staged(ring.data(), offset_, std::min(end, offset_ + ring.capacity() / 4), batch_);
  if (reached == offset_) throw FormatError("the staging file was overwritten");

  // Only at an epoch does no later record name a definition from the older segment.
  if (batch_.begins_epoch() && store_.wants_rotation()) {
    if (const auto checkpoint = journal_.checkpoint_at(offset_)) {
      store_.begin_segment(*checkpoint, offset_);
      flush();
    }
  }
  next_event_ += batch_.events.size();
  store_.add(batch_, next_event_, reached);
  flush();
  journal_.apply(batch_, offset_, reached);
  offset_ = reached;
  journal_.release(offset_);

  follow_markers();
  if (store_.wants_rotation() && !rotation_requested_) recorder_.request_epoch();
  rotation_requested_ = store_.wants_rotation() && !batch_.begins_epoch();
}

void Compactor::resume_after_gap() {
  const auto [checkpoint, offset] = recorder_.resume_staging();
  if (!std::exchange(warned_of_gap_, true)) {
    say(Level::quiet, "writing the trace stalled, and " +
                          std::to_string(checkpoint.next_event - next_event_) +
                          " events are missing from its history; live memory and peaks are still exact");
  }
  next_event_ = checkpoint.next_event;
  store_.begin_segment(checkpoint, offset);
  flush();
}

// Tries until the disk takes it. Meanwhile the ring fills, and the job's threads take the state over.
void Compactor::flush() {
  for (;; std::this_thread::sleep_for(kFlushInterval)) {
    try {
      store_.flush();
      break;
    } catch (const std::system_error& error) {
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
        "the live blocks alone do not fit in GPUMEMTRACE_RING, so the trace is larger than that");
  }
}

void Compactor::follow_markers() {
  for (const Journal::Marker& marker : journal_.take_markers()) {
    if (marker.ended) log_peak(*marker.ended);
    dumps_.follow(marker.entry);
  }
  const auto handled = dumps_.save_stored(next_event_);
  if (!handled) return;
  // Stored directly: staging it could make this thread wait for itself.
  const std::string value = std::to_string(*handled);
  journal_.with_state([&](LiveState& state) { state.facts[fact::kDumpsHandled] = value; });
  ByteWriter records;
  append_record(records, Record::fact, fact_record(fact::kDumpsHandled, value));
  store_.add({records.take(), {}}, next_event_, offset_);
  flush();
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
