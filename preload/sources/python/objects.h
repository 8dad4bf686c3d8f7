// What can be read of a Python object without calling Python. The offsets are the same in every version.
#pragma once

#include <cstdint>
#include <cstring>

namespace gpumemtrace::python {

inline uintptr_t word_at(uintptr_t address) {
  uintptr_t word = 0;
  std::memcpy(&word, reinterpret_cast<const void*>(address), sizeof word);
  return word;
}

// These are for an object that is alive, or its type.
inline uintptr_t type_of(const void* object) { return word_at(reinterpret_cast<uintptr_t>(object) + 8); }
inline const char* name_of_type(uintptr_t type) { return reinterpret_cast<const char*>(word_at(type + 24)); }
// Without a tuple's items, which follow.
inline size_t size_of_instance(uintptr_t type) { return word_at(type + 32); }
inline uintptr_t flags_of_type(uintptr_t type) { return word_at(type + 168); }
inline uintptr_t base_of_type(uintptr_t type) { return word_at(type + 256); }
inline size_t length_of_tuple(const void* tuple) { return word_at(reinterpret_cast<uintptr_t>(tuple) + 16); }
inline bool is_tuple(const void* object) { return (flags_of_type(type_of(object)) & 1 << 26) != 0; }
inline bool is_dict(const void* object) { return (flags_of_type(type_of(object)) & 1 << 29) != 0; }
// Whether it may come from a `class` statement.
inline bool is_class(uintptr_t type) {
  constexpr uintptr_t kHeapType = 1 << 9, kCollected = 1 << 14;
  return (flags_of_type(type) & (kHeapType | kCollected)) == (kHeapType | kCollected);
}

// Whether an instance of that class is at an address whose memory may have been freed, reused or unmapped.
// Needs the GIL, and is for use inside shielded().
bool is_live_instance(uintptr_t address, uintptr_t type);

}  // namespace gpumemtrace::python
