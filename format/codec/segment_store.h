// The ring of segment files in a trace's folder, kept within a budget.
#pragma once

#include <deque>

#include "format/codec/batch.h"
#include "format/codec/checkpoint.h"
#include "format/codec/chunks.h"

namespace gpumemtrace {

// Encoding and writing are apart, so that a failed write can be tried again with the same bytes.
// No descriptor stays open between writes: a host that closes and reuses them all cannot misdirect ours.
class SegmentStore {
 public:
  struct StoredSegment {
    uint64_t number = 0;
    uint64_t first_event = 0;
    uint64_t bytes = 0;
  };

  SegmentStore(std::string folder, uint64_t budget) : folder_(std::move(folder)), budget_(budget) {}

  // Each of these needs the previous one to have been flushed.
  void begin_segment(const Checkpoint& checkpoint, uint64_t staging_offset);
  void add(const Batch& batch, uint64_t next_event, uint64_t staging_offset);
  // Spares readers a replay of the newest segment. Nothing may be added afterwards. A summary that is too
  // large for a chunk is left out.
  void close_with(std::string_view summary_records, uint64_t staging_offset);
  // Throws std::system_error, after which it may be called again.
  void flush();

  bool wants_rotation() const;
  // A checkpoint can be so large that keeping the state takes more than the budget.
  bool state_exceeds_budget() const { return 2 * checkpoint_bytes_ > budget_; }
  bool over_budget() const { return total_bytes_ > budget_; }
  // Segments with this event or later ones stay, whatever the budget.
  void hold_from(uint64_t event) { held_from_ = event; }
  const std::deque<StoredSegment>& segments() const { return segments_; }
  std::string path_of(const StoredSegment& segment) const {
    return folder_ + "/" + segment_name(segment.number);
  }
  const std::string& folder() const { return folder_; }
  void rename_folder(const std::string& folder);

 private:
  void add_chunk(ChunkType type, std::string_view raw, uint64_t staging_offset);
  void make_room(uint64_t bytes);

  std::string folder_;
  uint64_t budget_;
  ChunkWriter writer_;
  Identity identity_;
  std::deque<StoredSegment> segments_;
  uint64_t total_bytes_ = 0;
  uint64_t checkpoint_bytes_ = 0;
  uint64_t next_event_ = 0;
  uint64_t rotate_at_event_ = 0;
  uint64_t held_from_ = UINT64_MAX;
  std::string raw_, unwritten_;
  std::optional<StoredSegment> unwritten_segment_;
};

}  // namespace gpumemtrace
