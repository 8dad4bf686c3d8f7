// The unified address space, and what the different kinds of memory need from each other.
#pragma once

#include <memory>

#include "driver/driver.h"

namespace cudasim {

// Something that is given back when its last holder lets go. Reference counts and deferred frees rest on
// this.
using Resource = std::shared_ptr<void>;

// Memory counted against a place for as long as this object lives.
class Charge {
 public:
  explicit Charge(Place place) : place_(place) {}
  ~Charge() { refund(place_, bytes_); }
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;

  Place place() const { return place_; }
  uint64_t bytes() const { return bytes_; }

  CUresult resize(uint64_t bytes) {
    if (bytes > bytes_) CUDASIM_TRY(charge(place_, bytes - bytes_));
    if (bytes < bytes_) refund(place_, bytes_ - bytes);
    bytes_ = bytes;
    return CUDA_SUCCESS;
  }

 private:
  Place place_;
  uint64_t bytes_ = 0;
};

// Addresses held for as long as this object lives.
class AddressRange {
 public:
  AddressRange() = default;
  ~AddressRange();
  AddressRange(const AddressRange&) = delete;
  AddressRange& operator=(const AddressRange&) = delete;

  // A device gets addresses with nothing behind them; the other places get memory that the CPU can use.
  CUresult take(Place place, uint64_t bytes, uint64_t alignment = 0);
  CUdeviceptr address() const { return address_; }

 private:
  CUdeviceptr address_ = 0;
  uint64_t bytes_ = 0;
};

bool is_device_address(CUdeviceptr address);  // Needs no lock.

// The kind decides which calls may free an allocation.
enum class Kind { kLinear, kStreamOrdered, kPinned, kRegistered, kMapping, kIpc };

// A range of addresses with memory behind it.
struct Allocation {
  CUdeviceptr address;
  uint64_t bytes;
  Kind kind;
  Place place;
  Context* context;  // Destroying it frees the allocation. Null for memory that outlives contexts.
  Resource resource;
};

// address_space.cpp
void add_allocation(Allocation allocation);
void remove_allocation(CUdeviceptr address);
Allocation* allocation_at(CUdeviceptr address);
Allocation* allocation_overlapping(CUdeviceptr address, uint64_t bytes = 1);
void remove_allocations_of(const Context* context);

// linear_memory.cpp
CUresult free_device_memory(CUdeviceptr address);

// Gives memory that something else pays for an address here.
CUresult add_import(CUdeviceptr* address, uint64_t bytes, Kind kind, Place place, Context* context);

// arrays.cpp
void remove_arrays_of(const Context* context);
CUresult add_imported_mipmap(CUmipmappedArray* handle, const CUDA_ARRAY3D_DESCRIPTOR& shape, unsigned levels);

// pools.cpp
void trim_pools_to_threshold();

// virtual_memory.cpp: the memory behind a handle, or null.
Resource physical_memory(CUmemGenericAllocationHandle handle);

// sharing.cpp: a shareable handle is a file that describes the object.
CUresult export_descriptor(const void* record, size_t bytes, CUmemAllocationHandleType type,
                           void* descriptor);
CUresult import_descriptor(void* record, size_t bytes, CUmemAllocationHandleType type, void* descriptor);

// Memory that a pool, or a device's graphs, took from a place and hand out in pieces.
// It grows in whole granules and never fragments.
struct Reserve {
  explicit Reserve(Place place) : reserved(place) {}

  CUresult make_room(uint64_t extra_bytes) {
    if (extra_bytes > kMaxRequest) return CUDA_ERROR_OUT_OF_MEMORY;
    const uint64_t needed = round_up(used + extra_bytes, kGranularity);
    if (needed > reserved.bytes()) CUDASIM_TRY(reserved.resize(needed));
    if (needed > reserved_high) reserved_high = needed;
    return CUDA_SUCCESS;
  }

  void use(uint64_t bytes) {
    used += bytes;
    if (used > used_high) used_high = used;
  }

  void trim_to(uint64_t bytes) {
    if (bytes < reserved.bytes()) reserved.resize(round_up(bytes > used ? bytes : used, kGranularity));
  }

  Charge reserved;
  uint64_t used = 0;
  uint64_t reserved_high = 0;
  uint64_t used_high = 0;
};

}  // namespace cudasim
