// A file that appears under its name only when it is complete, and replaces nothing.
#pragma once

#include <filesystem>
#include <optional>

#include "format/file.h"

namespace gpumemtrace {

class OutputFile {
 public:
  // Makes the folders that lead to it.
  explicit OutputFile(std::filesystem::path path);
  // Leaves nothing behind unless the file was published.
  ~OutputFile();

  void write(std::string_view bytes);
  // An earlier NAME.EXT becomes NAME.1.EXT, or the next number that is free. Returns that path.
  std::optional<std::filesystem::path> publish();

 private:
  std::filesystem::path path_;
  File partial_;
  uint64_t size_ = 0;
};

}  // namespace gpumemtrace
