#include "converter/snapshots/call_finder.h"

#include <utility>

namespace gpumemtrace {

bool SnapshotCallFinder::begins_call(const StackTable::Meaning& stack) {
  constexpr uint32_t kLeastLayers = 8;
  if (stack.is_in_backward) opener_.reset();
  if (stack.is_in_backward || !stack.is_in_model) return false;
  const uint64_t calls = stack.python_calls;
  const bool is_return = std::exchange(latest_, calls) != calls;
  if (!opener_ || (opener_ == calls && has_layers_)) {
    has_seen_repetition_ |= opener_.has_value();
    opener_ = calls;
    returns_.clear();
    has_layers_ = false;
    return true;
  }
  // An opener that comes as often as the rest is itself a part of a layer.
  if (opener_ == calls) {
    returns_.clear();
  } else if (is_return && ++returns_[calls] == kLeastLayers) {
    has_layers_ = true;
  }
  return false;
}

}  // namespace gpumemtrace
