#include "preload/sources/torch/autograd_graphs.h"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "preload/platform/shield.h"
#include "preload/sources/python/model_modules.h"
#include "preload/stacks/capture.h"

namespace gpumemtrace::torch {
namespace {

constexpr size_t kRememberedNodes = 1 << 16;
constexpr size_t kMaxStacks = 1 << 12;
constexpr size_t kNodesAhead = 8;  // forward counts up, and backward down

// What PyTorch identifies a node by. It follows the node's base class.
struct NodeIdentity {
  uint64_t sequence_number;
  uint64_t unrelated[2];
  uint64_t thread_number;
};

// "torch::autograd::generated::AddmmBackward0" becomes "AddmmBackward0". A C++ function is named as one in
// Python is: "torch::autograd::CppNode<ops::Swish>" becomes "SwishBackward".
std::string class_name(const std::type_info& type) {
  const std::unique_ptr<char, decltype(&free)> readable(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), free);
  std::string name = readable ? readable.get() : type.name();
  if (constexpr std::string_view kCustom = "torch::autograd::CppNode<"; name.starts_with(kCustom))
    name =
        name.substr(kCustom.size(), name.find_first_of("<>", kCustom.size()) - kCustom.size()) + "Backward";
  const size_t scope = name.substr(0, name.find('<')).rfind("::");
  return scope == std::string::npos ? name : name.substr(scope + 2);
}

uint16_t count_calls_in_checkpoint(const Stack& stack) {
  uint16_t calls = 0;
  for (const Frame& frame : stack.frames) {
    if (frame.code->name == "checkpoint") return calls;
    calls += frame.code->name == python::kModuleCall;
  }
  return 0;
}

// Its low bits are the node's slot, and the next ones its tag.
uint64_t place_of(uint64_t thread, uint64_t sequence_number) { return KeyHash()(thread) + sequence_number; }
uint32_t tag_of(uint64_t place) { return place / kRememberedNodes; }

}  // namespace

[[gnu::hot]] void AutogradGraphs::node_made(uint64_t thread, uint64_t sequence_number, ModuleId module,
                                            StackNumber* stack) {
  const std::lock_guard lock(mutex_);
  if (nodes_.empty() || (stack && stack->number < first_usable_number_)) [[unlikely]] {
    rarely([&] {
      nodes_.resize(kRememberedNodes);
      if (stack) *stack = number_of(thread_stacks().python);
    });
  }
  const auto [number, calls] = stack ? *stack : StackNumber();
  const ModuleId checkpointing =
      calls == 0 ? module : rarely([&] { return python::innermost_module(stack->calls_in_checkpoint); });
  const uint64_t place = place_of(thread, sequence_number);
  nodes_[place % kRememberedNodes] = {tag_of(place), number, module, checkpointing};
  __builtin_prefetch(&nodes_[(place + kNodesAhead) % kRememberedNodes], 1);
}

void AutogradGraphs::backward_called(const void* task, size_t node_header, const Site* enclosing_node) {
  PythonStack& own = thread_stacks().python;
  const bool needs_own = !enclosing_node && settings().python_stacks;
  if (needs_own) own.capture();
  const std::lock_guard lock(mutex_);
  node_header_ = node_header;
  StackRef stack = enclosing_node ? enclosing_node->python : nullptr;
  if (needs_own) stack = stacks_.at(number_of(own).number);
  std::rotate(calls_.rbegin(), calls_.rbegin() + 1, calls_.rend());
  calls_.front() = {task, stack ? stack->digest : Digest(), stack};
}

[[gnu::hot, gnu::noinline, gnu::flatten]] AutogradGraphs::NodeOrigin AutogradGraphs::describe(
    const void* task, const char* node, NodeSites& known) {
  const std::type_info* type = (*reinterpret_cast<const std::type_info* const* const*>(node))[-1];
  const std::lock_guard lock(mutex_);
  const MadeNode made = maker_of(node);
  const BackwardCall& call = call_of(task);
  Site& site = known[{call.digest.low ^ reinterpret_cast<uintptr_t>(type), call.digest.high ^ made.stack}];
  if (site.digest == Digest()) [[unlikely]] {
    rarely([&] {
      site = {.python = call.stack,
              .forward = made.stack != 0 ? stacks_.at(made.stack) : nullptr,
              .node = class_name(*type)};
      site.digest = site_digest(site);
    });
  }
  return {&site, made.module, made.checkpointing};
}

const AutogradGraphs::BackwardCall& AutogradGraphs::call_of(const void* task) const {
  for (const BackwardCall& call : calls_) {
    if (call.task == task) return call;
  }
  return unknown_call_;
}

AutogradGraphs::MadeNode AutogradGraphs::maker_of(const char* node) const {
  if (node_header_ == 0 || nodes_.empty()) return {};
  NodeIdentity identity{};
  std::memcpy(&identity, node + node_header_, sizeof identity);
  const uint64_t place = place_of(identity.thread_number, identity.sequence_number);
  __builtin_prefetch(&nodes_[(place - kNodesAhead) % kRememberedNodes]);
  const MadeNode& made = nodes_[place % kRememberedNodes];
  return made.tag == tag_of(place) ? made : MadeNode();
}

AutogradGraphs::StackNumber AutogradGraphs::number_of(const PythonStack& stack) {
  if (const auto known = numbers_.find(stack.digest()); known != numbers_.end()) return known->second;
  if (numbers_.size() == kMaxStacks) forget_unused_stacks();
  const StackRef frames = stack.resolve();
  const StackNumber added{next_number_++, frames ? count_calls_in_checkpoint(*frames) : uint16_t{0}};
  stacks_[added.number] = frames;
  python::outermost_module();  // a known model may have become part of one that allocates nothing itself
  return numbers_[stack.digest()] = added;
}

void AutogradGraphs::forget_unused_stacks() {
  HashMap<uint64_t, StackRef> used;
  for (const MadeNode& node : nodes_) {
    if (node.stack != 0 && !used.contains(node.stack)) used.emplace(node.stack, stacks_.at(node.stack));
  }
  stacks_ = std::move(used);
  numbers_.clear();
  first_usable_number_ = next_number_;
}

}  // namespace gpumemtrace::torch
