// The code that table.cpp makes for each row, from the function's own type.
#pragma once

#include <algorithm>
#include <cstring>
#include <utility>

#include "preload/hooks/cuda/hook.h"

namespace gpumemtrace::cuda {

// NOLINTBEGIN(bugprone-sizeof-expression): many arguments are pointers
template <typename Function>
struct Intercept;

template <typename Result, typename... Argument>
struct Intercept<Result (*)(Argument...)> {
  static constexpr std::array<size_t, sizeof...(Argument)> kSizes = {sizeof(Argument)...};
  static constexpr auto kOffsets = [] {
    std::array<uint8_t, sizeof...(Argument)> offsets{};
    [[maybe_unused]] size_t index = 0, end = 0;
    ((offsets[index] = (end + alignof(Argument) - 1) / alignof(Argument) * alignof(Argument),
      end = offsets[index++] + sizeof(Argument)),
     ...);
    return offsets;
  }();

  [[gnu::noinline]] static Result call(Argument... arguments, Hook& hook, size_t slot) {
    void* real = hook.real[slot].load(std::memory_order_acquire);
    if (!real) real = resolve_export(hook, slot);
    // A program may have found the export while probing for CUDA. Both APIs call this "not initialised".
    if (!real) return static_cast<Result>(3);
    const void* const addresses[] = {&arguments..., nullptr};
    const Visit visit = enter(hook, addresses);
    const Result result = reinterpret_cast<Result (*)(Argument...)>(real)(arguments...);
    leave(hook, visit, result, addresses);
    return result;
  }

  template <Hook& hook, size_t slot>
  static Result entry(Argument... arguments) {
    return call(arguments..., hook, slot);
  }

  template <Hook& hook>
  static void* entry_at(size_t slot) {
    static_assert(Hook::kSlots == 6);
    static constexpr Result (*kEntries[])(Argument...) = {entry<hook, 0>, entry<hook, 1>, entry<hook, 2>,
                                                          entry<hook, 3>, entry<hook, 4>, entry<hook, 5>};
    return reinterpret_cast<void*>(kEntries[slot]);
  }
};

// A handler declares as many of the leading arguments as it needs, in types of the same size. That lets one
// serve both the runtime and the driver.
template <auto handler>
struct Handle;

template <typename... Parameter, void (*handler)(const Call&, Parameter...)>
struct Handle<handler> {
  template <size_t count>
  static constexpr bool fits(const std::array<size_t, count>& sizes) {
    constexpr std::array<size_t, sizeof...(Parameter)> kDeclared = {sizeof(Parameter)...};
    return kDeclared.size() <= count && std::equal(kDeclared.begin(), kDeclared.end(), sizes.begin());
  }

  static void with(const Call& call, [[maybe_unused]] Hook::Arguments arguments) {
    [&]<size_t... index>(std::index_sequence<index...>) {
      handler(call, read<Parameter>(arguments[index])...);
    }(std::index_sequence_for<Parameter...>());
  }

  template <typename Value>
  static Value read(const void* argument) {
    Value value;
    std::memcpy(&value, argument, sizeof(Value));
    return value;
  }
};
// NOLINTEND(bugprone-sizeof-expression)

}  // namespace gpumemtrace::cuda
