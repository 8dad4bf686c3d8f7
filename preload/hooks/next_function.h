// The function that a hook stands in front of.
#pragma once

#include <atomic>

namespace gpumemtrace {

// Searches after this library, then in every other, since Python loads its extensions and their dependencies
// out of the global scope. Null when there is none.
// It takes the loader's lock, keeps errno and works when tracing has stopped.
//
// Among several CUDA runtimes, it prefers the one whose symbols have `runtime_version`.
void* find_next_function(const char* name, const char* runtime_version = nullptr) noexcept;

// The C library's own, which no interposer has wrapped.
using Dlsym = void*(void* handle, const char* name);
Dlsym* libc_dlsym() noexcept;

bool is_own_code(const void* address) noexcept;

template <typename Function>
class NextFunction {
 public:
  constexpr explicit NextFunction(const char* name) : name_(name) {}

  Function* get() {
    void* function = cached_.load(std::memory_order_acquire);
    if (!function) [[unlikely]] {
      cached_ = function = find_next_function(name_);
    }
    return reinterpret_cast<Function*>(function);
  }

 private:
  const char* name_;
  std::atomic<void*> cached_{nullptr};
};

}  // namespace gpumemtrace
