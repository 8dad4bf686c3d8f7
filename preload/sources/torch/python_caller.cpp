#include "preload/sources/torch/python_caller.h"

#include "preload/platform/memo.h"
#include "preload/platform/shield.h"
#include "preload/sources/python/model_modules.h"
#include "preload/sources/python/objects.h"
#include "preload/sources/torch/autograd.h"
#include "preload/stacks/capture.h"

namespace gpumemtrace::torch {
namespace {

struct CallerMemos {
  struct KnownModule {
    ModuleId number = ModuleId::none;
    uint64_t edition = 0;  // of the directory
  };

  Memo<std::optional<KnownFrames>, 1 << 12> frames;
  Memo<KnownModule, 1 << 14> modules;  // by address and class
};

KnownFrames read_frames(const PythonStack& stack) {
  const StackRef frames = stack.resolve();
  return {.activity = frames ? dumps::Activity::of(*frames) : dumps::Activity(),
          .module_call = stack.position_of(python::kModuleCall)};
}

ModuleId number_of_called(const char* module, CallerMemos& memos) {
  if (!module) return rarely([] { return python::innermost_module(); });
  const uint64_t edition = part<python::ModuleDirectory>().edition();
  auto& known = memos.modules[{reinterpret_cast<uintptr_t>(module), python::type_of(module)}];
  if (known.edition == edition) [[likely]]
    return known.number;
  return rarely([&] {
    const ModuleId number = python::innermost_module();
    // Generated code stands for whichever module runs it.
    if (!python::is_generated(module)) known = {number, edition};
    return number;
  });
}

}  // namespace

[[gnu::hot, gnu::flatten]] PythonCaller find_python_caller() {
  const Settings& wanted = settings();
  PythonCaller caller{nullptr, ModuleId::none};
  if (wanted.python_stacks) [[likely]] {
    PythonStack& stack = thread_stacks().python;
    auto& memos = per_thread<CallerMemos>();
    const FrameReadGuard reading;
    std::optional<KnownFrames>& known = memos.frames[stack.capture(reading)];
    if (!known) [[unlikely]]
      rarely([&] { known = read_frames(stack); });
    caller.frames = &*known;
    if (wanted.context && known->module_call)
      caller.module = number_of_called(stack.first_argument_at(*known->module_call), memos);
  } else if (wanted.context) {
    caller.module = rarely([] { return python::innermost_module(); });
  }
  if (caller.module == ModuleId::none && wanted.context) caller.module = module_of_running_node();
  return caller;
}

}  // namespace gpumemtrace::torch
