// The table behind cuGetProcAddress. generate_exports.py defines it from cudaTypedefs.h.
#pragma once

namespace cudasim {

struct EntryPoint {
  const char* base_name;
  int version;  // The first CUDA version with this ABI.
  bool per_thread;
  long (*function)();
};

// Sorted by base name, then version.
extern const EntryPoint kEntryPoints[];
extern const int kEntryPointCount;

}  // namespace cudasim
