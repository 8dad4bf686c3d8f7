// Stream-ordered allocation and the pools behind it.
#include <map>

#include "driver/handle_table.h"
#include "driver/memory.h"
#include "driver/streams.h"

namespace cudasim {
namespace {

// Allocations share ownership of their pool, which defers its destruction until the last is freed.
struct Pool {
  explicit Pool(Place place) : reserve(place) {}
  Place place() const { return reserve.reserved.place(); }

  Reserve reserve;
  uint64_t release_threshold = 0;
  uint64_t max_bytes = 0;  // Zero means no limit.
  CUmemAllocationHandleType handle_types = CU_MEM_HANDLE_TYPE_NONE;
  bool is_default = false;
  bool imported = false;
};

struct PoolBlock {
  ~PoolBlock() {
    if (pool) pool->reserve.used -= bytes;
  }

  std::shared_ptr<Pool> pool;
  uint64_t bytes = 0;
  AddressRange range;
};

struct PoolsOfPlace {
  CUmemoryPool by_default = nullptr;
  CUmemoryPool chosen = nullptr;
};

auto& pools = *new HandleTable<CUmemoryPool, std::shared_ptr<Pool>>('P');
auto& pools_by_place = *new std::map<Place, PoolsOfPlace>;

Pool* find_pool(CUmemoryPool handle) {
  const auto* pool = pools.find(handle);
  return pool ? pool->get() : nullptr;
}

CUmemoryPool default_pool(Place place) {
  CUmemoryPool& handle = pools_by_place[place].by_default;
  if (!handle) {
    handle = pools.add(std::make_shared<Pool>(place));
    find_pool(handle)->is_default = true;
  }
  return handle;
}

CUmemoryPool current_pool(Place place) {
  CUmemoryPool chosen = pools_by_place[place].chosen;
  return chosen ? chosen : default_pool(place);
}

CUresult pool_place(const CUmemLocation* location, CUmemAllocationType type, Place* place) {
  if (location && type == CU_MEM_ALLOCATION_TYPE_PINNED) return place_of(*location, place);
  *place = kManaged;
  return location && type == CU_MEM_ALLOCATION_TYPE_MANAGED ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// A null pool means the current one of the stream's device.
CUresult allocate(CUdeviceptr* address, uint64_t bytes, CUmemoryPool handle, CUstream stream_handle) {
  Stream* stream = nullptr;
  Capture* capture = nullptr;
  CUDASIM_TRY(open_stream(stream_handle, &stream, &capture));
  if (!handle) handle = current_pool(stream->context()->device);
  Pool* pool = find_pool(handle);
  if (!pool || pool->imported) return CUDA_ERROR_INVALID_VALUE;
  if (bytes == 0) {
    *address = 0;
    return CUDA_SUCCESS;
  }
  if (capture) {
    return pool->place() < 0 ? CUDA_ERROR_NOT_SUPPORTED
                             : capture_allocation(capture->graph, pool->place(), bytes, address);
  }
  auto block = std::make_shared<PoolBlock>();
  CUDASIM_TRY(block->range.take(pool->place(), bytes));
  if (pool->max_bytes && pool->reserve.used + bytes > pool->max_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
  CUDASIM_TRY(pool->reserve.make_room(bytes));
  pool->reserve.use(bytes);
  block->pool = *pools.find(handle);
  block->bytes = bytes;
  *address = block->range.address();
  add_allocation({*address, bytes, Kind::kStreamOrdered, pool->place(), nullptr, std::move(block)});
  return CUDA_SUCCESS;
}

uint64_t* counter(Pool& pool, CUmemPool_attribute attribute) {
  switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
      return &pool.release_threshold;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
      return &pool.reserve.reserved_high;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
      return &pool.reserve.used;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
      return &pool.reserve.used_high;
    default:
      return nullptr;
  }
}

bool is_reuse_policy(CUmemPool_attribute attribute) {
  return attribute >= CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES &&
         attribute <= CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES;
}

}  // namespace

void trim_pools_to_threshold() {
  pools.for_each([](const std::shared_ptr<Pool>& pool) { pool->reserve.trim_to(pool->release_threshold); });
}

}  // namespace cudasim

using namespace cudasim;

extern "C" {

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
  CUDASIM_TRY(poison(address));
  CUDASIM_ENTER(kNothing);
  return allocate(address, bytes, nullptr, stream);
}
CUDASIM_PER_THREAD_TWIN(cuMemAllocAsync, (CUdeviceptr * address, size_t bytes, CUstream stream), address,
                        bytes, stream)

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool pool, CUstream stream) {
  CUDASIM_TRY(poison(address));
  CUDASIM_ENTER(kNothing);
  return pool ? allocate(address, bytes, pool, stream) : CUDA_ERROR_INVALID_VALUE;
}
CUDASIM_PER_THREAD_TWIN(cuMemAllocFromPoolAsync,
                        (CUdeviceptr * address, size_t bytes, CUmemoryPool pool, CUstream stream), address,
                        bytes, pool, stream)

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
  CUDASIM_ENTER(kNothing);
  Stream* stream = nullptr;
  Capture* capture = nullptr;
  CUDASIM_TRY(open_stream(handle, &stream, &capture));
  return capture && address ? capture_free(capture->graph, address) : free_device_memory(address);
}
CUDASIM_PER_THREAD_TWIN(cuMemFreeAsync, (CUdeviceptr address, CUstream stream), address, stream)

CUresult cuMemPoolCreate(CUmemoryPool* handle, const CUmemPoolProps* properties) {
  CUDASIM_TRY(poison(handle));
  CUDASIM_ENTER(kNothing);
  if (!properties) return CUDA_ERROR_INVALID_VALUE;
  Place place = 0;
  CUDASIM_TRY(pool_place(&properties->location, properties->allocType, &place));
  auto pool = std::make_shared<Pool>(place);
  pool->max_bytes = properties->maxSize;
  pool->handle_types = properties->handleTypes;
  *handle = pools.add(std::move(pool));
  return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool handle) {
  CUDASIM_ENTER(kNothing);
  const Pool* pool = find_pool(handle);
  if (!pool || pool->is_default) return CUDA_ERROR_INVALID_VALUE;
  if (CUmemoryPool& chosen = pools_by_place[pool->place()].chosen; chosen == handle) chosen = nullptr;
  pools.remove(handle);
  return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t bytes_to_keep) {
  CUDASIM_ENTER(kNoCapture);
  Pool* pool = find_pool(handle);
  if (!pool) return CUDA_ERROR_INVALID_VALUE;
  pool->reserve.trim_to(bytes_to_keep);
  return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  CUDASIM_ENTER(kNothing);
  note_doubtful_call();
  Pool* pool = find_pool(handle);
  if (!pool || !value) return CUDA_ERROR_INVALID_VALUE;
  if (is_reuse_policy(attribute)) {
    *static_cast<int*>(value) = 1;
  } else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) {
    *static_cast<uint64_t*>(value) = pool->reserve.reserved.bytes();
  } else if (const uint64_t* found = counter(*pool, attribute)) {
    *static_cast<uint64_t*>(value) = *found;
  } else {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  CUDASIM_ENTER(kNothing);
  Pool* pool = find_pool(handle);
  if (!pool || !value) return CUDA_ERROR_INVALID_VALUE;
  if (is_reuse_policy(attribute)) return CUDA_SUCCESS;
  const uint64_t number = *static_cast<uint64_t*>(value);
  if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) {
    pool->release_threshold = number;
  } else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH && number == 0) {
    pool->reserve.reserved_high = pool->reserve.reserved.bytes();
  } else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH && number == 0) {
    pool->reserve.used_high = pool->reserve.used;
  } else {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

CUresult cuMemGetDefaultMemPool(CUmemoryPool* handle, CUmemLocation* location, CUmemAllocationType type) {
  CUDASIM_TRY(poison(handle));
  CUDASIM_ENTER(kNothing);
  Place place = 0;
  CUDASIM_TRY(pool_place(location, type, &place));
  *handle = default_pool(place);
  return CUDA_SUCCESS;
}

CUresult cuMemGetMemPool(CUmemoryPool* handle, CUmemLocation* location, CUmemAllocationType type) {
  CUDASIM_TRY(poison(handle));
  CUDASIM_ENTER(kNothing);
  Place place = 0;
  CUDASIM_TRY(pool_place(location, type, &place));
  *handle = current_pool(place);
  return CUDA_SUCCESS;
}

CUresult cuMemSetMemPool(CUmemLocation* location, CUmemAllocationType type, CUmemoryPool handle) {
  CUDASIM_ENTER(kNothing);
  Place place = 0;
  CUDASIM_TRY(pool_place(location, type, &place));
  const Pool* pool = find_pool(handle);
  if (!pool || pool->imported || pool->place() != place) return CUDA_ERROR_INVALID_VALUE;
  pools_by_place[place].chosen = handle;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* handle, CUdevice device) {
  CUmemLocation location{CU_MEM_LOCATION_TYPE_DEVICE, device};
  return cuMemGetDefaultMemPool(handle, &location, CU_MEM_ALLOCATION_TYPE_PINNED);
}

CUresult cuDeviceGetMemPool(CUmemoryPool* handle, CUdevice device) {
  CUmemLocation location{CU_MEM_LOCATION_TYPE_DEVICE, device};
  return cuMemGetMemPool(handle, &location, CU_MEM_ALLOCATION_TYPE_PINNED);
}

CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool handle) {
  CUmemLocation location{CU_MEM_LOCATION_TYPE_DEVICE, device};
  return cuMemSetMemPool(&location, CU_MEM_ALLOCATION_TYPE_PINNED, handle);
}

CUresult cuMemPoolExportToShareableHandle(void* descriptor, CUmemoryPool handle,
                                          CUmemAllocationHandleType type, unsigned long long /*flags*/) {
  CUDASIM_ENTER(kNothing);
  const Pool* pool = find_pool(handle);
  if (!pool || !(pool->handle_types & type)) return CUDA_ERROR_INVALID_VALUE;
  const Place place = pool->place();
  return export_descriptor(&place, sizeof place, type, descriptor);
}

CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool* handle, void* descriptor,
                                            CUmemAllocationHandleType type, unsigned long long /*flags*/) {
  CUDASIM_TRY(poison(handle));
  CUDASIM_ENTER(kNothing);
  Place place = 0;
  CUDASIM_TRY(import_descriptor(&place, sizeof place, type, descriptor));
  if (place >= 0) CUDASIM_TRY(check_device(place));
  *handle = pools.add(std::make_shared<Pool>(place));
  find_pool(*handle)->imported = true;
  return CUDA_SUCCESS;
}

CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData* data, CUdeviceptr address) {
  CUDASIM_TRY(poison(data));
  CUDASIM_ENTER(kNothing);
  const Allocation* allocation = allocation_at(address);
  if (!allocation || allocation->kind != Kind::kStreamOrdered) return CUDA_ERROR_INVALID_VALUE;
  std::memcpy(data->reserved, &allocation->bytes, sizeof allocation->bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemPoolImportPointer(CUdeviceptr* address, CUmemoryPool handle, CUmemPoolPtrExportData* data) {
  CUDASIM_TRY(poison(address));
  CUDASIM_ENTER(kNothing);
  const Pool* pool = find_pool(handle);
  if (!pool || !pool->imported || !data) return CUDA_ERROR_INVALID_VALUE;
  uint64_t bytes = 0;
  std::memcpy(&bytes, data->reserved, sizeof bytes);
  return add_import(address, bytes, Kind::kStreamOrdered, pool->place(), nullptr);
}

}  // extern "C"
