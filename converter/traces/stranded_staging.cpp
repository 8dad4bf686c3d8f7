#include "converter/traces/stranded_staging.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include "format/staging.h"

namespace gpumemtrace {

namespace fs = std::filesystem;

void bring_staging_home(const fs::path& trace_folder) {
  const fs::path link = trace_folder / kStagingName;
  if (!fs::is_symlink(link)) return;
  // The link comes with the trace, so it must not get any other file deleted.
  const fs::path target = fs::read_symlink(link);
  if (target.parent_path() != "/dev/shm" || !target.filename().string().starts_with("gpumemtrace-")) return;
  if (!fs::is_regular_file(target) || StagingCopy(File(target, O_RDONLY)).writer_alive) return;

  const fs::path partial = fmt::format("{}.{}.partial", link.string(), getpid());
  std::error_code error;
  if (!fs::copy_file(target, partial, error)) {
    unlink(partial.c_str());
    throw std::system_error(error, "cannot make " + partial.string());
  }
  fs::rename(partial, link);
  fs::remove(target);
}

}  // namespace gpumemtrace
