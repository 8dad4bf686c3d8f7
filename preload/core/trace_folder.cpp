#include "preload/core/trace_folder.h"

#include <ftw.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <semaphore>
#include <system_error>

#include "format/base/file_systems.h"
#include "format/base/output_layout.h"
#include "format/codec/shared_memory.h"
#include "preload/platform/log.h"
#include "preload/platform/process.h"
#include "preload/platform/rank.h"
#include "preload/platform/shield.h"

namespace gpumemtrace {
namespace {

constexpr std::chrono::seconds kLongestReclaimWait{2};
constexpr uint64_t kLargestStagingRing = 4 << 20;

// A file at the limit takes no more, so segments and staging must stay well below it.
uint64_t disk_budget() {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur > settings().ring_bytes)
    return settings().ring_bytes;
  if (2 * limit.rlim_cur < kMinRingBytes) {
    errno = EFBIG;
    throw_errno("no trace fits under the file size limit of " + format_size(limit.rlim_cur));
  }
  return std::min<uint64_t>(settings().ring_bytes, 2 * limit.rlim_cur);
}

// Their traces may lie on a file system that hangs, so this has a thread of its own.
void reclaim_shared_memory(const std::string& traces_folder) {
  auto all_stranded = shared_memory::shrink_stranded();
  if (all_stranded.empty()) return;
  const auto done = std::make_shared<std::binary_semaphore>(0);
  start_background_thread("gpumemtrace-shm", [=] {
    for (const shared_memory::Stranded& stranded : all_stranded) {
      try {
        shared_memory::reclaim(stranded, traces_folder);
      } catch (const std::runtime_error& error) {
        say(Level::debug, error.what());
      }
    }
    done->release();
  });
  std::ignore = done->try_acquire_for(kLongestReclaimWait);
}

// Which file this process has mapped. Its folder is renamed when the rank becomes known.
struct stat staging_identity;

// What the file now holds would mislead a reader.
void give_up_staging_file() {
  say(Level::quiet,
      "the staging file was truncated or overwritten; recording goes on, but a kill now loses the last "
      "quarter second");
  const std::string process = "_" + host_name() + "_" + std::to_string(getpid());
  for (const std::string& trace : list_folder(settings().dir + "/" + kTracesFolder)) {
    struct stat status{};
    if (trace.find(process) == std::string::npos || stat((trace + "/" + kStagingName).c_str(), &status) != 0)
      continue;
    if (status.st_dev != staging_identity.st_dev || status.st_ino != staging_identity.st_ino) continue;
    remove_staging(trace);
    mark_staging_out_of_reach(trace);
  }
}

StagingRing map_staging(const std::string& path, size_t capacity, StagingOptions options) {
  options.when_lost = give_up_staging_file;
  StagingRing ring = StagingRing::in_file(path, capacity, std::move(options));
  stat(path.c_str(), &staging_identity);
  return ring;
}

std::optional<StagingRing> try_staging(const std::string& folder, bool in_shared_memory, size_t capacity) {
  const std::string path = folder + "/" + kStagingName;
  try {
    if (!in_shared_memory) return map_staging(path, capacity, {});
    reclaim_shared_memory(parent_of(folder));
    capacity = std::min(capacity, shared_memory::affordable_ring_bytes());
    if (capacity == 0) return std::nullopt;
    const std::string target = shared_memory::staging_path(base_name(folder), now_us());
    if (symlink(target.c_str(), path.c_str()) != 0) throw_errno("cannot make " + path);
    return map_staging(target, capacity, {.mode = S_IRUSR | S_IWUSR, .home = parent_of(folder)});
  } catch (const std::system_error& error) {
    remove_staging(folder);
    say(Level::debug, error.what());
    return std::nullopt;
  }
}

// Each place falls back on the next.
StagingRing create_staging(const std::string& folder, uint64_t budget) {
  using Staging = Settings::Staging;
  const size_t capacity = std::bit_floor(std::min(budget / 4, kLargestStagingRing));
  Staging place = settings().staging;
  if (place == Staging::automatic) place = file_system_unsafe_to_map(folder) ? Staging::shm : Staging::disk;
  for (const Staging file : {Staging::disk, Staging::shm}) {
    if (file < place) continue;
    if (auto ring = try_staging(folder, file == Staging::shm, capacity)) return std::move(*ring);
  }
  if (place != Staging::memory)
    say(Level::quiet,
        "no staging file fits in /dev/shm with room to spare, so a kill loses the last quarter second");
  mark_staging_out_of_reach(folder);
  return StagingRing::in_memory(capacity);
}

}  // namespace

TraceFolder create_trace_folder() {
  const uint64_t budget = disk_budget();
  make_folders(settings().dir + "/" + kTracesFolder);
  const std::string path = unused_trace_path(known_rank().value_or(0));
  if (mkdir(path.c_str(), 0777) != 0) throw_errno("cannot make " + path);
  try {
    return {path, budget, create_staging(path, budget)};
  } catch (...) {
    remove_tree(path);
    throw;
  }
}

std::string unused_trace_path(int64_t rank) {
  const std::string plain = settings().dir + "/" + kTracesFolder + "/rank" + std::to_string(rank) + "_" +
                            host_name() + "_" + std::to_string(getpid());
  std::string path = plain;
  for (int copy = 2; access(path.c_str(), F_OK) == 0; ++copy) path = plain + "_" + std::to_string(copy);
  return path;
}

// A link that leads nowhere tells readers that, and not that the trace is damaged.
void mark_staging_out_of_reach(const std::string& trace_path) {
  std::ignore = symlink("in-process-memory", (trace_path + "/" + kStagingName).c_str());
}

void remove_staging(const std::string& trace_path) {
  if (const auto target = shared_memory::staging_of(trace_path)) unlink(target->c_str());
  unlink((trace_path + "/" + kStagingName).c_str());
}

void make_folders(const std::string& path) {
  if (mkdir(path.c_str(), 0777) == 0 || errno == EEXIST) return;
  if (errno == ENOENT && path.rfind('/') + 1 > 1) {
    make_folders(parent_of(path));
    if (mkdir(path.c_str(), 0777) == 0 || errno == EEXIST) return;
  }
  throw_errno("cannot make " + path);
}

void remove_tree(const std::string& path) {
  const auto remove_one = [](const char* entry, const struct stat*, int, FTW*) {
    std::remove(entry);
    return 0;
  };
  nftw(path.c_str(), remove_one, /*nopenfd=*/4, FTW_DEPTH | FTW_PHYS);
}

}  // namespace gpumemtrace
