#include "converter/output/output_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <random>

#include "converter/output/progress.h"
#include "format/base/values.h"

namespace gpumemtrace {
namespace {

namespace fs = std::filesystem;

fs::path prepare_partial(const fs::path& path) {
  const fs::path folder = path.parent_path();
  std::error_code error;
  if (!folder.empty()) fs::create_directories(folder, error);
  if (error) throw std::system_error(error, "cannot make the folder " + folder.string());
  if (fs::is_directory(path)) throw std::runtime_error("cannot write " + path.string() + ": it is a folder");
  // Random, because converters on several nodes share the folder.
  return folder / fmt::format(".{}.{:08x}.partial", path.filename().string(), std::random_device()());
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

// /dev/stdout and /dev/fd/N lead to these links, which stand for an open file and not for its name.
std::optional<int> own_descriptor(const fs::path& path) {
  std::error_code absent;
  if (!fs::equivalent(path.parent_path(), "/proc/self/fd", absent)) return std::nullopt;
  return parse_count(path.filename().string());
}

// The last link may lead to a file that is still to be made.
fs::path follow_links(const fs::path& named) {
  constexpr int kMaxLinks = 40;
  fs::path path = named;
  for (int links = 0; fs::is_symlink(path) && !own_descriptor(path); ++links) {
    if (links == kMaxLinks)
      throw std::system_error(ELOOP, std::generic_category(), "cannot write " + named.string());
    path = path.parent_path() / fs::read_symlink(path);
  }
  return path;
}

}  // namespace

bool is_standard_output(const fs::path& path) {
  struct stat named{}, out{};
  return stat(path.c_str(), &named) == 0 && fstat(STDOUT_FILENO, &out) == 0 && named.st_dev == out.st_dev &&
         named.st_ino == out.st_ino;
}

std::string moved_aside_note(const fs::path& path, const fs::path& earlier) {
  // A link may have led to another folder.
  const fs::path name = earlier.parent_path() == path.parent_path() ? earlier.filename() : earlier;
  return fmt::format("the earlier {} is now {}", path.string(), name.string());
}

OutputFile::OutputFile(fs::path path, SpecialFilePolicy special) : path_(std::move(path)) {
  if (special == SpecialFilePolicy::write_through) {
    path_ = follow_links(path_);
    if (const auto descriptor = own_descriptor(path_); descriptor || fs::is_other(path_)) {
      stream_.reset(descriptor ? fdopen(dup(*descriptor), "w") : std::fopen(path_.c_str(), "we"));
      if (!stream_) throw_errno("cannot open " + path_.string());
      if (descriptor == STDOUT_FILENO || isatty(fileno(stream_.get()))) end_progress();
      return;
    }
  }
  const fs::path partial = prepare_partial(path_);
  removal_.emplace(partial);
  partial_.emplace(partial, O_WRONLY | O_CREAT | O_EXCL);
}

OutputFile::~OutputFile() {
  if (partial_) unlink(partial_->path().c_str());
}

void OutputFile::write(std::string_view bytes) {
  if (partial_) {
    partial_->write(size_, bytes);
  } else if (std::fwrite(bytes.data(), 1, bytes.size(), stream_.get()) != bytes.size()) {
    throw_errno("cannot write " + path_.string());
  }
  size_ += bytes.size();
}

std::optional<fs::path> OutputFile::publish() {
  if (stream_) {
    if (std::fclose(stream_.release()) != 0) throw_errno("cannot write " + path_.string());
    return std::nullopt;
  }
  partial_->close();
  std::optional<fs::path> earlier;
  while (!rename_unless_taken(partial_->path(), path_)) earlier = move_aside(path_);
  return earlier;
}

void OutputFile::publish_unless_taken() {
  partial_.value().close();
  rename_unless_taken(partial_.value().path(), path_);
}

}  // namespace gpumemtrace
