// converter/output: how results reach files and the terminal. It may include format/ alone.
//
// An OutputFile appears under its name only when it is complete, and replaces nothing.
#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>

#include "converter/output/removal_on_interrupt.h"
#include "format/base/file.h"

namespace gpumemtrace {

// What to do when the name is that of a link, a FIFO or a device.
enum class SpecialFilePolicy : uint8_t {
  move_aside,     // for a name of our choosing, in a folder that may have come from anyone
  write_through,  // for a place that the user named
};

bool is_standard_output(const std::filesystem::path& path);
// For the result of publish(): "the earlier out/a.csv is now a.1.csv".
std::string moved_aside_note(const std::filesystem::path& path, const std::filesystem::path& earlier);

class OutputFile {
 public:
  // Makes the folders that lead to it.
  explicit OutputFile(std::filesystem::path path, SpecialFilePolicy special = SpecialFilePolicy::move_aside);
  // Leaves nothing behind unless the file was published. Nor does Ctrl-C, SIGTERM or SIGHUP.
  ~OutputFile();

  void write(std::string_view bytes);
  // An earlier NAME.EXT becomes NAME.1.EXT, or the next number that is free. Returns that path.
  std::optional<std::filesystem::path> publish();
  // For a file that several processes may be making at once. The first one stands. Not for a stream.
  void publish_unless_taken();

 private:
  std::filesystem::path path_;
  // One or the other. A stream takes the bytes as they come.
  std::optional<File> partial_;
  std::optional<RemovalOnInterrupt> removal_;
  std::unique_ptr<FILE, int (*)(FILE*)> stream_{nullptr, std::fclose};
  uint64_t size_ = 0;
};

}  // namespace gpumemtrace
