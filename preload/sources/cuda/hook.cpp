#include "preload/sources/cuda/hook.h"

#include <unwind.h>

#include <cstring>
#include <utility>

#include "preload/platform/next_function.h"
#include "preload/platform/shield.h"
#include "preload/sources/cuda/handlers.h"
#include "preload/sources/cuda/open_calls.h"

namespace gpumemtrace::cuda {
namespace {

static_assert(int{CUDA_ERROR_OUT_OF_MEMORY} == int{cudaErrorMemoryAllocation});

// The numbers only ever rise, and wrap around, so a call that is left by an exception spoils nothing.
constinit thread_local struct {
  uint16_t counted[static_cast<size_t>(CallFamily::other) + 1];
  uint16_t failures;
  const Hook* innermost;
} calls{};

uint16_t& counted(const Hook& hook) { return calls.counted[static_cast<size_t>(hook.is.family)]; }

bool changes_memory(const Hook& hook) {
  return hook.is.family == CallFamily::graph_launch ? graphs_allocate() : hook.is.family < CallFamily::wait;
}

// A runtime's first lookup has hundreds of others inside it. Its handler can tell whether there is work left.
bool counts(const Hook& hook, const OpenCall& open) {
  if (hook.is.family >= CallFamily::lookup) return hook.is.family == CallFamily::lookup;
  return counted(hook)++ == open.counted;
}

void set_closing(Hook::ArgumentAddresses arguments, bool closing) {
  shielded([&] { pool_closing(*static_cast<const CUmemoryPool*>(arguments[0]), closing); });
}

}  // namespace

Hook* hook_named(const char* name) noexcept {
  if (name[0] != 'c' || name[1] != 'u') return nullptr;
  for (Hook* hook : all_hooks()) {
    if (std::strcmp(hook->is.name, name) == 0) return hook;
  }
  return nullptr;
}

void* wrap(Hook& hook, void* real) {
  if (hook.is.family == CallFamily::retain) prepare_context_stacks();
  if (is_own_code(real)) return real;
  for (size_t slot = 0; slot < Hook::kSlots; ++slot) {
    void* held = nullptr;
    if (hook.real[slot].compare_exchange_strong(held, real) || held == real) return hook.is.entry(slot);
  }
  notice(hook.is.name,
         std::string("too many libraries define ") + hook.is.name + ", so some calls are not seen");
  return real;
}

OpenCall enter(const Hook& hook, Hook::ArgumentAddresses arguments) noexcept {
  const auto phase = changes_memory(hook) ? std::optional(call_begins()) : std::nullopt;
  if (hook.is.family == CallFamily::pool_destroy) set_closing(arguments, true);
  return {take_ticket(), counted(hook), calls.failures, std::exchange(calls.innermost, &hook), phase};
}

void leave(const Hook& hook, const OpenCall& open, int result, Hook::ArgumentAddresses arguments) noexcept {
  calls.innermost = open.outer;
  if (hook.is.family == CallFamily::pool_destroy && result != CUDA_SUCCESS) set_closing(arguments, false);
  if (result == CUDA_SUCCESS && counts(hook, open)) {
    shielded([&] { hook.is.handle({open.ticket, hook.is.per_thread_stream, false}, arguments); });
  } else if (result == CUDA_ERROR_OUT_OF_MEMORY && calls.failures++ == open.failures) {
    shielded([&] {
      if (hook.is.family == CallFamily::acquire) {
        hook.is.handle({open.ticket, hook.is.per_thread_stream, true}, arguments);
      } else {
        record_failure({.device = current_device()});
      }
    });
  }
  if (open.phase) call_ends(*open.phase);
}

// The personality routine of Intercept::call(). Whichever unwinder passes that frame calls it, for an
// exception or a cancellation, and it needs nothing from that unwinder.
[[gnu::used]] _Unwind_Reason_Code abandon_call(int, _Unwind_Action) asm("gpumemtrace.abandon_cuda_call");
_Unwind_Reason_Code abandon_call(int /*version*/, _Unwind_Action actions) {
  if (actions & _UA_CLEANUP_PHASE) {
    calls.innermost = nullptr;
    end_own_calls();
  }
  return _URC_CONTINUE_UNWIND;
}

bool is_inside(const Hook& hook) noexcept { return calls.innermost == &hook; }

}  // namespace gpumemtrace::cuda
