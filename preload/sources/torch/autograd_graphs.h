// Which Python stack and module made each recent autograd node, and which called each recent backward().
#pragma once

#include <array>
#include <vector>

#include "format/events/event.h"
#include "preload/platform/brief_mutex.h"
#include "preload/platform/memo.h"
#include "preload/stacks/python_stack.h"

namespace gpumemtrace::torch {

// A part.
class AutogradGraphs {
 public:
  // Stands for a Python stack, so that remembering a node counts no reference. Zero stands for none.
  struct StackNumber {
    uint32_t number = 0;
    uint16_t calls_in_checkpoint = 0;  // of modules
  };
  struct NodeOrigin {
    const Site* site = nullptr;
    ModuleId module = ModuleId::none;
    ModuleId checkpointing = ModuleId::none;  // the one that called checkpoint(), or else the same
  };
  using NodeSites = Memo<Site, 1 << 12>;  // one thread's

  // Inside shielded_routine(). `stack` is where the caller keeps the number of its thread's last capture, and
  // is null without Python stacks.
  void node_made(uint64_t thread, uint64_t sequence_number, ModuleId module, StackNumber* stack);
  // Likewise. The site lives in `known`.
  NodeOrigin describe(const void* task, const char* node, NodeSites& known);
  void backward_called(const void* task, size_t node_header, const Site* enclosing_node);

 private:
  struct MadeNode {
    uint32_t tag = 0;  // tells it from the others that share its slot
    uint32_t stack = 0;
    ModuleId module = ModuleId::none, checkpointing = ModuleId::none;
  };
  struct BackwardCall {
    const void* task = nullptr;
    Digest digest;  // of the stack
    StackRef stack;
  };

  // All of these need the lock.
  const BackwardCall& call_of(const void* task) const;
  MadeNode maker_of(const char* node) const;
  StackNumber number_of(const PythonStack& stack);
  void forget_unused_stacks();

  BriefMutex mutex_;
  uint32_t first_usable_number_ = 1;  // a lower one may have been forgotten
  size_t node_header_ = 0;
  std::vector<MadeNode> nodes_;         // empty until it is used, which most processes never do
  std::array<BackwardCall, 32> calls_;  // newest first
  const BackwardCall unknown_call_{};
  uint32_t next_number_ = 1;
  HashMap<Digest, StackNumber> numbers_;  // by capture
  HashMap<uint64_t, StackRef> stacks_;    // by number
};

}  // namespace gpumemtrace::torch
