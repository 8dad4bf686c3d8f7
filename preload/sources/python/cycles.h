// CYCLES: marks the frees that Python's cycle collector causes, with the references that had held the memory.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace gpumemtrace::python {

// A part: the chains that a message has named. Python runs one collection at a time, so it needs no lock.
struct AnnouncedCycles {
  std::set<std::string> chains;
};

// For preload/python/cycles.py, on the collecting thread.
enum class CollectionPhase : int { begin, held, end };
void tell_of_collection(CollectionPhase phase, uint64_t address, const char* chain);

struct Collection;
// The one that this thread is running.
inline constinit thread_local Collection* collection = nullptr;
inline bool is_collecting() { return collection != nullptr; }

// Inside shielded(). Nothing unless this thread is collecting. Otherwise it counts the block as freed by the
// collector, and returns the chain of references that had held it, which may be empty.
std::optional<std::string_view> count_if_collecting(uint64_t address, uint64_t size);

}  // namespace gpumemtrace::python
