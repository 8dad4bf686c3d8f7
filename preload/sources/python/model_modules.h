// Which torch.nn.Module the calling thread is in. A hook reads the module's address and class from its own
// frames, and gives it a number. The worker later adds the path, with preload/python/modules.py.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "format/events/context.h"
#include "preload/sources/python/worker.h"

namespace gpumemtrace::python {

// The frame of every module call. Its first argument is the module.
inline constexpr std::string_view kModuleCall = "_wrapped_call_impl";

// These two are for use inside shielded(). They give none outside any call, and unless CONTEXT is on and the
// recording runs. For backward, see torch::PythonCaller.
ModuleId innermost_module(size_t calls_to_skip = 0);
ModuleId outermost_module();
// Whether a live module is what torch.compile runs in place of the model's code. innermost_module() passes
// over those.
bool is_generated(const char* module);

// Inside shielded(), at an OOM, whose dump is saved at once and may be of the first forward pass. It waits
// only while modules are being named, and gives up for good if that takes a second.
void await_module_paths();

// A task that `uses` it has modules.models(), modules.named_modules(model) and modules.number_of(module).
extern PythonTask modules_task;

// A part.
class ModuleDirectory {
 public:
  // An address proves nothing later on: the object may have died, and another may have taken its place.
  struct Sighting {
    uintptr_t address = 0;
    uintptr_t type = 0;
  };

  // For a module that is alive.
  ModuleId number_of(const char* module);
  // Never 0. It changes whenever a known module's number may have.
  uint64_t edition() const { return edition_.load(std::memory_order_acquire); }

  // For the worker. The next new module, followed by the objects whose methods it was called from.
  std::vector<Sighting> take_new();
  // From here on, forget() must be called when the module dies. With `is_correction`, its earlier blocks get
  // the name too.
  ModuleId name(Sighting module, const ModuleName& name, bool is_correction);
  void forget(uintptr_t address);
  void forget_unless_named(Sighting module);

 private:
  struct KnownModule {
    uintptr_t type = 0;
    ModuleId number = ModuleId::none;
    bool has_own_number = false;
    bool is_named = false;
    uint64_t class_key = 0;
  };

  ModuleId add(const char* module);
  void renumber(KnownModule& module, const ModuleName& name, bool may_own = true);
  void erase(uintptr_t address);

  std::atomic<uint64_t> edition_{1};
  std::mutex mutex_;
  HashMap<uint64_t, KnownModule> by_address_;
  std::deque<std::vector<Sighting>> new_;
  uint32_t numbers_given_ = 0;
  // Where modules come and go, those of one name share a number, so that the numbers do not run out.
  HashMap<uint64_t, uint32_t> deaths_by_class_;
  HashMap<Digest, ModuleId> shared_numbers_;
};

}  // namespace gpumemtrace::python
