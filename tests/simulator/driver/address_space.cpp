// Hands out addresses, and knows which allocation each belongs to.
#include <sys/mman.h>

#include <algorithm>
#include <map>
#include <set>

#include "driver/memory.h"

namespace cudasim {
namespace {

// Linux maps nothing here by default, so a host access to device memory faults, as it does on hardware.
constexpr CUdeviceptr kFirstAddress = 0x2000'0000'0000;
constexpr uint64_t kAddressBytes = 0x2000'0000'0000;
constexpr uint64_t kMinAlignment = 512;

// Best fit with coalescing, so that freed addresses come back at once.
class Holes {
 public:
  Holes() { add(kFirstAddress, kAddressBytes); }

  CUdeviceptr take(uint64_t bytes, uint64_t alignment) {
    auto hole = by_size_.lower_bound({bytes, 0});
    if (hole != by_size_.end() && round_up(hole->second, alignment) + bytes > hole->second + hole->first) {
      hole = by_size_.lower_bound({bytes + alignment, 0});
    }
    if (hole == by_size_.end()) return 0;
    const auto [hole_bytes, start] = *hole;
    const CUdeviceptr address = round_up(start, alignment);
    remove(start, hole_bytes);
    add(start, address - start);
    add(address + bytes, start + hole_bytes - address - bytes);
    return address;
  }

  void give_back(CUdeviceptr address, uint64_t bytes) {
    if (const auto next = by_address_.find(address + bytes); next != by_address_.end()) {
      bytes += next->second;
      remove(next->first, next->second);
    }
    if (const auto next = by_address_.lower_bound(address); next != by_address_.begin()) {
      const auto [start, hole_bytes] = *std::prev(next);
      if (start + hole_bytes == address) {
        remove(start, hole_bytes);
        address = start;
        bytes += hole_bytes;
      }
    }
    add(address, bytes);
  }

 private:
  void add(CUdeviceptr address, uint64_t bytes) {
    if (bytes == 0) return;
    by_address_.emplace(address, bytes);
    by_size_.emplace(bytes, address);
  }

  void remove(CUdeviceptr address, uint64_t bytes) {
    by_address_.erase(address);
    by_size_.erase({bytes, address});
  }

  std::map<CUdeviceptr, uint64_t> by_address_;
  std::set<std::pair<uint64_t, CUdeviceptr>> by_size_;
};

auto& holes = *new Holes;
auto& allocations = *new std::map<CUdeviceptr, Allocation>;

}  // namespace

bool is_device_address(CUdeviceptr address) { return address - kFirstAddress < kAddressBytes; }

CUresult AddressRange::take(Place place, uint64_t bytes, uint64_t alignment) {
  if (bytes > kMaxRequest || alignment > kMaxRequest) return CUDA_ERROR_OUT_OF_MEMORY;
  bytes_ = round_up(bytes, kMinAlignment);
  if (place >= 0) {
    address_ = holes.take(bytes_, std::max(alignment, bytes >= kGranularity ? kGranularity : kMinAlignment));
  } else {
    void* memory =
        mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory != MAP_FAILED) address_ = reinterpret_cast<CUdeviceptr>(memory);
  }
  return address_ ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

AddressRange::~AddressRange() {
  if (is_device_address(address_)) {
    holes.give_back(address_, bytes_);
  } else if (address_) {
    munmap(reinterpret_cast<void*>(address_), bytes_);
  }
}

void add_allocation(Allocation allocation) {
  const CUdeviceptr address = allocation.address;
  allocations.insert_or_assign(address, std::move(allocation));
}

void remove_allocation(CUdeviceptr address) { allocations.erase(address); }

Allocation* allocation_at(CUdeviceptr address) {
  const auto found = allocations.find(address);
  return found == allocations.end() ? nullptr : &found->second;
}

Allocation* allocation_overlapping(CUdeviceptr address, uint64_t bytes) {
  const auto after = allocations.lower_bound(address + bytes);
  if (after == allocations.begin()) return nullptr;
  Allocation& last = std::prev(after)->second;
  return last.address + last.bytes > address ? &last : nullptr;
}

void remove_allocations_of(const Context* context) {
  std::erase_if(allocations, [&](const auto& entry) { return entry.second.context == context; });
}

}  // namespace cudasim
