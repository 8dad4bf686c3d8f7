// Messages to the job's stderr.
#pragma once

#include "format/settings.h"

namespace gpumemtrace {

using Level = Settings::Log;

// A message at Level::quiet is always shown: it reports a bad setting or a failure.
void say(Level level, std::string_view message);

}  // namespace gpumemtrace
