#include "preload/record/journal.h"

namespace gpumemtrace {
namespace {

constexpr std::chrono::milliseconds kLongestWait{1000};
constexpr size_t kMaxQueuedMarkers = 1 << 15;  // more than one batch can hold; a long stall drops the rest

}  // namespace

void Journal::append(Record type, std::string_view payload) {
  if (stage(type, payload)) return;
  const std::lock_guard lock(state_mutex_);
  ledger_.read(type, payload);
}

[[gnu::hot]] void Journal::append(const Event& event) {
  const bool is_routine =
      !taken_over_.load(std::memory_order_relaxed) && ring_.committed() < next_wake_offset_;
  if (!is_routine || !ring_.append(event)) [[unlikely]] {
    stage_or_apply(event);
  }
  ring_.count_events(++events_);
}

[[gnu::noinline]] void Journal::stage_or_apply(const Event& event) {
  if (stage(Record::event, bytes_of(event))) return;
  const std::lock_guard lock(state_mutex_);
  apply(event);
  ++ledger_.state().lost_events;
}

bool Journal::stage(Record type, std::string_view payload) {
  if (taken_over_.load(std::memory_order_relaxed)) return false;
  if (!ring_.append(type, payload) && !stage_after_waiting(type, payload)) {
    take_over();
    return false;
  }
  if (ring_.committed() >= next_wake_offset_) {
    next_wake_offset_ = ring_.committed() + ring_.capacity() / 4;
    wake_compactor();
  }
  return true;
}

bool Journal::stage_after_waiting(Record type, std::string_view payload) {
  wake_compactor();
  std::unique_lock lock(wake_mutex_);
  return room_.wait_for(lock, kLongestWait, [&] { return ring_.append(type, payload); });
}

// The staged records stay in the ring, to be stored later or recovered after a kill.
void Journal::take_over() {
  const std::lock_guard lock(state_mutex_);
  for (Batch batch; applied_offset_ < ring_.committed();) {
    const uint64_t reached = read_staged(ring_.data(), applied_offset_, ring_.committed(), batch);
    if (std::exchange(applied_offset_, reached) == reached)
      throw FormatError("the staging file was overwritten");
    apply(batch);
  }
  taken_over_ = true;
}

Checkpoint Journal::resume_staging() {
  const std::lock_guard lock(state_mutex_);
  Checkpoint checkpoint = make_checkpoint(ledger_.state());
  taken_over_ = false;
  return checkpoint;
}

void Journal::wake_compactor() {
  const std::lock_guard lock(wake_mutex_);
  woken_ = true;
  wake_.notify_one();
}

void Journal::wait_for_work(std::chrono::milliseconds longest) {
  std::unique_lock lock(wake_mutex_);
  wake_.wait_for(lock, longest, [&] { return woken_; });
  woken_ = false;
}

std::optional<Checkpoint> Journal::checkpoint_at(uint64_t offset) {
  const std::lock_guard lock(state_mutex_);
  if (applied_offset_ != offset) return std::nullopt;
  return make_checkpoint(ledger_.state());
}

void Journal::apply(const Batch& batch, uint64_t offset, uint64_t end) {
  const std::lock_guard lock(state_mutex_);
  if (applied_offset_ != offset) return;
  applied_offset_ = end;
  apply(batch);
}

void Journal::release(uint64_t offset) {
  const std::lock_guard lock(wake_mutex_);
  ring_.release(offset);
  room_.notify_one();
}

std::vector<Journal::Marker> Journal::take_markers() {
  const std::lock_guard lock(state_mutex_);
  return std::exchange(markers_, {});
}

void Journal::apply(const Batch& batch) {
  for_each_record(batch.records, [&](Record type, std::string_view payload) { ledger_.read(type, payload); });
  for (const Event& event : batch.events) apply(event);
}

void Journal::apply(const Event& event) {
  const LiveState& state = ledger_.state();
  const bool is_range = event.kind == Kind::range_begin || event.kind == Kind::range_end;
  if (!is_marker(event.kind) || is_range || markers_.size() == kMaxQueuedMarkers) return ledger_.apply(event);

  const auto latest_end = [&] {
    return state.finished_spans.empty() ? 0 : state.finished_spans.back().begin.index + 1;
  };
  const uint64_t before = latest_end();
  ledger_.apply(event);
  Marker& marker =
      markers_.emplace_back(Marker{{event, ledger_.site_of(event), state.events - 1, state.step}, {}});
  if (latest_end() != before) marker.ended = state.finished_spans.back();
}

}  // namespace gpumemtrace
