// A killed process that staged in /dev/shm leaves the tail of its trace there, where it takes up RAM and
// is out of other nodes' reach.
#pragma once

#include <filesystem>

namespace gpumemtrace {

// Moves it into the trace's folder, if it is on this node and its process has ended.
void bring_staging_home(const std::filesystem::path& trace_folder);

}  // namespace gpumemtrace
