#include "preload/stacks/origin.h"

#include "format/owner.h"

namespace gpumemtrace {

Origin::Origin(ThreadStacks& stacks, bool native, bool python) {
  const auto mix = [this](Digest part) { key_ = {key_.low ^ part.low, key_.high ^ part.high}; };
  if (native) {
    mix(stacks.native.capture());
    native_ = &stacks.native;
  }
  if (python) {
    mix(stacks.python.capture());
    python_ = &stacks.python;
  }
}

void Origin::add_owner(NativeStack& stack) {
  const Digest digest = stack.capture();
  key_ = {key_.low ^ digest.low, key_.high ^ digest.high};
  native_ = &stack;
  only_owner_ = true;
}

SiteRef Origin::resolve() const {
  StackRef native = native_ ? resolve_native(native_->return_addresses()) : nullptr;
  if (native && only_owner_) {
    const Frame* owner = find_owner(*native).frame;
    native = owner ? make_stack({*owner}) : nullptr;
  }
  return make_site({.native = std::move(native),
                    .python = python_ ? python_->resolve() : nullptr,
                    .label = std::string(label_)});
}

}  // namespace gpumemtrace
