#include "preload/hooks/next_function.h"

#include <dlfcn.h>

#include <cerrno>

#include "preload/stacks/modules.h"

namespace gpumemtrace {
namespace {

void* find_in_local_scope(const char* name) {
  const auto own_address = reinterpret_cast<uintptr_t>(&find_in_local_scope);
  for (const Module& module : loaded_modules()) {
    // The executable's handle stands for the global scope, where the hook itself would be found.
    if (module.loader_name.empty() || module.range.contains(own_address)) continue;
    void* handle = dlopen(module.loader_name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (!handle) continue;
    void* function = dlsym(handle, name);
    // This handle stays open, so that the function outlives the host's own dlclose().
    if (module.range.contains(reinterpret_cast<uintptr_t>(function))) return function;
    dlclose(handle);
  }
  dlerror();
  return nullptr;
}

}  // namespace

void* find_next_function(const char* name) noexcept {
  const int host_errno = errno;
  void* function = dlsym(RTLD_NEXT, name);
  try {
    if (!function) function = find_in_local_scope(name);
  } catch (const std::bad_alloc&) {
    function = nullptr;
  }
  errno = host_errno;
  return function;
}

}  // namespace gpumemtrace
