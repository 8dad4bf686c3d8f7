// Runs a program as if nothing stood between it and whoever started us.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace gpumemtrace {

using Environment = std::map<std::string, std::string>;

Environment current_environment();

// Strings as execve() takes them: pointers that end with a null.
class StringArray {
 public:
  explicit StringArray(std::vector<std::string> strings);
  explicit StringArray(const Environment& environment);
  StringArray(const StringArray&) = delete;

  char* const* data() const { return pointers_.data(); }

 private:
  std::vector<std::string> strings_;
  std::vector<char*> pointers_;
};

// Preloads the library that belongs to this `gpumemtrace` command. Throws when it cannot.
void add_preload(Environment& environment);

// Passes signals on to it until it ends. Returns its status as a shell does: 128 + N after signal N.
// Throws std::system_error when it cannot start.
int run_job(const std::vector<std::string>& words, const Environment& environment);

}  // namespace gpumemtrace
