#include "preload/record/recorder.h"

#include <algorithm>

#include "format/facts.h"
#include "preload/record/log.h"
#include "preload/record/process.h"
#include "preload/record/thread_state.h"
#include "preload/sampler/sampler.h"

namespace gpumemtrace {
namespace {

// A new epoch forgets all sites, which bounds memory in a job whose stacks never repeat.
constexpr size_t kMaxDefinitionBytes = 24 << 20;
constexpr size_t kMaxOrigins = 1 << 16;

}  // namespace

[[gnu::hot]] uint64_t Recorder::record(std::span<Event> events, const Origin& origin) {
  if (!events.empty()) sampler::before_recording(events.back());
  const uint64_t time_us = now_us();
  const uint32_t thread = this_thread().id;

  std::unique_lock lock(mutex_);
  if (epoch_requested_.load(std::memory_order_relaxed) && !closed_) begin_epoch();
  const auto known = site_numbers_.find(origin.key());
  const uint32_t site_number = known != site_numbers_.end() ? known->second : define(origin, lock);
  if (closed_) return journal_.events();

  latest_time_us_ = std::max(latest_time_us_, time_us);
  for (Event& event : events) {
    event.time_us = latest_time_us_;
    if (event.thread == 0) event.thread = thread;
    event.site = site_number;
    journal_.append(event);
  }
  return journal_.events() - 1;
}

[[gnu::noinline]] uint32_t Recorder::define(const Origin& origin, std::unique_lock<std::mutex>& lock) {
  if (origin.key() == Digest{}) return 0;
  lock.unlock();
  const SiteRef site = origin.resolve();
  lock.lock();
  if (closed_) return 0;
  if (definitions_.footprint() > kMaxDefinitionBytes || site_numbers_.size() >= kMaxOrigins) begin_epoch();
  const uint32_t number = definitions_.define(site);
  return site_numbers_[origin.key()] = number;
}

bool Recorder::record_if(Event event, const std::function<bool()>& holds) {
  const uint64_t time_us = now_us();
  const std::lock_guard lock(mutex_);
  if (closed_ || !holds()) return false;
  event.time_us = latest_time_us_ = std::max(latest_time_us_, time_us);
  journal_.append(event);
  return true;
}

void Recorder::set_fact(std::string_view name, std::string_view value) {
  const std::lock_guard lock(mutex_);
  if (!closed_) journal_.append(Record::fact, fact_record(name, value.substr(0, kMaxTextBytes)));
}

void Recorder::notice(std::string_view topic, const std::string& sentence) {
  {
    const std::lock_guard lock(mutex_);
    if (std::find(noticed_.begin(), noticed_.end(), topic) != noticed_.end()) return;
    noticed_.emplace_back(topic);
  }
  set_fact(std::string(fact::kNotice).append(topic), sentence);
  say(Level::info, sentence);
}

uint64_t Recorder::events() {
  const std::lock_guard lock(mutex_);
  return journal_.events();
}

void Recorder::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
}

std::pair<Checkpoint, uint64_t> Recorder::resume_staging() {
  const std::lock_guard lock(mutex_);
  std::pair resumed(journal_.resume_staging(), journal_.ring().committed());
  begin_epoch();
  return resumed;
}

[[gnu::noinline]] void Recorder::begin_epoch() {
  epoch_requested_ = false;
  site_numbers_.clear();
  definitions_.forget();
  journal_.append(Record::epoch, epoch_record(journal_.events()));
}

}  // namespace gpumemtrace
