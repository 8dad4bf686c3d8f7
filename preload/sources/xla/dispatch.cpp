#include "preload/sources/xla/dispatch.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "preload/core/recording.h"
#include "preload/platform/function_table.h"
#include "preload/platform/shield.h"
#include "preload/stacks/capture.h"

namespace gpumemtrace::xla {
namespace {

// Each takes a pointer to its arguments and returns an error or null. The first runs a compiled program.
constexpr std::array<std::string_view, 10> kAllocatingCalls = {
    "PJRT_LoadedExecutable_Execute",
    "PJRT_Client_BufferFromHostBuffer",
    "PJRT_Client_CreateUninitializedBuffer",
    "PJRT_Client_CreateBuffersForAsyncHostToDevice",
    "PJRT_Buffer_CopyToDevice",
    "PJRT_Buffer_CopyToMemory",
    "PJRT_Client_Create",
    "PJRT_Client_Compile",
    "PJRT_Client_Load",
    "PJRT_Executable_DeserializeAndLoad"};
using ApiFunction = void*(void*);
constinit std::array<std::atomic<ApiFunction*>, kAllocatingCalls.size()> api_functions{};

template <size_t index>
void* dispatch(void* arguments) {
  shielded([] { part<OpenDispatches>().begin(/*runs_program=*/index == 0); });
  void* error = api_functions[index].load()(arguments);
  shielded([] { part<OpenDispatches>().end(); });
  return error;
}

constexpr auto kDispatchers = []<size_t... index>(std::index_sequence<index...>) {
  return std::array{dispatch<index>...};
}(std::make_index_sequence<kAllocatingCalls.size()>());

// Without the namespaces, since some are in one of the GPU's plugin.
std::string mangled_ending(const std::string& call) {
  const std::string arguments = call + "_Args";
  return std::to_string(call.size()) + call + "EP" + std::to_string(arguments.size()) + arguments;
}

struct DispatchSites {
  static constexpr size_t kMaxKept = 1024;
  HashMap<Digest, SiteRef> by_stack;
  SiteRef served;
};

// The frames are read now, since they may change once the call has returned.
SiteRef site_of_caller() {
  if (!settings().python_stacks) return nullptr;
  PythonStack& stack = thread_stacks().python;
  stack.capture();
  Origin origin;
  origin.add_python(stack);
  if (origin.key() == Digest()) return nullptr;
  auto& known = per_thread<DispatchSites>().by_stack;
  if (known.size() >= DispatchSites::kMaxKept) known.clear();
  SiteRef& site = known[origin.key()];
  if (!site) site = origin.resolve();
  return site;
}

}  // namespace

void OpenDispatches::begin(bool runs_program) {
  SiteRef site = site_of_caller();
  const std::lock_guard lock(mutex_);
  open_.push_back({++latest_serial_, thread_id(), runs_program, std::move(site)});
  open_count = open_.size();
}

void OpenDispatches::end() {
  const std::lock_guard lock(mutex_);
  const auto own = std::ranges::find(open_ | std::views::reverse, thread_id(), &Dispatch::thread);
  if (own != open_.rend()) open_.erase(std::prev(own.base()));
  open_count = open_.size();
}

Dispatch OpenDispatches::served_by_this_thread() {
  const std::lock_guard lock(mutex_);
  const auto own = std::ranges::find(open_ | std::views::reverse, thread_id(), &Dispatch::thread);
  if (own != open_.rend()) return *own;
  if (open_.size() == 1) return open_.front();
  const auto differ = [](const Dispatch& a, const Dispatch& b) {
    return !a.site || !b.site || a.site->digest != b.site->digest;
  };
  if (open_.empty() || std::ranges::adjacent_find(open_, differ) != open_.end()) return {};
  return {.site = open_.front().site};
}

const Site* served_call() {
  OpenDispatches& dispatches = part<OpenDispatches>();
  if (dispatches.open_count == 0) return nullptr;
  return rarely([&]() -> const Site* {
    NativeStack& stack = thread_stacks().native;
    if (!settings().native_stacks) stack.capture();
    const auto is_in_plugin = [&](uintptr_t address) { return dispatches.plugin.contains(address); };
    if (std::ranges::none_of(stack.return_addresses(), is_in_plugin)) return nullptr;
    return (per_thread<DispatchSites>().served = dispatches.served_by_this_thread().site).get();
  });
}

void watch_dispatches(std::span<uintptr_t> api, const SymbolsByName& symbols) {
  for (size_t index = 0; index < kAllocatingCalls.size(); ++index) {
    const std::string ending = mangled_ending(std::string(kAllocatingCalls[index]));
    uintptr_t* entry = nullptr;
    for (const auto& [symbol, range] : symbols) {
      if (!entry && symbol.ends_with(ending)) entry = only_entry_of(api, range.begin);
    }
    if (!entry) continue;
    api_functions[index] = reinterpret_cast<ApiFunction*>(*entry);
    replace_entry(*entry, reinterpret_cast<uintptr_t>(kDispatchers[index]));
  }
}

}  // namespace gpumemtrace::xla
