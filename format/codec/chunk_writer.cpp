#include <zstd.h>

#include <cinttypes>
#include <cstdio>

#include "format/base/hash.h"
#include "format/codec/chunks.h"

namespace gpumemtrace {
namespace {

constexpr int kZstdLevel = 3;
// These are the job's RAM, and half of what the level would take. The window holds a step of 100,000 events.
constexpr int kWindowLog = 20, kHashLog = 16, kChainLog = 15;
// Shorter matches are chance ones among the times, and cost more than they save.
constexpr int kShortestMatch = 7;

size_t checked(size_t result) {
  if (ZSTD_isError(result)) throw std::runtime_error(std::string("zstd: ") + ZSTD_getErrorName(result));
  return result;
}

}  // namespace

std::string segment_name(uint64_t number) {
  char name[40];
  std::snprintf(name, sizeof name, "segment-%08" PRIu64 ".gmt", number);
  return name;
}

ChunkWriter::ChunkWriter() : zstd_(ZSTD_createCCtx(), ZSTD_freeCCtx) {
  if (!zstd_) throw std::bad_alloc();
  checked(ZSTD_CCtx_setParameter(zstd_.get(), ZSTD_c_compressionLevel, kZstdLevel));
  checked(ZSTD_CCtx_setParameter(zstd_.get(), ZSTD_c_windowLog, kWindowLog));
  checked(ZSTD_CCtx_setParameter(zstd_.get(), ZSTD_c_hashLog, kHashLog));
  checked(ZSTD_CCtx_setParameter(zstd_.get(), ZSTD_c_chainLog, kChainLog));
  checked(ZSTD_CCtx_setParameter(zstd_.get(), ZSTD_c_minMatch, kShortestMatch));
}

std::string ChunkWriter::begin() {
  checked(ZSTD_CCtx_reset(zstd_.get(), ZSTD_reset_session_only));
  return versioned(kSegmentMagic);
}

std::string ChunkWriter::chunk(ChunkHeader header, std::string_view raw) {
  std::string bytes(sizeof header + ZSTD_compressBound(raw.size()), '\0');
  ZSTD_inBuffer in{raw.data(), raw.size(), 0};
  ZSTD_outBuffer out{bytes.data(), bytes.size(), sizeof header};
  if (header.type == ChunkType::summary) checked(ZSTD_CCtx_reset(zstd_.get(), ZSTD_reset_session_only));
  if (header.type == ChunkType::identity) {
    out.pos += raw.copy(bytes.data() + out.pos, raw.size());
  } else if (checked(ZSTD_compressStream2(zstd_.get(), &out, &in, ZSTD_e_flush)) != 0) {
    throw std::runtime_error("zstd: a chunk outgrew its bound");
  }
  bytes.resize(out.pos);
  header.stored_size = out.pos - sizeof header;
  header.raw_size = raw.size();
  std::memcpy(bytes.data(), &header, sizeof header);
  header.checksum = XXH3_64bits(bytes.data() + sizeof header.checksum, bytes.size() - sizeof header.checksum);
  std::memcpy(bytes.data(), &header.checksum, sizeof header.checksum);
  return bytes;
}

}  // namespace gpumemtrace
