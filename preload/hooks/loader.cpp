// After an unload, another library may come to lie at the same addresses.
#include <dlfcn.h>

#include "preload/hooks/export.h"
#include "preload/hooks/next_function.h"
#include "preload/stacks/modules.h"

namespace {

constinit gpumemtrace::NextFunction<int(void*)> next_dlclose("dlclose");

}  // namespace

extern "C" GPUMEMTRACE_EXPORT int dlclose(void* handle) noexcept {
  const auto next = next_dlclose.get();
  // Before too, because another thread may load a library into the gap before this one counts again.
  ++gpumemtrace::unload_count;
  const int result = next(handle);
  ++gpumemtrace::unload_count;
  return result;
}
