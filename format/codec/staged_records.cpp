#include "format/codec/staged_records.h"

#include "format/codec/short_records.h"

namespace gpumemtrace {
namespace {

// False when the payload is too short.
bool unpack_event(size_t type, std::string_view payload, Event& event) {
  bool whole = true;
  const auto unpack = [&]<typename Field>(Field& field) {
    whole = whole && payload.size() >= kStagedBytes<Field>;
    if (!whole) return;
    uint64_t stored = 0;
    payload.copy(reinterpret_cast<char*>(&stored), kStagedBytes<Field>);
    from_stored(stored, field);
    payload.remove_prefix(kStagedBytes<Field>);
  };
  unpack(event.time_us);
  unpack(event.thread);
  unpack(event.site);
  with_event_type(type, [&]<typename Body>(std::type_identity<Body>) {
    for_each_field(event.body.emplace<Body>(), unpack);
  });
  return whole;
}

template <typename Body>
void add_event(std::vector<Event>& events, const ShortHead& head, const Body& body,
               SiteId site = SiteId::none) {
  Event& event = events.emplace_back();
  event.body.emplace<Body>(body);
  event.time_us = head.time_us;
  event.thread = head.thread;
  event.site = site;
}

void expand(const ShortAllocation& made, std::vector<Event>& events) {
  const Allocation block{made.head.address(), made.size, made.requested,
                         made.stream,         {},        made.head.heap_id()};
  add_event(events, made.head, BlockAllocated{block, static_cast<ContextId>(made.context)},
            static_cast<SiteId>(made.site));
}

void expand(const ShortFree& freed, std::vector<Event>& events) {
  const ShortHead& head = freed.head;
  const auto site = static_cast<SiteId>(freed.site);
  add_event(events, head, FreeRequested{.address = head.address(), .heap = head.heap_id()}, site);
  add_event(events, head, BlockFreed{head.address(), head.heap_id()}, site);
}

void expand(const ShortDescription& description, std::vector<Event>& events) {
  const ShortHead& head = description.head;
  add_event(
      events, head,
      BlockDescribed{head.address(), ContextId::none, head.heap_id(), static_cast<BlockRole>(head.role)});
}

// False when the payload is too short.
template <typename Short>
bool unpack_short(std::string_view payload, std::vector<Event>& events) {
  Short record{};
  if (payload.size() < sizeof record) return false;
  payload.copy(reinterpret_cast<char*>(&record), sizeof record);
  expand(record, events);
  return true;
}

uint64_t fill_batch(std::string_view ring, uint64_t begin, uint64_t end, Batch& batch, Checksums checksums) {
  std::vector<Event>& events = batch.events;
  events.clear();
  ByteWriter records;
  const auto take = [&](Record type, std::string_view payload) {
    if (events.size() + ShortFree::kEvents > kMaxStagedEventsAtOnce) return false;
    if (type == ShortAllocation::kType) return unpack_short<ShortAllocation>(payload, events);
    if (type == ShortFree::kType) return unpack_short<ShortFree>(payload, events);
    if (type == ShortDescription::kType) return unpack_short<ShortDescription>(payload, events);
    if (type < Record::first_event) {
      append_record(records, type, payload);
      return true;
    }
    const size_t event_type = static_cast<size_t>(type) - static_cast<size_t>(Record::first_event);
    if (unpack_event(event_type, payload, events.emplace_back())) return true;
    events.pop_back();
    return false;
  };
  const uint64_t reached = walk_staged(ring, begin, end, take, checksums);
  batch.records = records.take();
  return reached;
}

}  // namespace

uint64_t read_staged(std::string_view ring, uint64_t begin, uint64_t end, Batch& batch) {
  return fill_batch(ring, begin, end, batch, Checksums::verify);
}

uint64_t read_own_staged(std::string_view ring, uint64_t begin, uint64_t end, Batch& batch) {
  return fill_batch(ring, begin, end, batch, Checksums::trust);
}

}  // namespace gpumemtrace
