// A segment file: a checkpoint, then batches, in checksummed chunks of one zstd stream.
// Sharing the stream lets a small chunk repeat an earlier training step for almost nothing.
#pragma once

#include <memory>
#include <optional>

#include "format/file.h"
#include "format/magic.h"

struct ZSTD_CCtx_s;
struct ZSTD_DCtx_s;

namespace gpumemtrace {

constexpr size_t kMaxChunkBytes = 32 << 20;  // stored or raw

enum class ChunkType : uint32_t { checkpoint_part = 1, checkpoint_end = 2, batch = 3 };

struct ChunkHeader {
  uint64_t checksum = 0;  // of the rest of this header and the stored bytes
  ChunkType type = ChunkType::batch;
  uint32_t stored_size = 0;
  uint64_t raw_size = 0;
  uint64_t next_event = 0;      // the index of the first event after this chunk
  uint64_t staging_offset = 0;  // where the records after this chunk begin
};
static_assert(sizeof(ChunkHeader) == 40);

std::string segment_name(uint64_t number);
std::optional<uint64_t> segment_number(std::string_view name);

class SegmentEncoder {
 public:
  SegmentEncoder();

  // Each returns the next bytes of the file.
  std::string begin();
  std::string chunk(ChunkHeader header, std::string_view raw);

 private:
  std::shared_ptr<ZSTD_CCtx_s> zstd_;
};

// Reads the chunks of a file in order. Damage is a FormatError.
class SegmentDecoder {
 public:
  explicit SegmentDecoder(const File& file);

  // Moves to the next chunk and verifies it. False at the end of the file.
  bool next();
  const ChunkHeader& header() const { return header_; }
  // Needs every earlier chunk to have been decompressed.
  std::string_view decompress();

  // Where the last good chunk ends.
  uint64_t offset() const { return offset_; }
  // Whether the error was a chunk that runs past the end of the file, as a kill during a write leaves it.
  bool cut_short() const { return cut_short_; }

 private:
  const File& file_;
  uint64_t offset_ = kMagicBytes;
  bool cut_short_ = false;
  ChunkHeader header_;
  std::string stored_, raw_;
  std::shared_ptr<ZSTD_DCtx_s> zstd_;
};

}  // namespace gpumemtrace
