#include "preload/sources/torch/block_roles.h"

#include "preload/core/recording.h"
#include "preload/platform/shield.h"

namespace gpumemtrace::torch {
namespace {

constexpr size_t kMaxBlocksWithRoles = 1 << 17;

}  // namespace

void BlockRoles::allocated(const Allocation& block, bool by_module) {
  std::unique_lock lock(mutex_);
  if (blocks_.size() < kMaxBlocksWithRoles) [[likely]] {
    return blocks_.put({.address = block.address,
                        .requested = block.requested,
                        .heap_number = static_cast<uint16_t>(block.heap),
                        .by_module = by_module});
  }
  if (std::exchange(has_overflowed_, true)) return;
  lock.unlock();
  rarely([] {
    running_recorder()->notice(
        "torch_roles_limit",
        "over " + std::to_string(kMaxBlocksWithRoles) +
            " of PyTorch's blocks are alive, so the categories of the rest are inferred");
  });
}

void BlockRoles::let_go(uint64_t address) {
  const std::lock_guard lock(mutex_);
  LiveBlock* block = blocks_.find(address);
  if (!block) return;
  if (block->has_details) [[unlikely]]
    rarely([&] { details_.erase(address); });
  blocks_.erase(*block);
}

bool BlockRoles::is_block(uint64_t address) {
  const std::lock_guard lock(mutex_);
  return blocks_.find(address) != nullptr;
}

void BlockRoles::describe(uint64_t address, BlockRole role) {
  const std::lock_guard lock(mutex_);
  if (LiveBlock* block = blocks_.find(address)) tell(*block, role);
}

void BlockRoles::describe_input(uint64_t address) {
  const std::lock_guard lock(mutex_);
  LiveBlock* block = blocks_.find(address);
  if (block && !block->by_module) tell(*block, BlockRole::input);
}

bool BlockRoles::describe_variable(uint64_t address, BlockRole role, Context variable, uint64_t bytes) {
  const ContextRef named = variable.name.empty() ? nullptr : make_context(std::move(variable));
  const std::lock_guard lock(mutex_);
  LiveBlock* block = blocks_.find(address);
  if (!block || !named || bytes <= block->requested / 2) return block && tell(*block, role);
  if (!overrides(role, block->role())) return false;

  Details& details = details_of(*block);
  const bool is_renamed = !details.variable.context || details.variable.context->digest != named->digest;
  if (!is_renamed && role == block->role()) return false;
  details.variable = {named};
  details.variable_of_copies = {};
  tell(*block, role, details.variable);
  return true;
}

void BlockRoles::describe_derived(uint64_t address, BlockRole role, uint64_t source, bool is_certain) {
  const std::lock_guard lock(mutex_);
  LiveBlock* block = address == source ? nullptr : blocks_.find(address);
  if (!block || (block->role() == role && !block->has_details)) return;
  if (block->role() == BlockRole::communication) return;  // gradients only pass through a trainer's bucket
  if (block->role() == role && details_.at(address).source == 0) return;
  LiveBlock* from = blocks_.find(source);
  if (from && from->role() == BlockRole::parameter)
    return rarely([&] { follow_parameter(*block, role, *from); });
  if (is_certain) tell(*block, role);
  // Autocast also copies activations, of which none will turn out a parameter.
  if (!from || (role == BlockRole::weight_copy && !is_certain && from->by_module)) return;
  const uint64_t serial = details_of(*from).serial;
  Details& details = details_of(*block);
  details.source = source;
  details.source_serial = serial;
  details.role_with_source = role;
}

void BlockRoles::describe_waiting() {
  const std::lock_guard lock(mutex_);
  for (const auto& [address, details] : details_) {
    const auto source = details_.find(details.source);
    // A later block may have taken the source's address.
    if (source == details_.end() || source->second.serial != details.source_serial) continue;
    const LiveBlock* from = blocks_.find(details.source);
    LiveBlock* block = blocks_.find(address);
    if (block && from && from->role() == BlockRole::parameter)
      follow_parameter(*block, details.role_with_source, *from);
  }
}

[[gnu::noinline]] BlockRoles::Details& BlockRoles::details_of(LiveBlock& block) {
  Details& details = details_[block.address];
  if (!block.has_details) details = {.serial = ++serials_};
  block.has_details = true;
  return details;
}

// It adds no details, since describe_waiting() is going through them.
void BlockRoles::follow_parameter(LiveBlock& block, BlockRole role, const LiveBlock& parameter) {
  if (block.has_details) details_.at(block.address).source = 0;
  if (!overrides(role, block.role())) return;
  Details* named = parameter.has_details ? &details_.at(parameter.address) : nullptr;
  const Context* variable = named ? named->variable.context.get() : nullptr;
  if (variable && role == BlockRole::weight_copy) {
    if (!named->variable_of_copies.context)  // their dtype is their own
      named->variable_of_copies = {make_context({.name = variable->name, .module = variable->module})};
    tell(block, role, named->variable_of_copies);
  } else if (variable && block.requested == parameter.requested) {  // or else a bucket of many gradients
    tell(block, role, named->variable);
  } else {
    tell(block, role);
  }
}

bool BlockRoles::tell(LiveBlock& block, BlockRole role) {
  if (role == block.role() || !overrides(role, block.role())) return false;
  block.role_number = static_cast<uint8_t>(role);
  running_recorder()->record_role(block.heap(), block.address, role);
  return true;
}

void BlockRoles::tell(LiveBlock& block, BlockRole role, Variable& variable) {
  Recorder& recorder = *running_recorder();
  block.role_number = static_cast<uint8_t>(role);
  do {
    if (!recorder.holds(variable.number))
      variable.number = recorder.number_context(context_record(*variable.context));
  } while (!recorder.record_variable(block.heap(), block.address, role, variable.number));
}

}  // namespace gpumemtrace::torch
