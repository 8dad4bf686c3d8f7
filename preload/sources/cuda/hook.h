// How a CUDA call is intercepted, by whichever route it came, and counted once.
//
// One request may pass several hooks: the runtime's, the driver's, those on either side of another
// interposer, and CUPTI's callback. The innermost is nearest to what the device did, so it alone counts.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <span>

#include "preload/platform/next_function.h"
#include "preload/sources/cuda/open_calls.h"

namespace gpumemtrace::cuda {

// A call is left to any call of the same family that succeeded inside it.
enum class CallFamily : uint8_t {
  acquire,
  release,
  map,
  context,
  retain,        // of a primary context, which any other call may do first
  pool_destroy,  // the pool's handle must not be used once the call has begun
  reserve,       // may change what a pool or the graphs have reserved
  graph_launch,  // likewise, but only once a graph has had an allocation node
  wait,          // lets pools give memory back
  lookup,
  other,  // of interest only when it runs out of memory
};

struct FinishedCall {
  uint64_t ticket;  // see take_ticket()
  bool per_thread_stream;
  bool out_of_memory;  // only for CallFamily::acquire; the outputs must then not be read
};

// The symbol version of each export of a runtime's function. The driver's have only the first.
inline constexpr std::array<const char*, 4> kExportVersions = {nullptr, "libcudart.so.13", "libcudart.so.12",
                                                               "libcudart.so.11.0"};

struct Hook {
  // A slot pairs a real function with an entry that calls it. Lookups hand them out.
  static constexpr size_t kSlots = 5;
  using ArgumentAddresses = const void* const*;  // the address of each

  struct Description {
    const char* name;
    const char* base_name;  // for cuGetProcAddress; null for the runtime's functions
    int version;            // the first with this ABI
    bool per_thread_stream;
    CallFamily family;
    void (*handle)(const FinishedCall&, ArgumentAddresses);
    std::span<const uint8_t> offsets;  // of the arguments, laid out as a struct
    void* (*entry)(size_t slot);
  };

  const Description is;
  std::atomic<void*> real[kSlots] = {};
  CallerBindings exports[kExportVersions.size()] = {};

  // Null when no library has the function.
  void* behind_export(size_t index, uintptr_t caller) noexcept {
    return exports[index].for_caller(caller, is.name, kExportVersions[index]);
  }
};

std::span<Hook* const> all_hooks();
Hook* hook_named(const char* name) noexcept;

// An entry that calls `real`, or `real` itself when it is ours already. Inside shielded().
void* wrap(Hook& hook, void* real);

// What a hook keeps while the real function runs. It has no destructor: see shielded().
struct OpenCall {
  uint64_t ticket;
  uint16_t counted, failures;
  const Hook* outer;
  std::optional<CallPhase> phase;  // if the call may change what the device holds
};
OpenCall enter(const Hook& hook, Hook::ArgumentAddresses arguments) noexcept;
void leave(const Hook& hook, const OpenCall& open, int result, Hook::ArgumentAddresses arguments) noexcept;
// Whether the innermost call that this thread has entered is one of `hook`.
bool is_inside(const Hook& hook) noexcept;

}  // namespace gpumemtrace::cuda
