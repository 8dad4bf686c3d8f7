// How a CUDA call is intercepted, by whichever route it came, and counted once.
//
// One request may pass several hooks: the runtime's, the driver's, those on either side of another
// interposer, and CUPTI's callback. The innermost is nearest to what the device did, so it alone counts.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <span>

namespace gpumemtrace::cuda {

// A call is left to any call of the same family that succeeded inside it.
enum class Family : uint8_t {
  acquire,
  release,
  map,
  context,
  reserve,       // may change what a pool or the graphs have reserved
  pool_destroy,  // the pool's handle must not be used once the call has begun
  wait,          // lets pools give memory back
  lookup,
  other,  // of interest only when it runs out of memory
};

struct Call {
  uint64_t ticket;  // see take_ticket()
  bool per_thread_stream;
  bool out_of_memory;  // only for Family::acquire; the outputs must then not be read
};

struct Hook {
  // A slot pairs a real function with an entry that calls it. The first slots are those of the exports, one
  // for the driver and one for each version of the runtime. The rest are handed out by lookups.
  static constexpr size_t kSlots = 6;
  using Arguments = const void* const*;  // the address of each

  struct Definition {
    const char* name;
    const char* base_name;  // for cuGetProcAddress; null for the runtime's functions
    int version;            // the first with this ABI
    bool per_thread_stream;
    Family family;
    void (*handle)(const Call&, Arguments);
    std::span<const uint8_t> offsets;  // of the arguments, laid out as a struct
    void* (*entry)(size_t slot);
  };

  const Definition is;
  std::atomic<void*> real[kSlots] = {};
};

std::span<Hook* const> all_hooks();
Hook* hook_named(const char* name) noexcept;

// Null when no library has the function.
void* resolve_export(Hook& hook, size_t slot) noexcept;
// An entry that calls `real`, or `real` itself when it is ours already. Inside shielded().
void* wrap(Hook& hook, void* real);

// What a hook keeps while the real function runs. It has no destructor: see shielded().
struct Visit {
  uint64_t ticket;
  uint32_t counted, failures;
  const Hook* outer;
};
Visit enter(const Hook& hook, Hook::Arguments arguments) noexcept;
void leave(const Hook& hook, const Visit& visit, int result, Hook::Arguments arguments) noexcept;
// Whether the innermost call that this thread has entered is one of `hook`.
bool is_inside(const Hook& hook) noexcept;

}  // namespace gpumemtrace::cuda
