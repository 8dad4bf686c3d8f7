#include "preload/stacks/origin.h"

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

SiteRef Origin::resolve() const {
  return make_site({.native = native_ ? resolve_native(native_->return_addresses()) : nullptr,
                    .python = python_ ? python_->resolve() : nullptr,
                    .label = std::string(label_)});
}

}  // namespace gpumemtrace
