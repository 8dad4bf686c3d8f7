// The hand-over between the job's threads, which stage records, and the compactor, which stores them and
// keeps the live state.
//
// When the compactor stalls and the ring stays full, the job's threads take the live state over and apply
// their records to it directly. History is lost until the compactor is back, but the state stays exact.
#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <vector>

#include "format/codec/checkpoint.h"
#include "format/codec/replayer.h"
#include "format/codec/staging.h"

namespace gpumemtrace {

// A step, region or dump marker that the state has taken in.
struct AppliedMarker {
  std::optional<uint64_t> keep_from;  // the oldest event that a dump still to come needs
  std::optional<DumpMarker> dump;     // that it asks for
  std::optional<Span> ended;          // the step or region that it ended
};

class RecordQueue {
 public:
  explicit RecordQueue(StagingRing ring) : ring_(std::move(ring)) {}

  // The producer's side. The caller serialises these.
  void append(Record type, std::string_view payload);
  void append(const Event& event);
  // False, with nothing done, when there is more to do than to stage it. Its events must then go to append().
  template <typename Short>
  bool append_short(const Short& record) {
    if (!is_routine() || !ring_.append_short(record, events_ + Short::kEvents)) return false;
    events_ += Short::kEvents;
    return true;
  }
  uint64_t events() const { return events_; }
  void wake_compactor();
  // Ends a take-over once the ring is empty. The next record must begin an epoch.
  Checkpoint resume_staging();

  // The compactor's side.
  void wait_for_work(std::chrono::milliseconds longest);
  const StagingRing& ring() const { return ring_; }
  bool taken_over() const { return taken_over_; }
  // Fills `batch` from `offset` on, with a bounded number of events, and returns the offset that it reached.
  // Throws FormatError when no record can be read.
  uint64_t read_batch(uint64_t offset, uint64_t end, Batch& batch) const;
  // These two do nothing when a take-over has moved the state past `offset`.
  std::optional<Checkpoint> checkpoint_at(uint64_t offset);
  void apply(const Batch& batch, uint64_t offset, uint64_t end);
  void release(uint64_t offset);
  std::vector<AppliedMarker> take_markers();

  // `use` must not block: during a take-over, the job waits for it.
  template <typename Use>
  auto with_state(Use use) {
    const std::lock_guard lock(state_mutex_);
    return use(replayer_.state);
  }

 private:
  bool is_routine() const {
    return !taken_over_.load(std::memory_order_relaxed) && ring_.committed() < next_wake_offset_;
  }
  void stage_or_apply(const Event& event);
  bool stage(const std::function<bool()>& try_append);
  bool stage_after_waiting(const std::function<bool()>& try_append);
  void take_over();
  void apply(const Batch& batch);
  void apply(const Event& event);

  StagingRing ring_;
  uint64_t events_ = 0;
  uint64_t next_wake_offset_ = 0;
  std::atomic<bool> taken_over_{false};

  alignas(64) std::mutex wake_mutex_;
  std::condition_variable wake_, room_;
  bool woken_ = false;

  alignas(64) std::mutex state_mutex_;  // never held during I/O
  Replayer replayer_;
  uint64_t applied_offset_ = 0;
  std::vector<AppliedMarker> markers_;
};

}  // namespace gpumemtrace
