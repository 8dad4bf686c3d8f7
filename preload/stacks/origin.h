// Where the calling thread is. Capturing it is cheap; turning it into a site is done once per distinct one.
#pragma once

#include "preload/stacks/native_stack.h"
#include "preload/stacks/python_stack.h"

namespace gpumemtrace {

struct ThreadStacks {
  PythonStack python;
  NativeStack native;
};

// Valid until the thread captures again or leaves the hook.
class Origin {
 public:
  void add_native(NativeStack& stack) { mix((native_ = &stack)->capture()); }
  // Of its last capture.
  void add_python(PythonStack& stack) { mix((python_ = &stack)->digest()); }
  // For an origin without a native stack: adds the one frame that tells who called CUDA.
  void add_owner(NativeStack& stack);

  // At most once. The node's Python stack is used when the thread has none of its own.
  void set_node(const Site& node) { mix((node_ = &node)->digest); }

  // Equal keys give equal sites. An origin that holds nothing has a zero key.
  Digest key() const { return key_; }
  SiteRef resolve() const;

 private:
  void mix(Digest part) { key_ = {key_.low ^ part.low, key_.high ^ part.high}; }

  const Site* node_ = nullptr;
  NativeStack* native_ = nullptr;
  PythonStack* python_ = nullptr;
  Digest key_;
  bool only_owner_ = false;
};

}  // namespace gpumemtrace
