#include "preload/sources/python/startup.h"

#include <cstring>

#include "preload/core/recording.h"
#include "preload/dumps/dump_schedule.h"
#include "preload/platform/process.h"
#include "preload/platform/shield.h"
#include "preload/sources/python/c_api.h"
#include "preload/sources/python/cycles.h"
#include "preload/sources/python/embedded.h"
#include "preload/sources/python/origins.h"

namespace gpumemtrace::python {
namespace {

void mark_step() {
  shielded([] {
    check_rank();
    part<dumps::DumpSchedule>().mark();
  });
}

// Makes a module from `source`, or prints why not and returns null. Needs the GIL.
void* make_module(const char* name, const char* source) {
  void* code = find_global<void*(const char*, const char*, int)>("Py_CompileString")(source, "<gpumemtrace>",
                                                                                     kFileInput);
  void* module =
      code ? find_global<void*(const char*, void*)>("PyImport_ExecCodeModule")(name, code) : nullptr;
  if (!module) find_global<void()>("PyErr_Print")();
  return module;
}

// Makes a module and calls its install(argument, callback).
void install(const char* name, const char* source, const char* argument, void* callback) {
  void* module = make_module(name, source);
  const auto call_method = find_global<void*(void*, const char*, const char*, ...)>("PyObject_CallMethod");
  if (module && !call_method(module, "install", "yK", argument, callback))
    find_global<void()>("PyErr_Print")();
}

// Python keeps an audit hook in an entry from its raw allocator. Ours is added before Python has read
// PYTHONMALLOC or -X dev, and the allocator that those choose would abort on freeing it. So it is never
// freed.
struct RawAllocator {
  static constexpr int kDomain = 0;
  void* context;
  void* (*allocate)(void*, size_t);
  void *allocate_zeroed, *reallocate;
  void (*release)(void*, void*);
};
constinit RawAllocator raw_allocator{};
constinit void* hook_entry = nullptr;
using AllocatorAccess = void(int, RawAllocator*);
constinit AllocatorAccess *get_allocator = nullptr, *set_allocator = nullptr;

template <typename Change>
void wrap_raw_allocator(Change change) {
  get_allocator(RawAllocator::kDomain, &raw_allocator);
  RawAllocator wrapped = raw_allocator;
  change(wrapped);
  set_allocator(RawAllocator::kDomain, &wrapped);
}

void note_hook_entry(RawAllocator& wrapped) {
  wrapped.allocate = [](void* context, size_t size) {
    return hook_entry = raw_allocator.allocate(context, size);
  };
}

void spare_hook_entry(RawAllocator& wrapped) {
  wrapped.release = [](void* context, void* memory) {
    if (memory != hook_entry) raw_allocator.release(context, memory);
  };
}

bool wants_origins() { return settings().context && settings().python_stacks; }

// Python announces here that it is about to run a file, module, command or code object. It holds the GIL.
int on_audit_event(const char* event, void* arguments, void* /*data*/) {
  if (std::strcmp(event, "exec") == 0) return !wants_origins() || note_executed_code(arguments) ? 0 : -1;
  if (std::strcmp(event, "cpython._PySys_ClearAuditHooks") == 0) wrap_raw_allocator(spare_hook_entry);
  static bool installed = false;
  if (installed || !std::string_view(event).starts_with("cpython.run_")) return 0;
  installed = true;
  if (settings().step_on == Settings::StepOn::python &&
      make_module("_gpumemtrace_compiled", compiled_source)) {
    install("_gpumemtrace_step_method", step_method_source, settings().step_name.c_str(),
            reinterpret_cast<void*>(mark_step));
  }
  if (settings().cycles != Settings::Cycles::off) {
    install("_gpumemtrace_cycles", cycles_source, "", reinterpret_cast<void*>(tell_of_collection));
  }
  return 0;
}

}  // namespace

void arrange_python_startup() {
  if (settings().step_on != Settings::StepOn::python && settings().cycles == Settings::Cycles::off &&
      !wants_origins())
    return;
  const auto add_hook = find_global<int(decltype(&on_audit_event), void*)>("PySys_AddAuditHook");
  if (!add_hook) return;
  get_allocator = find_global<AllocatorAccess>("PyMem_GetAllocator");
  set_allocator = find_global<AllocatorAccess>("PyMem_SetAllocator");
  if (!get_allocator || !set_allocator) return;
  wrap_raw_allocator(note_hook_entry);
  add_hook(on_audit_event, nullptr);
  set_allocator(RawAllocator::kDomain, &raw_allocator);
}

}  // namespace gpumemtrace::python
