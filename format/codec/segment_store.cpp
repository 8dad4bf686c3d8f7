#include "format/codec/segment_store.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

namespace gpumemtrace {
namespace {

// Wrapping gives up this fraction of the history at a time.
constexpr uint64_t kSegmentsPerBudget = 16;
// Bounds the replay that precedes a window.
constexpr uint64_t kEventsPerSegment = 1 << 20;
// A live block takes about six bytes before compression, so a large state waits for three events for each.
constexpr uint64_t kCheckpointBytesPerEvent = 2;

}  // namespace

void SegmentStore::begin_segment(const Checkpoint& checkpoint, uint64_t staging_offset) {
  unwritten_ = writer_.begin();
  next_event_ = checkpoint.next_event;
  identity_ = checkpoint.identity;
  add_chunk(ChunkType::identity, identity_.encode(), staging_offset);
  uint64_t raw_bytes = 0;
  for (const std::string& part : checkpoint.parts) {
    raw_bytes += part.size();
    const bool is_last = &part == &checkpoint.parts.back();
    add_chunk(is_last ? ChunkType::checkpoint_end : ChunkType::checkpoint_part, part, staging_offset);
  }
  checkpoint_bytes_ = unwritten_.size();
  rotate_at_event_ = next_event_ + std::max(kEventsPerSegment, raw_bytes / kCheckpointBytesPerEvent);
  unwritten_segment_ = {segments_.empty() ? 0 : segments_.back().number + 1, next_event_, 0};
}

void SegmentStore::add(const Batch& batch, uint64_t next_event, uint64_t staging_offset) {
  batch.encode(raw_);
  unwritten_.clear();
  next_event_ = next_event;
  add_chunk(ChunkType::batch, raw_, staging_offset);
  if (identity_.follow(batch)) add_chunk(ChunkType::identity, identity_.encode(), staging_offset);
}

void SegmentStore::close_with(std::string_view summary_records, uint64_t staging_offset) {
  unwritten_.clear();
  if (summary_records.size() <= kMaxChunkBytes / 2)
    add_chunk(ChunkType::summary, summary_records, staging_offset);
}

void SegmentStore::add_chunk(ChunkType type, std::string_view raw, uint64_t staging_offset) {
  unwritten_ +=
      writer_.chunk({.type = type, .next_event = next_event_, .staging_offset = staging_offset}, raw);
}

void SegmentStore::flush() {
  make_room(unwritten_.size());
  if (unwritten_segment_) {
    // A segment gets its name only once its checkpoint is whole.
    const std::string path = path_of(*unwritten_segment_);
    File file(path + ".partial", O_WRONLY | O_CREAT);
    file.write(0, unwritten_);
    file.close();
    if (std::rename(file.path().c_str(), path.c_str()) != 0) throw_errno("cannot make " + path);
    segments_.push_back(*std::exchange(unwritten_segment_, std::nullopt));
  } else {
    File file(path_of(segments_.back()), O_WRONLY);
    // An older copy was put over it. What followed a hole could not be read, so it counts as deleted.
    if (file.size() < segments_.back().bytes) {
      errno = ENOENT;
      throw_errno("cannot write " + file.path());
    }
    file.write(segments_.back().bytes, unwritten_);
    file.close();
  }
  segments_.back().bytes += unwritten_.size();
  total_bytes_ += unwritten_.size();
  std::string().swap(unwritten_);  // or the room of the largest checkpoint would stay
  make_room(0);
}

// The newest complete segment is never deleted: its checkpoint is the only copy of the state.
void SegmentStore::make_room(uint64_t bytes) {
  while (segments_.size() > 1 && total_bytes_ + bytes > budget_ && segments_[1].first_event <= held_from_) {
    unlink(path_of(segments_.front()).c_str());
    total_bytes_ -= segments_.front().bytes;
    segments_.pop_front();
  }
}

bool SegmentStore::wants_rotation() const {
  const StoredSegment& newest = segments_.back();
  // Waiting for as much history as checkpoint keeps a large state from being written over and over.
  if (newest.bytes < 2 * checkpoint_bytes_) return false;
  return newest.bytes >= budget_ / kSegmentsPerBudget || next_event_ >= rotate_at_event_;
}

void SegmentStore::rename_folder(const std::string& folder) {
  if (std::rename(folder_.c_str(), folder.c_str()) != 0) throw_errno("cannot make " + folder);
  folder_ = folder;
}

}  // namespace gpumemtrace
