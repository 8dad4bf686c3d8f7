#include "preload/hooks/next_function.h"

#include <dlfcn.h>
#include <link.h>

#include <cerrno>

#include "preload/stacks/modules.h"

// From the linker: this library's first byte. Its code lies between that and its _DYNAMIC.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[];

namespace gpumemtrace {
namespace {

void* look_up(void* handle, const char* name, const char* version) {
  void* function = version ? dlvsym(handle, name, version) : libc_dlsym()(handle, name);
  // Also keeps this from being a tail call: RTLD_NEXT goes by the return address.
  if (!function) dlerror();
  return function;
}

void* find_in_local_scope(const char* name, const char* version) {
  for (const Module& module : loaded_modules()) {
    // The executable's handle stands for the global scope, where the hook itself would be found.
    if (module.loader_name.empty() || is_own_code(reinterpret_cast<void*>(module.range.begin))) continue;
    void* handle = dlopen(module.loader_name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (!handle) continue;
    void* function = look_up(handle, name, version);
    // An interposer ahead of this library has had its turn, and would only call the hook again.
    const bool is_ahead = function && function == look_up(RTLD_DEFAULT, name, nullptr);
    // This handle stays open, so that the function outlives the host's own dlclose().
    if (!is_ahead && module.range.contains(reinterpret_cast<uintptr_t>(function))) return function;
    dlclose(handle);
  }
  dlerror();
  return nullptr;
}

void* find(const char* name, const char* runtime_version) {
  void* next = look_up(RTLD_NEXT, name, nullptr);
  if (runtime_version) {
    const auto module = next ? module_at(reinterpret_cast<uintptr_t>(next)) : std::nullopt;
    if (module && !module->file_name().starts_with("libcudart")) return next;  // another interposer
    if (void* exact = look_up(RTLD_NEXT, name, runtime_version)) return exact;
    if (void* exact = find_in_local_scope(name, runtime_version)) return exact;
  }
  return next ? next : find_in_local_scope(name, nullptr);
}

}  // namespace

void* find_next_function(const char* name, const char* runtime_version) noexcept {
  const int host_errno = errno;
  void* function = nullptr;
  try {
    function = find(name, runtime_version);
  } catch (const std::bad_alloc&) {
    function = nullptr;
  }
  errno = host_errno;
  return function;
}

// A sanitizer calls dlsym() before it is ready to check anything.
[[gnu::no_sanitize_address, gnu::no_sanitize_thread]] Dlsym* libc_dlsym() noexcept {
#if defined(__x86_64__)
  constexpr const char* kFirstVersion = "GLIBC_2.2.5";
#else
  constexpr const char* kFirstVersion = "GLIBC_2.17";
#endif
  static constinit void* cached = nullptr;
  void* function = __atomic_load_n(&cached, __ATOMIC_RELAXED);
  if (!function)
    __atomic_store_n(&cached, function = dlvsym(RTLD_NEXT, "dlsym", kFirstVersion), __ATOMIC_RELAXED);
  return reinterpret_cast<Dlsym*>(function);
}

bool is_own_code(const void* address) noexcept {
  const AddressRange own{reinterpret_cast<uintptr_t>(__ehdr_start), reinterpret_cast<uintptr_t>(_DYNAMIC)};
  return own.contains(reinterpret_cast<uintptr_t>(address));
}

}  // namespace gpumemtrace
