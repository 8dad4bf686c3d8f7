#include "converter/export/output_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <random>

namespace gpumemtrace {
namespace {

namespace fs = std::filesystem;

File create_partial(const fs::path& path) {
  const fs::path folder = path.parent_path();
  std::error_code error;
  if (!folder.empty()) fs::create_directories(folder, error);
  if (error) throw std::system_error(error, "cannot make the folder " + folder.string());
  if (fs::is_directory(path)) throw std::runtime_error("cannot write " + path.string() + ": it is a folder");
  // Random, because converters on several nodes share the folder.
  const std::string name =
      fmt::format(".{}.{:08x}.partial", path.filename().string(), std::random_device()());
  return {folder / name, O_WRONLY | O_CREAT | O_EXCL};
}

bool rename_unless_taken(const fs::path& from, const fs::path& to) {
  if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) return true;
  // Network file systems refuse the flag.
  if (errno == EEXIST || fs::exists(fs::symlink_status(to))) return false;
  if (rename(from.c_str(), to.c_str()) != 0) throw_errno("cannot make " + to.string());
  return true;
}

fs::path move_aside(const fs::path& path) {
  for (int number = 1;; ++number) {
    fs::path aside = fs::path(path).replace_extension(std::to_string(number) + path.extension().string());
    if (rename_unless_taken(path, aside)) return aside;
  }
}

}  // namespace

OutputFile::OutputFile(fs::path path) : path_(std::move(path)), partial_(create_partial(path_)) {}

OutputFile::~OutputFile() { unlink(partial_.path().c_str()); }

void OutputFile::write(std::string_view bytes) {
  partial_.write(size_, bytes);
  size_ += bytes.size();
}

std::optional<fs::path> OutputFile::publish() {
  partial_.close();
  std::optional<fs::path> earlier;
  while (!rename_unless_taken(partial_.path(), path_)) earlier = move_aside(path_);
  return earlier;
}

}  // namespace gpumemtrace
