// Removes a file if SIGINT, SIGTERM or SIGHUP ends the process while this object exists.
#pragma once

#include <filesystem>

namespace gpumemtrace {

class RemovalOnInterrupt {
 public:
  explicit RemovalOnInterrupt(const std::filesystem::path& path);
  RemovalOnInterrupt(const RemovalOnInterrupt&) = delete;
  RemovalOnInterrupt& operator=(const RemovalOnInterrupt&) = delete;
  ~RemovalOnInterrupt();

 private:
  size_t slot_ = 0;
};

}  // namespace gpumemtrace
