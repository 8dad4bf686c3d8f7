#include "preload/core/record_queue.h"

#include <algorithm>

#include "format/codec/staged_records.h"

namespace gpumemtrace {
namespace {

constexpr std::chrono::milliseconds kLongestWait{1000};
constexpr uint64_t kMostBytesBetweenWakes = 512 << 10;
constexpr size_t kMaxQueuedMarkers = 1 << 15;  // more than one batch can hold; a long stall drops the rest

}  // namespace

void RecordQueue::append(Record type, std::string_view payload) {
  if ((is_routine() && ring_.append(type, payload)) || stage([&] { return ring_.append(type, payload); }))
    return;
  const std::lock_guard lock(state_mutex_);
  replayer_.read(type, payload);
}

void RecordQueue::append(const Event& event) {
  if (!is_routine() || !ring_.append(event, events_ + 1)) stage_or_apply(event);
  ++events_;
}

[[gnu::noinline]] void RecordQueue::stage_or_apply(const Event& event) {
  if (stage([&] { return ring_.append(event, events_ + 1); })) return;
  ring_.count_events(events_ + 1);
  const std::lock_guard lock(state_mutex_);
  apply(event);
  ++replayer_.state.lost_events;
}

bool RecordQueue::stage(const std::function<bool()>& try_append) {
  if (taken_over_.load(std::memory_order_relaxed)) return false;
  if (!try_append() && !stage_after_waiting(try_append)) {
    take_over();
    return false;
  }
  if (ring_.committed() >= next_wake_offset_) {
    next_wake_offset_ = ring_.committed() + std::min(ring_.capacity() / 4, kMostBytesBetweenWakes);
    wake_compactor();
  }
  return true;
}

bool RecordQueue::stage_after_waiting(const std::function<bool()>& try_append) {
  wake_compactor();
  std::unique_lock lock(wake_mutex_);
  return room_.wait_for(lock, kLongestWait, try_append);
}

// The staged records stay in the ring, to be stored later or recovered after a kill.
void RecordQueue::take_over() {
  const std::lock_guard lock(state_mutex_);
  for (Batch batch; applied_offset_ < ring_.committed();) {
    applied_offset_ = read_batch(applied_offset_, ring_.committed(), batch);
    apply(batch);
  }
  taken_over_ = true;
}

Checkpoint RecordQueue::resume_staging() {
  const std::lock_guard lock(state_mutex_);
  Checkpoint checkpoint = make_checkpoint(replayer_.state);
  taken_over_ = false;
  return checkpoint;
}

void RecordQueue::wake_compactor() {
  const std::lock_guard lock(wake_mutex_);
  woken_ = true;
  wake_.notify_one();
}

void RecordQueue::wait_for_work(std::chrono::milliseconds longest) {
  std::unique_lock lock(wake_mutex_);
  wake_.wait_for(lock, longest, [&] { return woken_; });
  woken_ = false;
}

uint64_t RecordQueue::read_batch(uint64_t offset, uint64_t end, Batch& batch) const {
  batch.events.reserve(kMaxStagedEventsAtOnce);
  const uint64_t reached =
      read_own_staged(ring_.data(), offset, std::min(end, offset + ring_.capacity() / 4), batch);
  if (reached == offset) throw FormatError("a staged record cannot be read");
  return reached;
}

std::optional<Checkpoint> RecordQueue::checkpoint_at(uint64_t offset) {
  const std::lock_guard lock(state_mutex_);
  if (applied_offset_ != offset) return std::nullopt;
  return make_checkpoint(replayer_.state);
}

void RecordQueue::apply(const Batch& batch, uint64_t offset, uint64_t end) {
  const std::lock_guard lock(state_mutex_);
  if (applied_offset_ != offset) return;
  applied_offset_ = end;
  apply(batch);
}

void RecordQueue::release(uint64_t offset) {
  const std::lock_guard lock(wake_mutex_);
  ring_.release(offset);
  room_.notify_one();
}

std::vector<AppliedMarker> RecordQueue::take_markers() {
  const std::lock_guard lock(state_mutex_);
  return std::exchange(markers_, {});
}

void RecordQueue::apply(const Batch& batch) {
  for_each_record(batch.records,
                  [&](Record type, std::string_view payload) { replayer_.read(type, payload); });
  for (const Event& event : batch.events) apply(event);
}

void RecordQueue::apply(const Event& event) {
  const bool concerns_dumps = event.is<StepBegan, StepConfirmed, RegionBegan, RegionEnded, DumpRequested>();
  if (!concerns_dumps || markers_.size() == kMaxQueuedMarkers) return replayer_.apply(event);

  const std::vector<Span>& finished = replayer_.state.spans.finished;
  const auto latest_end = [&] { return finished.empty() ? 0 : finished.back().begin.index + 1; };
  const uint64_t before = latest_end();
  replayer_.apply(event);
  AppliedMarker& marker = markers_.emplace_back();
  event.visit([&](const auto& body) {
    if constexpr (requires { body.keep_from; }) marker.keep_from = body.keep_from;
  });
  if (event.is<DumpRequested>()) marker.dump = replayer_.state.dumps.back();
  if (latest_end() != before) marker.ended = finished.back();
}

}  // namespace gpumemtrace
