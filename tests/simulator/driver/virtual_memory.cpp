// Virtual memory management and multicast. Memory lives while any handle reference or mapping does.
#include <unistd.h>

#include <map>

#include "driver/handle_table.h"
#include "driver/memory.h"
#include "driver/tracing.h"

namespace cudasim {
namespace {

using Handle = CUmemGenericAllocationHandle;

struct Object {
  std::shared_ptr<Charge> memory;  // Shared with this process's imports of it; empty of bytes if foreign.
  uint64_t bytes;
  CUmemAllocationProp properties;
  int references = 1;
  int mappings = 0;
  bool multicast = false;
  std::map<std::pair<CUdevice, uint64_t>, Resource> bindings = {};  // Of a multicast object, by offset.
};

auto& objects = *new HandleTable<Handle, Object>('V');

void remove_if_unused(Handle handle) {
  const Object* object = objects.find(handle);
  if (object->references == 0 && object->mappings == 0) objects.remove(handle);
}

// A handle that is released but still mapped is no longer the caller's to use.
Object* find_referenced(Handle handle) {
  Object* object = objects.find(handle);
  return object && object->references > 0 ? object : nullptr;
}

struct Mapping {
  explicit Mapping(Handle mapped) : handle(mapped) { ++objects.find(handle)->mappings; }
  ~Mapping() {
    --objects.find(handle)->mappings;
    remove_if_unused(handle);
  }

  Handle handle;
};

struct Reservation {
  uint64_t bytes = 0;
  std::unique_ptr<AddressRange> range;
};

struct ExportRecord {
  uint64_t pid;
  uint64_t index;  // In the exporter's `exported`.
  uint64_t bytes;
  CUmemAllocationProp properties;
};

auto& reservations = *new std::map<CUdeviceptr, Reservation>;
auto& exported = *new std::vector<std::weak_ptr<Charge>>;

bool whole_granules(uint64_t bytes) { return bytes > 0 && bytes % kGranularity == 0; }

// Adjacent reservations may be mapped as one.
bool is_reserved(CUdeviceptr address, uint64_t bytes) {
  auto next = reservations.upper_bound(address);
  if (next == reservations.begin()) return false;
  CUdeviceptr end = (--next)->first;
  for (; next != reservations.end() && next->first == end && end < address + bytes; ++next) {
    end += next->second.bytes;
  }
  return end >= address + bytes;
}

bool is_whole_mappings(CUdeviceptr address, uint64_t bytes) {
  CUdeviceptr end = address;
  while (end - address < bytes) {
    const Allocation* allocation = allocation_at(end);
    if (!allocation || allocation->kind != Kind::kMapping) return false;
    end += allocation->bytes;
  }
  return bytes > 0 && end - address == bytes;
}

const Mapping* mapping_containing(CUdeviceptr address) {
  const Allocation* allocation = allocation_overlapping(address);
  if (!allocation || allocation->kind != Kind::kMapping) return nullptr;
  return static_cast<const Mapping*>(allocation->resource.get());
}

CUresult bind(Handle multicast, uint64_t offset, const Object* member, uint64_t bytes) {
  Object* group = find_referenced(multicast);
  if (!group || !group->multicast || !member || member->multicast || !whole_granules(bytes) ||
      bytes > member->bytes || offset > group->bytes || bytes > group->bytes - offset) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const bool added = group->bindings.try_emplace({member->memory->place(), offset}, member->memory).second;
  return added ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

Resource physical_memory(CUmemGenericAllocationHandle handle) {
  const Object* object = find_referenced(handle);
  return object ? object->memory : nullptr;
}

}  // namespace cudasim

using namespace cudasim;

extern "C" {

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp*,
                                       CUmemAllocationGranularity_flags) {
  CUDASIM_TRY(poison(granularity));
  CUDASIM_TRY(check_started());
  *granularity = kGranularity;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t alignment, CUdeviceptr /*hint*/,
                             unsigned long long flags) {
  CUDASIM_TRY(poison(address));
  CUDASIM_ENTER(kNothing);
  if (!whole_granules(bytes) || (alignment & (alignment - 1)) || flags) return CUDA_ERROR_INVALID_VALUE;
  auto range = std::make_unique<AddressRange>();
  CUDASIM_TRY(range->take(/*place=*/0, bytes, alignment));
  *address = range->address();
  reservations[*address] = {bytes, std::move(range)};
  return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  CUDASIM_ENTER(kNothing);
  const auto found = reservations.find(address);
  if (found == reservations.end() || found->second.bytes != bytes || allocation_overlapping(address, bytes)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  reservations.erase(found);
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(Handle* handle, size_t bytes, const CUmemAllocationProp* properties,
                     unsigned long long flags) {
  CUDASIM_TRACED(cuMemCreate, handle, bytes, properties, flags);
  CUDASIM_TRY(poison(handle));
  CUDASIM_ENTER(kNothing);
  if (!properties || properties->type != CU_MEM_ALLOCATION_TYPE_PINNED || !whole_granules(bytes) || flags) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (properties->requestedHandleTypes & ~CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
    return CUDA_ERROR_NOT_SUPPORTED;
  Place place = 0;
  CUDASIM_TRY(place_of(properties->location, &place));
  auto memory = std::make_shared<Charge>(place);
  CUDASIM_TRY(memory->resize(bytes));
  *handle = objects.add({std::move(memory), bytes, *properties});
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(Handle handle) {
  CUDASIM_TRACED(cuMemRelease, handle);
  CUDASIM_ENTER(kNothing);
  Object* object = find_referenced(handle);
  if (!object) return CUDA_ERROR_INVALID_VALUE;
  --object->references;
  remove_if_unused(handle);
  return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(Handle* handle, void* address) {
  CUDASIM_TRACED(cuMemRetainAllocationHandle, handle, address);
  CUDASIM_TRY(poison(handle));
  CUDASIM_ENTER(kNothing);
  const Mapping* mapping = mapping_containing(reinterpret_cast<CUdeviceptr>(address));
  if (!mapping) return CUDA_ERROR_INVALID_VALUE;
  *handle = mapping->handle;
  ++objects.find(*handle)->references;
  return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties, Handle handle) {
  CUDASIM_TRY(poison(properties));
  CUDASIM_ENTER(kNothing);
  const Object* object = find_referenced(handle);
  if (!object) return CUDA_ERROR_INVALID_VALUE;
  *properties = object->properties;
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, Handle handle, unsigned long long flags) {
  CUDASIM_TRACED(cuMemMap, address, bytes, offset, handle, flags);
  CUDASIM_ENTER(kNothing);
  const Object* object = find_referenced(handle);
  if (!object || !whole_granules(bytes) || bytes > object->bytes || address % kGranularity || offset ||
      flags || !is_reserved(address, bytes) || allocation_overlapping(address, bytes)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  add_allocation(
      {address, bytes, Kind::kMapping, object->memory->place(), nullptr, std::make_shared<Mapping>(handle)});
  return CUDA_SUCCESS;
}

// One call may undo several adjacent mappings, but never part of one.
CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  CUDASIM_TRACED(cuMemUnmap, address, bytes);
  CUDASIM_ENTER(kNothing);
  if (!is_whole_mappings(address, bytes)) return CUDA_ERROR_INVALID_VALUE;
  for (CUdeviceptr next = address; next < address + bytes;) {
    const uint64_t mapped = allocation_at(next)->bytes;
    remove_allocation(next);
    next += mapped;
  }
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc*, size_t) {
  CUDASIM_ENTER(kNothing);
  return is_whole_mappings(address, bytes) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemExportToShareableHandle(void* descriptor, Handle handle, CUmemAllocationHandleType type,
                                      unsigned long long /*flags*/) {
  CUDASIM_ENTER(kNothing);
  const Object* object = find_referenced(handle);
  if (!object || !(object->properties.requestedHandleTypes & type)) return CUDA_ERROR_INVALID_VALUE;
  const ExportRecord record{static_cast<uint64_t>(getpid()), exported.size(), object->bytes,
                            object->properties};
  exported.emplace_back(object->memory);
  return export_descriptor(&record, sizeof record, type, descriptor);
}

CUresult cuMemImportFromShareableHandle(Handle* handle, void* descriptor, CUmemAllocationHandleType type) {
  CUDASIM_TRY(poison(handle));
  CUDASIM_ENTER(kNothing);
  ExportRecord record{};
  CUDASIM_TRY(import_descriptor(&record, sizeof record, type, descriptor));
  Place place = 0;
  CUDASIM_TRY(place_of(record.properties.location, &place));
  const bool ours = record.pid == static_cast<uint64_t>(getpid()) && record.index < exported.size();
  std::shared_ptr<Charge> memory = ours ? exported[record.index].lock() : nullptr;
  if (!memory) memory = std::make_shared<Charge>(place);
  *handle = objects.add({std::move(memory), record.bytes, record.properties});
  return CUDA_SUCCESS;
}

CUresult cuMulticastGetGranularity(size_t* granularity, const CUmulticastObjectProp*,
                                   CUmulticastGranularity_flags) {
  return cuMemGetAllocationGranularity(granularity, nullptr, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
}

// A multicast object can be mapped and released like memory, but has none of its own.
CUresult cuMulticastCreate(Handle* handle, const CUmulticastObjectProp* properties) {
  CUDASIM_TRY(poison(handle));
  CUDASIM_ENTER(kNothing);
  if (!properties || !whole_granules(properties->size)) return CUDA_ERROR_INVALID_VALUE;
  *handle = objects.add({.memory = std::make_shared<Charge>(0),
                         .bytes = properties->size,
                         .properties = {},
                         .multicast = true});
  return CUDA_SUCCESS;
}

CUresult cuMulticastBindMem(Handle multicast, size_t offset, Handle member, size_t /*member_offset*/,
                            size_t bytes, unsigned long long /*flags*/) {
  CUDASIM_ENTER(kNothing);
  return bind(multicast, offset, find_referenced(member), bytes);
}

CUresult cuMulticastBindAddr(Handle multicast, size_t offset, CUdeviceptr address, size_t bytes,
                             unsigned long long /*flags*/) {
  CUDASIM_ENTER(kNothing);
  const Mapping* mapping = mapping_containing(address);
  return bind(multicast, offset, mapping ? objects.find(mapping->handle) : nullptr, bytes);
}

CUresult cuMulticastUnbind(Handle multicast, CUdevice device, size_t offset, size_t /*bytes*/) {
  CUDASIM_ENTER(kNothing);
  Object* group = find_referenced(multicast);
  return group && group->bindings.erase({device, offset}) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // extern "C"
