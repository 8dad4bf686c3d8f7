#include "preload/record/trace_folder.h"

#include <ftw.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <system_error>

#include "format/file_systems.h"
#include "format/output_layout.h"
#include "preload/record/log.h"
#include "preload/record/process.h"
#include "preload/record/rank.h"

namespace gpumemtrace {
namespace {

constexpr std::string_view kSharedMemoryPrefix = "/dev/shm/gpumemtrace-";
constexpr uint64_t kLargestStagingRing = 8 << 20;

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

std::optional<StagingRing> try_staging(const std::string& folder, bool in_shared_memory, size_t capacity) {
  const std::string path = folder + "/" + kStagingName;
  try {
    if (!in_shared_memory) return StagingRing::in_file(path, capacity);
    const std::string target =
        std::string(kSharedMemoryPrefix) + base_name(folder) + "-" + std::to_string(now_us());
    if (symlink(target.c_str(), path.c_str()) != 0) throw_errno("cannot make " + path);
    return StagingRing::in_file(target, capacity);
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
    say(Level::quiet, "no staging file can be mapped, so a kill loses the last quarter second");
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
  const std::string path = trace_path + "/" + kStagingName;
  char target[PATH_MAX] = {};
  const bool is_link = readlink(path.c_str(), target, sizeof target - 1) > 0;
  if (is_link && std::string_view(target).starts_with(kSharedMemoryPrefix)) unlink(target);
  unlink(path.c_str());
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
