#include <zstd.h>

#include <cstdlib>

#include "format/hash.h"
#include "format/segment.h"

namespace gpumemtrace {
namespace {

constexpr int kMaxWindowLog = 23;

}  // namespace

std::optional<uint64_t> segment_number(std::string_view name) {
  const size_t dash = name.find('-');
  if (dash == std::string_view::npos) return std::nullopt;
  const uint64_t number = std::strtoull(std::string(name.substr(dash + 1)).c_str(), nullptr, 10);
  return segment_name(number) == name ? std::optional(number) : std::nullopt;
}

SegmentDecoder::SegmentDecoder(const File& file) : file_(file) {
  check_magic(file.read(0, kMagicBytes), kSegmentMagic);
}

bool SegmentDecoder::next() {
  const auto fail = [&](const char* what) {
    throw FormatError("the chunk at byte " + std::to_string(offset_) + " " + what);
  };
  const auto require = [&](size_t size) {
    cut_short_ = stored_.size() < size;
    if (cut_short_) fail("is cut short");
  };

  stored_ = file_.read(offset_, sizeof header_);
  if (stored_.empty()) return false;
  require(sizeof header_);
  std::memcpy(&header_, stored_.data(), sizeof header_);
  if (header_.stored_size > kMaxChunkBytes || header_.raw_size > kMaxChunkBytes)
    fail("has an impossible size");

  const size_t size = sizeof header_ + header_.stored_size;
  stored_ = file_.read(offset_, size);
  require(size);
  constexpr size_t kSkipped = sizeof header_.checksum;
  if (XXH3_64bits(stored_.data() + kSkipped, size - kSkipped) != header_.checksum) fail("fails its checksum");
  offset_ += size;
  return true;
}

std::string_view SegmentDecoder::decompress() {
  if (!zstd_) {
    zstd_.reset(ZSTD_createDCtx(), ZSTD_freeDCtx);
    if (!zstd_) throw std::bad_alloc();
    ZSTD_DCtx_setParameter(zstd_.get(), ZSTD_d_windowLogMax, kMaxWindowLog);
  }
  raw_.resize(header_.raw_size + 1);  // the spare byte shows a chunk that holds more than it says
  ZSTD_inBuffer in{stored_.data(), stored_.size(), sizeof header_};
  ZSTD_outBuffer out{raw_.data(), raw_.size(), 0};
  while (in.pos < in.size && out.pos < out.size) {
    const size_t result = ZSTD_decompressStream(zstd_.get(), &out, &in);
    if (ZSTD_isError(result))
      throw FormatError(std::string("a chunk does not decompress: ") + ZSTD_getErrorName(result));
  }
  if (out.pos != header_.raw_size) throw FormatError("a chunk does not have the size that it states");
  return {raw_.data(), out.pos};
}

}  // namespace gpumemtrace
