// The words with which our pickles say what PyTorch's cannot. They are read back, so they never change.
#pragma once

#include <string_view>
#include <utility>

#include "format/events/event.h"

namespace gpumemtrace {

// Each is the file of a frame that stands for no code.
constexpr const char* kOwnerFile = "owner";
constexpr const char* kNodeFile = "autograd node";
constexpr const char* kCycleFile = "reference cycle";
constexpr const char* kVariableFile = "static variable";

// An owner's frame ends with one of these, or else with "device memory" or "pinned host memory".
constexpr std::pair<Memory, const char*> kMemoryKinds[] = {
    {Memory::managed, "managed memory"},  {Memory::pooled, "stream-ordered memory"},
    {Memory::variable, kVariableFile},    {Memory::array, "array"},
    {Memory::physical, "virtual memory"}, {Memory::graphs, "memory of graphs"}};
constexpr const char* kIdleInPool = "idle in a pool";

// In the user_metadata of an OOM, whose free bytes must be a number.
constexpr std::string_view kFreeUnknown = "free memory unknown";

}  // namespace gpumemtrace
