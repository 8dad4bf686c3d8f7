#include "format/codec/staging.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "format/codec/short_records.h"
#include "format/codec/staged_records.h"

namespace gpumemtrace {
namespace {

// In the header's page, past all that a reader of the trace looks at.
constexpr size_t kHomeOffset = 1024;

void copy_record(StagingHeader& header, char* ring, size_t capacity, uint64_t offset, StagedRecord record,
                 std::string_view payload) {
  std::memcpy(ring + (offset & (capacity - 1)), &record, sizeof record);
  const size_t start = (offset + sizeof record) & (capacity - 1);
  if (payload.size() <= capacity - start) [[likely]] {
    std::copy(payload.begin(), payload.end(), ring + start);
  } else {
    payload.copy(ring, payload.size(), payload.copy(ring + start, capacity - start));
  }
  std::atomic_ref(header.committed).store(offset + staged_size(payload.size()), std::memory_order_release);
  // The ring is far larger than the processor's caches, and the thread's next lock would wait for each miss.
  __builtin_prefetch(ring + ((offset + 256) & (capacity - 1)), 1);
}

// A write that changes nothing, even when the producer has got there. Reading first would map the kernel's
// page of zeros, and replacing that interrupts every processor on which the job runs.
[[gnu::no_sanitize_thread]] void touch_byte(char* byte) {
  char value = 0;
  if (!__atomic_compare_exchange_n(byte, &value, 0, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
    __atomic_compare_exchange_n(byte, &value, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

}  // namespace

StagingHeader read_staging_header(const File& file) {
  const std::string bytes = file.read(0, sizeof(StagingHeader));
  check_magic(bytes, kStagingMagic);
  if (bytes.size() < sizeof(StagingHeader)) throw FormatError("the file is cut short");
  StagingHeader header{};
  std::memcpy(&header, bytes.data(), sizeof header);
  if (!std::has_single_bit(header.capacity) || header.capacity < kStagingHeaderBytes ||
      header.capacity > kMaxStagingBytes) {
    throw FormatError("its header is damaged");
  }
  return header;
}

std::string read_staging_home(const File& file) {
  const std::string bytes = file.read(kHomeOffset, kStagingHeaderBytes - kHomeOffset);
  return bytes.substr(0, bytes.find('\0'));
}

bool has_staging_writer(const File& file) {
  return flock(file.fd(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

template <typename Use>
void StagingRing::with_file(Use use) const {
  if (!file_ || file_->mapping.has_lost_file()) return;
  const GuardedMapping::Access access(file_->mapping);
  use(*reinterpret_cast<StagingHeader*>(access.bytes), access.bytes + kStagingHeaderBytes);
}

StagingRing StagingRing::in_file(const std::string& path, size_t capacity, StagingOptions options) {
  const size_t file_size = kStagingHeaderBytes + capacity;
  // Passing this limit would raise SIGXFSZ on the job's own thread.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < file_size) {
    errno = EFBIG;
    throw_errno("cannot make " + path);
  }
  const File file(path, O_RDWR | O_CREAT | O_EXCL, options.mode);
  // A store to a page without disk behind it would be a SIGBUS.
  errno = posix_fallocate(file.fd(), 0, static_cast<off_t>(file_size));
  if (errno != 0) throw_errno("cannot reserve space for " + path);
  // The mapping keeps this lock after the descriptor is closed.
  flock(file.fd(), LOCK_EX | LOCK_NB);
  StagingRing staging(capacity);
  staging.file_.reset(new MappedFile{{file, file_size}, std::move(options.when_lost)});
  staging.with_file([&](StagingHeader& header, char* /*ring*/) {
    options.home.copy(reinterpret_cast<char*>(&header) + kHomeOffset, kStagingHeaderBytes - kHomeOffset);
    header.capacity = capacity;
    std::memcpy(header.magic, staging.header_->magic, kMagicBytes);
  });
  return staging;
}

StagingRing::StagingRing(size_t capacity) : capacity_(capacity) {
  const size_t size = kStagingHeaderBytes + capacity;
  void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw_errno("cannot map memory");
  madvise(mapping, size, MADV_DONTFORK);
  madvise(mapping, size, MADV_NOHUGEPAGE);
  header_ = static_cast<StagingHeader*>(mapping);
  versioned(kStagingMagic).copy(header_->magic, kMagicBytes);
}

StagingRing::~StagingRing() {
  if (header_) munmap(header_, kStagingHeaderBytes + capacity_);
}

bool StagingRing::append(Record type, std::string_view payload) {
  return append(type, payload, std::nullopt);
}

bool StagingRing::append(Record type, std::string_view payload, std::optional<uint64_t> total) {
  const uint64_t offset = committed();
  const uint64_t end = offset + staged_size(payload.size());
  if (end - released() > capacity_) return false;

  const auto type_number = static_cast<uint8_t>(type);
  const StagedRecord record{staged_checksum(offset, type_number, payload), type_number,
                            static_cast<uint32_t>(payload.size())};
  // The file first, or the consumer could release there what is not yet committed.
  with_file([&](StagingHeader& header, char* ring) {
    copy_record(header, ring, capacity_, offset, record, payload);
    if (total) std::atomic_ref(header.events).store(*total, std::memory_order_release);
  });
  copy_record(*header_, ring(), capacity_, offset, record, payload);
  return true;
}

bool StagingRing::append(const Event& event, uint64_t total) {
  char payload[kMaxStagedEventBytes];
  char* end = payload;
  event.visit([&](const auto& body) { end = pack_event(event, body, payload); });
  return append(staged_type(event), {payload, end}, total);
}

// Flattened, so that the checksum and the copy are made for the record's one size.
template <typename Short>
[[gnu::hot, gnu::flatten]] bool StagingRing::append_short(const Short& record, uint64_t total) {
  return append(Short::kType, bytes_of(record), total);
}
template bool StagingRing::append_short(const ShortAllocation&, uint64_t);
template bool StagingRing::append_short(const ShortFree&, uint64_t);
template bool StagingRing::append_short(const ShortDescription&, uint64_t);

void StagingRing::count_events(uint64_t total) {
  with_file([&](StagingHeader& header, char* /*ring*/) {
    std::atomic_ref(header.events).store(total, std::memory_order_release);
  });
}

void StagingRing::release(uint64_t offset) {
  // The process's copy gives back the pages that it is done with, so the two together take little more than
  // one.
  const uint64_t page = getpagesize();
  const auto address = [&](uint64_t at) {
    return reinterpret_cast<uintptr_t>(ring()) + (at & (capacity_ - 1));
  };
  for (uint64_t at = released(); at < offset;) {
    const uint64_t size = std::min(offset - at, capacity_ - (at & (capacity_ - 1)));
    const uintptr_t begin = (address(at) + page - 1) / page * page, end = (address(at) + size) / page * page;
    if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_DONTNEED);
    at += size;
  }
  check_file();
  with_file([&](StagingHeader& header, char* /*ring*/) {
    std::atomic_ref(header.released).store(offset, std::memory_order_release);
  });
  std::atomic_ref(header_->released).store(offset, std::memory_order_release);
}

// A file that was truncated and filled again between two stores has raised no fault.
void StagingRing::check_file() const {
  const uint64_t committed_before = committed();
  with_file([&](StagingHeader& header, char* /*ring*/) {
    if (std::memcmp(header.magic, header_->magic, kMagicBytes) != 0 || header.released != released() ||
        std::atomic_ref(header.committed).load(std::memory_order_relaxed) < committed_before) {
      file_->mapping.let_go_of_file();
    }
  });
}

void StagingRing::touch_ahead(uint64_t bytes) const {
  constexpr uint64_t kPageBytes = 4096;
  const uint64_t begin = committed() / kPageBytes * kPageBytes + kPageBytes;
  const auto touch = [&](char* ring) {
    for (uint64_t offset = begin; offset < begin + std::min(bytes, capacity_ / 2); offset += kPageBytes)
      touch_byte(ring + (offset & (capacity_ - 1)));
  };
  touch(ring());
  with_file([&](StagingHeader& /*header*/, char* ring) { touch(ring); });
  check_file();
  if (file_ && file_->mapping.has_lost_file() && file_->when_lost) std::exchange(file_->when_lost, nullptr)();
}

StagingCopy::StagingCopy(const File& file) {
  writer_alive = has_staging_writer(file);
  events = read_staging_header(file).events;  // first, so that it counts nothing that was committed later
  const StagingHeader before = read_staging_header(file);
  std::atomic_thread_fence(std::memory_order_acquire);  // these reads are plain loads from the writer's pages
  ring.resize(before.capacity);  // what a cut file lacks stays zero, and fails its checksums
  // Only what is unreleased, which may wrap around.
  const uint64_t size = std::min(before.committed - before.released, before.capacity);
  const uint64_t first = before.released % before.capacity;
  const uint64_t until_wrap = std::min(size, before.capacity - first);
  for (const auto& [offset, length] : {std::pair(first, until_wrap), {0, size - until_wrap}})
    file.read(kStagingHeaderBytes + offset, length).copy(ring.data() + offset, length);
  version = static_cast<uint8_t>(before.magic[kMagicBytes - 1]);
  end = before.committed;
  std::atomic_thread_fence(std::memory_order_acquire);
  // Only what was still unreleased after the copy is sure not to have been overwritten during it.
  begin = std::min(read_staging_header(file).released, end);
  if (end - begin > ring.size()) throw FormatError("its header is damaged");
}

}  // namespace gpumemtrace
