// The staging ring: records that are not yet compressed, in a shared mapping that outlives the process.
// Offsets count every byte ever staged, so chunks can say exactly which records they replace.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "format/base/file.h"
#include "format/base/guarded_mapping.h"
#include "format/codec/magic.h"
#include "format/events/event.h"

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

struct StagingOptions {
  unsigned mode = 0666;
  std::string home;  // for a file that lies outside its trace: the folder that holds the trace
  std::function<void()>
      when_lost;  // called once, by the consumer, after the file was truncated or overwritten
};

// One producer at a time appends, and one consumer releases.
//
// The process reads only its own copy of the records. The file is there for whoever comes after a kill, so
// nothing that others do to it can change what is recorded.
class StagingRing {
 public:
  // Makes the file, with all of its space reserved, and holds a lock on it for as long as the process lives.
  static StagingRing in_file(const std::string& path, size_t capacity, StagingOptions options = {});
  static StagingRing in_memory(size_t capacity) { return StagingRing(capacity); }
  StagingRing(StagingRing&& other) noexcept
      : header_(std::exchange(other.header_, nullptr)),
        capacity_(other.capacity_),
        file_(std::move(other.file_)) {}
  ~StagingRing();

  // False when there is no room.
  bool append(Record type, std::string_view payload);
  // `total` counts it and every event before it, staged or not.
  bool append(const Event& event, uint64_t total);
  // Likewise, for the types in short_records.h.
  template <typename Short>
  bool append_short(const Short& record, uint64_t total);
  // For an event that was not staged.
  void count_events(uint64_t total);

  // Pairs with the store in append().
  uint64_t committed() const { return std::atomic_ref(header_->committed).load(std::memory_order_acquire); }
  // Pairs with the store in release().
  uint64_t released() const { return std::atomic_ref(header_->released).load(std::memory_order_acquire); }
  void release(uint64_t offset);

  // For the consumer. Takes the page faults that the producer would take in its next `bytes`: each page
  // faults again after every write-back. It also finds out whether the file is lost.
  void touch_ahead(uint64_t bytes) const;

  size_t capacity() const { return capacity_; }
  std::string_view data() const { return {ring(), capacity_}; }

 private:
  struct MappedFile {
    GuardedMapping mapping;
    std::function<void()> when_lost;
  };

  explicit StagingRing(size_t capacity);
  char* ring() const { return reinterpret_cast<char*>(header_) + kStagingHeaderBytes; }
  // Calls `use` with the file's header and ring, if there is a file.
  template <typename Use>
  void with_file(Use use) const;
  bool append(Record type, std::string_view payload, std::optional<uint64_t> total);
  void check_file() const;

  StagingHeader* header_;
  size_t capacity_;
  std::unique_ptr<MappedFile> file_;
};

StagingHeader read_staging_header(const File& file);
std::string read_staging_home(const File& file);
bool has_staging_writer(const File& file);

// A staging file as it was at one moment, also while its process writes on.
struct StagingCopy {
  explicit StagingCopy(const File& file);

  std::string ring;
  uint64_t begin = 0;
  uint64_t end = 0;
  uint64_t events = 0;
  uint8_t version = 0;
  bool writer_alive = false;
};

}  // namespace gpumemtrace
