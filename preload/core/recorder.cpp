#include "preload/core/recorder.h"

#include <algorithm>
#include <stdexcept>

#include "format/codec/fields.h"
#include "format/codec/short_records.h"
#include "format/events/facts.h"
#include "preload/platform/log.h"
#include "preload/platform/per_thread.h"
#include "preload/platform/process.h"
#include "preload/platform/shield.h"

namespace gpumemtrace {
namespace {

// A new epoch forgets all sites, which bounds memory in a job whose stacks never repeat.
constexpr size_t kMaxDefinitionBytes = 24 << 20;
constexpr size_t kMaxOrigins = 1 << 16;

}  // namespace

[[gnu::cold]] HeapId Recorder::define_heap(const HeapKind& kind, int16_t device) {
  const HeapId parent = kind.parent ? heap(*kind.parent, device) : HeapId::none;
  std::unique_lock lock(mutex_);
  auto& slots = heaps_[device - kHost];
  auto* slot = std::ranges::find_if(slots, [&](const HeapSlot& s) { return !s.kind || s.kind == &kind; });
  if (slot == slots.end()) throw std::length_error("a device has too many heaps");
  if (slot->kind) return slot->id;
  slot->id = static_cast<HeapId>(heap_devices_.size());
  heap_devices_.push_back(device);
  if (!closed_) queue_.append(Record::heap, heap_record(slot->id, {std::string(kind.name), device, parent}));
  slot->kind = &kind;
  lock.unlock();
  if (observer_ && device != kHost && slot == slots.begin()) observer_->device_came_into_use(device);
  return slot->id;
}

[[gnu::cold]] void Recorder::announce_failure(HeapId heap) {
  std::unique_lock lock(mutex_);
  const int16_t device = heap_devices_.at(static_cast<size_t>(heap));
  lock.unlock();
  if (observer_ && device != kHost) observer_->device_ran_out(device);
}

[[gnu::hot]] uint64_t Recorder::record(std::span<Event> events, const Origin& origin,
                                       const EventNames& names) {
  if (const auto* failed = events.empty() ? nullptr : events.back().as<RequestFailed>())
    announce_failure(failed->heap);
  const uint64_t time_us = now_us();
  const uint32_t thread = thread_id();

  std::unique_lock lock(mutex_);
  if (!is_open()) return queue_.events();
  const SiteId site = site_of(origin, lock);
  if (closed_) return queue_.events();
  if (names.context || !names.text.empty()) number_names(events, names);

  for (Event& event : events) {
    event.time_us = ordered(time_us);
    if (event.thread == 0) event.thread = thread;
    event.site = site;
    queue_.append(event);
  }
  return queue_.events() - 1;
}

inline bool Recorder::is_open() {
  if (epoch_requested_.load(std::memory_order_relaxed) && !closed_) [[unlikely]]
    rarely([&] { begin_epoch(); });
  return !closed_;
}

[[gnu::hot, gnu::flatten]] bool Recorder::record_allocation(const Allocation& block, Numbered<SiteId> site,
                                                            Numbered<ContextId> context) {
  const uint64_t now = now_us();
  const uint32_t thread = thread_id();
  const std::lock_guard lock(mutex_);
  if (!is_open()) return true;
  if (!holds(site) || !holds(context)) return false;
  const uint64_t time_us = ordered(now);
  const bool is_staged = ShortHead::fits(time_us, thread, block.heap, block.address) &&
                         ShortAllocation::fits(block, site.id, context.id) &&
                         queue_.append_short(ShortAllocation{
                             ShortHead::of(time_us, thread, block.heap, block.address), block.size,
                             to_stored(site.id), block.requested, to_stored(context.id), block.stream});
  if (!is_staged) [[unlikely]]
    rarely([&] { queue_.append({BlockAllocated{block, context.id}, time_us, thread, site.id}); });
  return true;
}

[[gnu::hot, gnu::flatten]] bool Recorder::record_free(HeapId heap, uint64_t address, Numbered<SiteId> site) {
  const uint64_t now = now_us();
  const uint32_t thread = thread_id();
  const std::lock_guard lock(mutex_);
  if (!is_open()) return true;
  if (!holds(site)) return false;
  const uint64_t time_us = ordered(now);
  if (ShortHead::fits(time_us, thread, heap, address) &&
      queue_.append_short(ShortFree{ShortHead::of(time_us, thread, heap, address), to_stored(site.id)}))
      [[likely]] {
    return true;
  }
  rarely([&] {
    queue_.append({FreeRequested{.address = address, .heap = heap}, time_us, thread, site.id});
    queue_.append({BlockFreed{address, heap}, time_us, thread, site.id});
  });
  return true;
}

// A role holds for the block's whole life, so when it was learnt is not worth a look at the clock.
[[gnu::hot, gnu::flatten]] void Recorder::record_role(HeapId heap, uint64_t address, BlockRole role) {
  const uint32_t thread = thread_id();
  const std::lock_guard lock(mutex_);
  if (!is_open()) return;
  if (ShortHead::fits(latest_time_us_, thread, heap, address) &&
      queue_.append_short(ShortDescription{ShortHead::of(latest_time_us_, thread, heap, address, role)}))
      [[likely]] {
    return;
  }
  rarely([&] {
    queue_.append({BlockDescribed{address, ContextId::none, heap, role}, latest_time_us_, thread});
  });
}

bool Recorder::record_variable(HeapId heap, uint64_t address, BlockRole role, Numbered<ContextId> variable) {
  const uint32_t thread = thread_id();
  const std::lock_guard lock(mutex_);
  if (!is_open()) return true;
  if (!holds(variable)) return false;
  queue_.append({BlockDescribed{address, variable.id, heap, role}, latest_time_us_, thread});
  return true;
}

Numbered<SiteId> Recorder::number(const Origin& origin) {
  std::unique_lock lock(mutex_);
  const SiteId site = is_open() ? site_of(origin, lock) : SiteId::none;
  return {site, epoch_};
}

Numbered<ContextId> Recorder::number_context(std::string_view record) {
  const std::lock_guard lock(mutex_);
  if (!is_open() || record.empty()) return {ContextId::none, epoch_};
  if (definitions_.footprint() > kMaxDefinitionBytes) begin_epoch();
  return {definitions_.add_context(record), epoch_};
}

void Recorder::number_names(std::span<Event> events, const EventNames& names) {
  const TextId text = definitions_.define_text(names.text);
  const ContextId context = names.context ? definitions_.define(*names.context) : ContextId::none;
  const auto fill = [&]<typename Field>(Field& field) {
    if constexpr (std::is_same_v<Field, TextId>) field = text;
    if constexpr (std::is_same_v<Field, ContextId>) field = context;
  };
  for (Event& event : events) std::visit([&](auto& body) { for_each_field(body, fill); }, event.body);
  // Not at once, since these events need the present numbers.
  if (definitions_.footprint() > kMaxDefinitionBytes) request_epoch();
}

SiteId Recorder::site_of(const Origin& origin, std::unique_lock<BriefMutex>& lock) {
  if (origin.key() == Digest{}) return SiteId::none;
  if (const auto known = site_numbers_.find(origin.key()); known != site_numbers_.end()) return known->second;
  lock.unlock();
  const SiteRef site = origin.resolve();
  lock.lock();
  if (closed_) return SiteId::none;
  if (definitions_.footprint() > kMaxDefinitionBytes || site_numbers_.size() >= kMaxOrigins) begin_epoch();
  const SiteId number = definitions_.define(site);
  return site_numbers_[origin.key()] = number;
}

bool Recorder::record_if(Event event, const std::function<bool()>& holds) {
  const uint64_t time_us = now_us();
  const std::lock_guard lock(mutex_);
  if (closed_ || !holds()) return false;
  event.time_us = ordered(time_us);
  queue_.append(event);
  return true;
}

void Recorder::name_module(ModuleId id, const ModuleName& name) {
  const std::string record =
      module_record(id, {name.path.substr(0, kMaxTextBytes), name.type.substr(0, kMaxTextBytes)});
  const std::lock_guard lock(mutex_);
  if (!closed_) queue_.append(Record::module, record);
}

void Recorder::set_fact(std::string_view name, std::string_view value) {
  const std::lock_guard lock(mutex_);
  if (!closed_) queue_.append(Record::fact, fact_record(name, value.substr(0, kMaxTextBytes)));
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
  return queue_.events();
}

void Recorder::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
}

std::pair<Checkpoint, uint64_t> Recorder::resume_staging() {
  const std::lock_guard lock(mutex_);
  std::pair resumed(queue_.resume_staging(), queue_.ring().committed());
  begin_epoch();
  return resumed;
}

[[gnu::noinline]] void Recorder::begin_epoch() {
  epoch_requested_ = false;
  ++epoch_;
  site_numbers_.clear();
  definitions_.forget();
  queue_.append(Record::epoch, epoch_record(queue_.events()));
}

}  // namespace gpumemtrace
