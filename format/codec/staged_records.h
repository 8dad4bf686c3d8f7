// Records as the staging ring holds them: each with a checksum, and events one by one.
#pragma once

#include "format/base/hash.h"
#include "format/codec/batch.h"
#include "format/codec/fields.h"

namespace gpumemtrace {

// Records are padded to 8 bytes, so this header never wraps around the ring's end. A payload may.
struct StagedRecord {
  uint32_t checksum;
  uint32_t type : 8;
  uint32_t size : 24;
};
static_assert(sizeof(StagedRecord) == 8);

constexpr uint64_t staged_size(size_t payload) { return sizeof(StagedRecord) + ((payload + 7) & ~size_t{7}); }

// The offset is mixed in so that a record from an earlier lap does not pass.
inline uint32_t staged_checksum(uint64_t offset, uint8_t type, std::string_view payload) {
  return XXH3_64bits_withSeed(payload.data(), payload.size(), offset << 8 | type);
}

constexpr size_t kMaxStagedEventBytes = sizeof(Event);

inline Record staged_type(const Event& event) {
  return static_cast<Record>(static_cast<size_t>(Record::first_event) + event.body.index());
}

// Returns where it ends.
template <typename Body>
char* pack_event(const Event& event, const Body& body, char* out) {
  const auto pack = [&]<typename Field>(const Field& field) {
    const uint64_t stored = to_stored(field);
    std::memcpy(out, &stored, kStagedBytes<Field>);
    out += kStagedBytes<Field>;
  };
  pack(event.time_us);
  pack(event.thread);
  pack(event.site);
  for_each_field(body, pack);
  return out;
}

// The writer reads a copy that nothing else can reach.
enum class Checksums : uint8_t { verify, trust };

// Gives `take` the records of `ring` from `begin`, and returns the offset that it reached. It stops at `end`,
// before a further epoch record, before a record that fails its checksum, and where `take` returns false.
template <typename Take>
uint64_t walk_staged(std::string_view ring, uint64_t begin, uint64_t end, Take take,
                     Checksums checksums = Checksums::verify) {
  std::string unwrapped;
  const size_t mask = ring.size() - 1;
  uint64_t offset = begin;
  while (offset < end && offset % sizeof(StagedRecord) == 0) {
    StagedRecord record{};
    std::memcpy(&record, ring.data() + (offset & mask), sizeof record);
    const auto type = static_cast<Record>(record.type);
    if (staged_size(record.size) > end - offset || (type == Record::epoch && offset != begin)) break;

    std::string_view payload = ring.substr((offset + sizeof record) & mask, record.size);
    if (payload.size() < record.size) {
      payload = unwrapped.assign(payload).append(ring.substr(0, record.size - payload.size()));
    }
    if (checksums == Checksums::verify && staged_checksum(offset, record.type, payload) != record.checksum)
      break;
    if (!take(type, payload)) break;
    offset += staged_size(record.size);
  }
  return offset;
}

// An Event is several times larger than its staged record, and a batch of them is the job's RAM.
constexpr size_t kMaxStagedEventsAtOnce = 1 << 13;

// These fill `batch` from such a walk, and also stop when it is full.
uint64_t read_staged(std::string_view ring, uint64_t begin, uint64_t end, Batch& batch);
uint64_t read_own_staged(std::string_view ring, uint64_t begin, uint64_t end, Batch& batch);

}  // namespace gpumemtrace
