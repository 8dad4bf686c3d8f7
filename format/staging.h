// The staging ring: records that are not yet compressed, in a shared mapping that outlives the process.
// Offsets count every byte ever staged, so chunks can say exactly which records they replace.
#pragma once

#include <atomic>
#include <optional>

#include "format/batch.h"
#include "format/file.h"
#include "format/magic.h"

namespace gpumemtrace {

constexpr const char* kStagingName = "staging";
constexpr size_t kStagingHeaderBytes = 4096;
constexpr size_t kMaxStagingBytes = 16 << 20;

struct StagingHeader {
  char magic[kMagicBytes];
  uint64_t capacity;  // a power of two
  uint64_t released;  // everything before this is in a segment
  // The producer's fields have a cache line to themselves.
  alignas(64) uint64_t committed;  // everything before this is whole
  uint64_t events;                 // every event so far, staged or not
};

// One producer at a time appends, and one consumer releases.
class StagingRing {
 public:
  // Makes the file, with all of its space reserved, and holds a lock on it for as long as the process lives.
  static StagingRing in_file(const std::string& path, size_t capacity);
  static StagingRing in_memory(size_t capacity);
  StagingRing(StagingRing&& other) noexcept
      : header_(std::exchange(other.header_, nullptr)), capacity_(other.capacity_) {}
  ~StagingRing();

  // False when there is no room.
  bool append(Record type, std::string_view payload);
  bool append(const Event& event);
  void count_events(uint64_t total) {
    std::atomic_ref(header_->events).store(total, std::memory_order_release);
  }

  // Pairs with the store in append().
  uint64_t committed() const { return std::atomic_ref(header_->committed).load(std::memory_order_acquire); }
  // Pairs with the store in release().
  uint64_t released() const { return std::atomic_ref(header_->released).load(std::memory_order_acquire); }
  void release(uint64_t offset) {
    std::atomic_ref(header_->released).store(offset, std::memory_order_release);
  }

  // For the consumer. Takes the page faults that the producer would take in its next `bytes`: each page
  // faults again after every write-back.
  void touch_ahead(uint64_t bytes) const;

  size_t capacity() const { return capacity_; }
  std::string_view data() const { return {ring(), capacity_}; }

 private:
  StagingRing(int fd, size_t capacity, const std::string& name);
  char* ring() const { return reinterpret_cast<char*>(header_) + kStagingHeaderBytes; }

  StagingHeader* header_;
  size_t capacity_;
};

// Fills `batch` with the records of `ring` from `begin`, and returns the offset that it reached. It stops at
// `end`, before a further epoch record, and before a record that fails its checksum.
uint64_t read_staged(std::string_view ring, uint64_t begin, uint64_t end, Batch& batch);

// A staging file as it was at one moment, also while its process writes on.
struct StagingCopy {
  explicit StagingCopy(const File& file);

  std::string ring;
  uint64_t begin = 0;
  uint64_t end = 0;
  uint64_t events = 0;
  bool writer_alive = false;
};

}  // namespace gpumemtrace
