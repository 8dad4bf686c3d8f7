#include "preload/sources/python/model_modules.h"

#include <array>
#include <cstring>

#include "preload/core/recording.h"
#include "preload/platform/process.h"
#include "preload/platform/shield.h"
#include "preload/sources/python/embedded.h"
#include "preload/sources/python/objects.h"
#include "preload/stacks/python_stack.h"

namespace gpumemtrace::python {
namespace {

using Sighting = ModuleDirectory::Sighting;

constexpr size_t kMaxNesting = 128;
constexpr size_t kMaxUnseenModules = 1 << 12;
constexpr uint32_t kDeathsBeforeSharing = 256;

bool wants_modules() { return settings().context && running_recorder(); }

// The rest of this namespace is for modules.py.

size_t take_new_module(Sighting* out, size_t room) {
  size_t count = 0;
  shielded([&] {
    const auto sightings = part<ModuleDirectory>().take_new();
    count = std::min(room, sightings.size());
    std::copy_n(sightings.begin(), count, out);
  });
  return count;
}

PyRef module_if_alive(uintptr_t address, uintptr_t type, PyRef module_class) {
  const CApi& api = part<PythonWorker>().api();
  bool is_module = false;
  shielded([&] {
    is_module =
        is_live_instance(address, type) && api.is_subtype(reinterpret_cast<PyRef>(type), module_class);
    if (!is_module) part<ModuleDirectory>().forget_unless_named({address, type});
  });
  return is_module ? api.build("O", address) : api.build("");
}

uint32_t name_module(const char* module, const char* path, const char* shown_as, int is_correction) {
  ModuleId number = ModuleId::none;
  shielded([&] {
    number = part<ModuleDirectory>().name({reinterpret_cast<uintptr_t>(module), type_of(module)},
                                          {path, name_of_type(type_of(shown_as))}, is_correction != 0);
  });
  return static_cast<uint32_t>(number);
}

void module_died(uintptr_t address, PyRef /*weak_reference*/) {
  shielded([&] { part<ModuleDirectory>().forget(address); });
}

const NativeFunction kModuleNatives[] = {{"take_new", take_new_module},
                                         {"if_alive", module_if_alive},
                                         {"name", name_module},
                                         {"died", module_died}};

}  // namespace

PythonTask modules_task{.name = "modules", .source = modules_source, .natives = kModuleNatives};

bool is_generated(const char* module) {
  return std::strcmp(name_of_type(type_of(module)), "GraphModule") == 0;
}

ModuleId innermost_module(size_t calls_to_skip) {
  if (!wants_modules()) return ModuleId::none;
  std::array<const char*, kMaxNesting> calls;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  const FrameReadGuard reading;
  const char* module = nullptr;
  for (size_t depth = calls_to_skip; depth < calls.size() && (!module || is_generated(module)); ++depth) {
    if (first_arguments(kModuleCall, {calls.data(), depth + 1}) <= depth) break;
    module = calls[depth];
  }
  return module ? part<ModuleDirectory>().number_of(module) : ModuleId::none;
}

ModuleId outermost_module() {
  if (!wants_modules()) return ModuleId::none;
  std::array<const char*, kMaxNesting> calls;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  const FrameReadGuard reading;
  const size_t count = first_arguments(kModuleCall, calls);
  return count == 0 ? ModuleId::none : part<ModuleDirectory>().number_of(calls[count - 1]);
}

void await_module_paths() {
  static std::atomic<bool> has_given_up{false};
  const auto& worker = part<PythonWorker>();
  if (has_given_up || !modules_task.is_enlisted || worker.api().holds_gil()) return;
  if (!worker.await(modules_task, std::chrono::seconds(1))) has_given_up = true;
}

ModuleId ModuleDirectory::number_of(const char* module) {
  const std::lock_guard lock(mutex_);
  const auto known = by_address_.find(reinterpret_cast<uintptr_t>(module));
  // A named module of another class is the same one: fully_shard() and lazy modules change it.
  if (known != by_address_.end() && (known->second.type == type_of(module) || known->second.is_named))
    return known->second.number;
  return add(module);
}

[[gnu::cold]] ModuleId ModuleDirectory::add(const char* module) {
  const Sighting seen{reinterpret_cast<uintptr_t>(module), type_of(module)};
  erase(seen.address);
  KnownModule added{.type = seen.type};
  const ModuleName name{.path = {}, .type = name_of_type(seen.type)};
  if (new_.size() >= kMaxUnseenModules || by_address_.size() >= kMaxModules) {
    // Nothing would tell of its death, so it is not remembered.
    renumber(added, name, /*may_own=*/false);
    return added.number;
  }
  renumber(added, name);
  by_address_[seen.address] = added;

  // Its model may be in no module call, as in model.forward(x) or in Lightning's training_step().
  std::vector<const char*> callers(4 * kMaxNesting);
  callers.resize(first_arguments({}, callers));
  std::vector<Sighting>& sightings = new_.emplace_back(1, seen);
  for (auto caller = callers.rbegin(); caller != callers.rend(); ++caller) {
    const Sighting candidate{reinterpret_cast<uintptr_t>(*caller), type_of(*caller)};
    if (*caller != module && candidate.address != sightings.back().address && is_class(candidate.type))
      sightings.push_back(candidate);
  }
  part<PythonWorker>().wake(modules_task);
  return added.number;
}

void ModuleDirectory::renumber(KnownModule& module, const ModuleName& name, bool may_own) {
  module.class_key = digest_of(name.type).low;
  const auto deaths = deaths_by_class_.find(module.class_key);
  module.has_own_number = may_own && numbers_given_ < kMaxModules / 2 &&
                          (deaths == deaths_by_class_.end() || deaths->second < kDeathsBeforeSharing);
  const Digest key = digest_of(name.path, module.class_key);
  if (const auto shared = shared_numbers_.find(key);
      !module.has_own_number && shared != shared_numbers_.end()) {
    module.number = shared->second;
  } else if (numbers_given_ + 1 == kMaxModules) {
    module.number = ModuleId::none;
    running_recorder()->notice("modules", "the job has more than " + std::to_string(numbers_given_) +
                                              " modules, so the blocks of further ones name none");
  } else {
    module.number = ModuleId{++numbers_given_};
    if (!module.has_own_number) shared_numbers_[key] = module.number;
    running_recorder()->name_module(module.number, name);
  }
}

std::vector<Sighting> ModuleDirectory::take_new() {
  const std::lock_guard lock(mutex_);
  if (new_.empty()) return {};
  std::vector<Sighting> oldest = std::move(new_.front());
  if (new_.size() == kMaxUnseenModules) ++edition_;  // those that were turned away may come again
  new_.pop_front();
  return oldest;
}

ModuleId ModuleDirectory::name(Sighting module, const ModuleName& name, bool is_correction) {
  const std::lock_guard lock(mutex_);
  KnownModule& known = by_address_[module.address];
  if (known.has_own_number && (known.is_named ? is_correction : known.type == module.type)) {
    running_recorder()->name_module(known.number, name);
  } else {
    renumber(known, name);
    ++edition_;
  }
  known.type = module.type;
  known.is_named = true;
  return known.number;
}

void ModuleDirectory::forget(uintptr_t address) {
  const std::lock_guard lock(mutex_);
  erase(address);
}

void ModuleDirectory::forget_unless_named(Sighting module) {
  const std::lock_guard lock(mutex_);
  const auto known = by_address_.find(module.address);
  if (known != by_address_.end() && !known->second.is_named && known->second.type == module.type)
    erase(module.address);
}

void ModuleDirectory::erase(uintptr_t address) {
  const auto known = by_address_.find(address);
  if (known == by_address_.end()) return;
  if (known->second.has_own_number) ++deaths_by_class_[known->second.class_key];
  by_address_.erase(known);
  ++edition_;
}

}  // namespace gpumemtrace::python
