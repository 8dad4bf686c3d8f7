#include "preload/sources/torch/tensor_memory.h"

#include <atomic>
#include <cstring>
#include <string_view>

#include "preload/sources/python/objects.h"

namespace gpumemtrace::torch {
namespace {

// In words. A counted object of c10 has its vtable and its counts first, and a Python object its count and
// its type.
constexpr size_t kCounts = 1, kFirstMember = 2;

const void* word_of(const void* object, size_t place) {
  return static_cast<const void* const*>(object)[place];
}

bool may_be_pointer(const void* word) {
  const auto value = reinterpret_cast<uintptr_t>(word);
  return value >= 1 << 16 && value % alignof(void*) == 0;
}

// One class exactly, and none derived from it.
struct HostClass {
  const char* mangled_name;
  std::atomic<const void*> known_vtable{nullptr};

  bool is_class_of(const void* object) {
    if (!may_be_pointer(object)) return false;
    const void* vtable = word_of(object, 0);
    if (!may_be_pointer(vtable)) return false;
    return vtable == known_vtable.load(std::memory_order_relaxed) || is_class_with(vtable);
  }

  [[gnu::noinline]] bool is_class_with(const void* vtable) {
    const void* type = static_cast<const void* const*>(vtable)[-1];
    if (!may_be_pointer(type) || std::strcmp(static_cast<const char*>(word_of(type, 1)), mangled_name) != 0)
      return false;
    known_vtable.store(vtable, std::memory_order_relaxed);
    return true;
  }
};
constinit HostClass tensor_class{"N3c1010TensorImplE"}, storage_class{"N3c1011StorageImplE"};

}  // namespace

uint64_t storage_address(const void* tensor) noexcept {
  const void* storage = tensor_class.is_class_of(tensor) ? word_of(tensor, kFirstMember) : nullptr;
  return storage_class.is_class_of(storage) ? reinterpret_cast<uintptr_t>(word_of(storage, kFirstMember)) : 0;
}

bool has_other_users(const void* tensor) noexcept {
  return __atomic_load_n(static_cast<const uint32_t*>(tensor) + 2 * kCounts, __ATOMIC_RELAXED) > 1;
}

const void* tensor_in(const void* python_object) noexcept {
  uintptr_t type = python::type_of(python_object);
  while (type && python::name_of_type(type) != std::string_view("torch._C.TensorBase"))
    type = python::base_of_type(type);
  if (!type) return nullptr;
  // In older releases a flag comes first, which says whether the tensor is borrowed.
  const void* first = word_of(python_object, kFirstMember);
  const void* tensor = may_be_pointer(first) ? first : word_of(python_object, kFirstMember + 1);
  return tensor_class.is_class_of(tensor) ? tensor : nullptr;
}

}  // namespace gpumemtrace::torch
