// The converter's side of the bookkeeping in format/output_layout.h.
#pragma once

#include "converter/traces/source.h"

namespace gpumemtrace {

struct DueDump {
  uint64_t index = 0;           // of its marker
  std::filesystem::path saved;  // where it is saved, or would have been; the recorder may have deleted it
  std::optional<DumpMarker> unsaved;  // when the process ended first, so that only the ring holds it
};

// Oldest first.
std::vector<DueDump> due_dumps(const OpenTrace& ring);
void dequeue(const std::filesystem::path& ring, uint64_t index);
// Waits until no other converter works on this ring's dumps.
File lock_dumps(const std::filesystem::path& ring);

bool is_converted(const std::filesystem::path& saved);
void mark_converted(const std::filesystem::path& saved, const std::string& pickle_name);
// The recorder deletes an old dump's pickle by the name in the dump, which must not come to mean a newer one.
void follow_renamed_pickle(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace gpumemtrace
