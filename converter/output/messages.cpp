#include "converter/output/messages.h"

#include <cstdio>

#include "converter/output/progress.h"
#include "converter/output/redaction.h"
#include "format/base/terminal_text.h"

namespace gpumemtrace {

void say(const std::string& message) {
  // For a log of both streams to have them in order. Writing to stdout takes the pause by itself.
  std::fflush(stdout);
  const auto pause = pause_progress();
  std::fputs(("gpumemtrace: " + terminal_text(without_hosts(message)) + "\n").c_str(), stderr);
}

}  // namespace gpumemtrace
