#include "preload/sources/cuda/resources.h"

#include "preload/core/recording.h"
#include "preload/dumps/triggers.h"
#include "preload/platform/process.h"
#include "preload/sources/cuda/cupti.h"
#include "preload/sources/cuda/driver.h"
#include "preload/sources/cuda/handlers.h"
#include "preload/sources/cuda/source.h"
#include "preload/stacks/capture.h"

namespace gpumemtrace::cuda {
namespace {

std::atomic<uint64_t> latest_serial{0};

void give_notices(Recorder& recorder) {
  auto& waiting_notices = part<CudaSource>().waiting_notices;
  if (!waiting_notices.load(std::memory_order_relaxed)) return;
  for (WaitingNotice* next = waiting_notices.exchange(nullptr); next;) {
    const std::unique_ptr<WaitingNotice> notice(std::exchange(next, next->next));
    recorder.notice(notice->topic, notice->sentence);
  }
}

}  // namespace

uint64_t take_ticket() noexcept { return latest_serial; }
uint64_t new_serial() { return ++latest_serial; }

ResourceUpdate::ResourceUpdate(const Origin& origin, ContextRef context)
    : table_(part<CudaSource>().resources),
      lock_(table_.mutex),
      origin_(origin),
      context_(std::move(context)) {}

ResourceUpdate::~ResourceUpdate() {
  if (growth_ != 0) ++table_.total_changes;
}

void ResourceUpdate::charge(const DriverBlock& block, int64_t bytes) {
  if (block.device != kHost && !block.uncharged) growth_ += bytes;
}

Resource* ResourceUpdate::find(const ResourceKey& key) {
  if (key.space == KeySpace::none) return nullptr;
  const auto found = resources().find(key);
  return found == resources().end() ? nullptr : &found->second;
}

Resource& ResourceUpdate::add(const ResourceKey& key, Resource resource) {
  if (Resource* object = find(resource.holds)) ++object->references;
  if (const auto earlier = resources().find(key); earlier != resources().end()) remove(earlier);
  resource.serial = key.space == KeySpace::object ? key.name : new_serial();
  resource.block.address = has_address(resource.block.memory) ? key.name : resource.serial;
  // What is idle shrinks first, so that the total never overshoots.
  if (resource.reserve) {
    resource.reserve->used += resource.block.size;
    settle(*resource.reserve);
  }
  record_allocation(resource.block);
  charge(resource.block, static_cast<int64_t>(resource.block.size));
  return resources().emplace(key, std::move(resource)).first->second;
}

void ResourceUpdate::release(const ResourceKey& key, uint64_t ticket) {
  if (key.space == KeySpace::none) return;
  const auto found = resources().find(key);
  if (found != resources().end() && found->second.serial <= ticket && --found->second.references == 0)
    remove(found);
}

void ResourceUpdate::remove(const ResourceKey& first, const ResourceKey& last, uint64_t ticket,
                            uint64_t context) {
  for (auto next = resources().lower_bound(first); next != resources().end() && next->first < last;) {
    const ResourceKey key = next->first;
    if (next->second.serial <= ticket && (context == 0 || next->second.context == context)) remove(next);
    next = resources().upper_bound(key);  // a removal may take others with it
  }
}

void ResourceUpdate::remove_bindings_of(uint64_t serial) {
  remove({KeySpace::binding, serial, kHost}, {KeySpace::binding, serial + 1, kHost}, UINT64_MAX);
}

void ResourceUpdate::remove(ResourceMap::iterator resource) {
  const bool may_have_bindings = resource->first.space != KeySpace::address;
  const Resource gone = std::move(resources().extract(resource).mapped());
  record_free(gone.block);
  charge(gone.block, -static_cast<int64_t>(gone.block.size));
  if (gone.reserve) {
    gone.reserve->used -= gone.block.size;
    settle(*gone.reserve);
  }
  release(gone.holds);
  if (may_have_bindings) remove_bindings_of(gone.serial);
}

void ResourceUpdate::settle(BulkReserve& reserve) {
  if (reserve.ends_when_unused && reserve.used == 0) reserve.reserved = 0;
  const uint64_t idle = reserve.reserved - std::min(reserve.reserved, reserve.used);
  if (idle == reserve.idle.size) return;
  charge(reserve.idle, static_cast<int64_t>(idle - reserve.idle.size));
  // No call owns what is idle in a pool.
  const Origin origin = std::exchange(origin_, reserve.idle.memory == Memory::pool_idle ? Origin() : origin_);
  if (idle == 0) record_free(reserve.idle);
  reserve.idle.size = idle;
  record_allocation(reserve.idle);
  origin_ = origin;
}

void ResourceUpdate::record_allocation(const DriverBlock& block) {
  if (block.size == 0) return;
  Recorder& recorder = *running_recorder();
  const Allocation made{.address = block.address,
                        .size = block.size,
                        .requested = block.size,
                        .stream = block.stream,
                        .heap = recorder.heap(kCudaHeaps, block.device),
                        .memory = block.memory,
                        .backs_nested_heap = block.backs != nullptr,
                        .uncharged = block.uncharged};
  recorder.record({BlockAllocated{made}}, origin_, {.context = context_ ? &context_ : nullptr});
  if (block.backs && has_address(block.memory)) block.backs->backing_allocated(recorder, block, origin_);
}

void ResourceUpdate::record_free(const DriverBlock& block) {
  if (block.size == 0) return;
  Recorder& recorder = *running_recorder();
  recorder.record({BlockFreed{block.address, recorder.heap(kCudaHeaps, block.device)}}, origin_);
  if (block.backs && has_address(block.memory)) block.backs->backing_freed(recorder, block, origin_);
}

std::optional<Origin> begin_allocation(DriverBlock& block) {
  Recorder* recorder = start_recorder();
  if (!recorder) return std::nullopt;
  start_cupti();
  give_notices(*recorder);
  record_contexts(*recorder);
  // Pools are too busy for a look at the environment.
  if (block.memory != Memory::pooled) check_rank();
  for (NestedAllocator* allocator : part<CudaSource>().nested_allocators) {
    if (!block.backs && allocator->is_taking(block)) block.backs = allocator;
  }
  Origin origin = allocation_origin();
  part<dumps::DumpTriggers>().before_allocation();
  if (!settings().native_stacks && !block.backs) origin.add_owner(thread_stacks().native);
  return origin;
}

void record_failure(DriverBlock request) {
  const auto free = request.device == current_device() ? free_bytes() : std::nullopt;
  const auto origin = begin_allocation(request);
  if (!origin || (request.backs && request.backs->takes_failure())) return;
  Recorder& recorder = *running_recorder();
  const RequestFailed failed{.size = request.size,
                             .device_free = free,
                             .stream = request.stream,
                             .heap = recorder.heap(kCudaHeaps, request.device),
                             .memory = request.memory};
  part<dumps::DumpTriggers>().out_of_memory(recorder.record({failed}, *origin));
}

void notice(const std::string& topic, const std::string& sentence) {
  auto& waiting_notices = part<CudaSource>().waiting_notices;
  auto* added = new WaitingNotice{topic, sentence, waiting_notices};
  while (!waiting_notices.compare_exchange_weak(added->next, added)) {
  }
  if (Recorder* recorder = running_recorder()) give_notices(*recorder);
}

}  // namespace gpumemtrace::cuda
