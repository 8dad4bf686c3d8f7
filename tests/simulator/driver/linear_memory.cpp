// Memory that belongs to a context and has an address: linear, pitched, managed, pinned and registered.
#include "driver/memory.h"
#include "driver/streams.h"
#include "driver/tracing.h"

namespace cudasim {
namespace {

constexpr uint64_t kPitchAlignment = 512;

struct Block {
  explicit Block(Place place) : memory(place) {}
  Charge memory;
  AddressRange range;
};

CUresult allocate(CUdeviceptr* address, uint64_t bytes, Kind kind, Place place) {
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  auto block = std::make_shared<Block>(place);
  CUDASIM_TRY(block->range.take(place, bytes));
  CUDASIM_TRY(block->memory.resize(bytes));
  *address = block->range.address();
  add_allocation({*address, bytes, kind, place, current_context(), std::move(block)});
  return CUDA_SUCCESS;
}

CUresult free_host_memory(void* pointer, Kind kind, CUresult if_unknown) {
  const Allocation* allocation = allocation_at(reinterpret_cast<CUdeviceptr>(pointer));
  if (!allocation || allocation->kind != kind) return if_unknown;
  remove_allocation(allocation->address);
  return CUDA_SUCCESS;
}

template <typename T>
CUresult answer(void* output, T value) {
  *static_cast<T*>(output) = value;
  return CUDA_SUCCESS;
}

// An unknown pointer gets null values, which is what cuPointerGetAttributes reports.
CUresult describe_pointer(void* output, CUpointer_attribute attribute, CUdeviceptr pointer) {
  const Allocation* found = allocation_overlapping(pointer);
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return answer<void*>(output, found ? found->context : nullptr);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      if (!found) return answer(output, 0);
      return answer(output, found->place == kPinnedHost ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return answer<CUdeviceptr>(output, found ? pointer : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return answer<CUdeviceptr>(output, is_device_address(pointer) ? 0 : pointer);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return answer<unsigned>(output, found && found->place == kManaged);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      if (!found) return answer<int>(output, CU_DEVICE_INVALID);
      return answer(output, found->place >= 0 ? found->place : found->context ? found->context->device : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return answer<CUdeviceptr>(output, found ? found->address : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return answer<size_t>(output, found ? found->bytes : 0);
    default:
      return CUDA_ERROR_NOT_SUPPORTED;
  }
}

}  // namespace

CUresult free_device_memory(CUdeviceptr address) {
  if (address == 0) return CUDA_SUCCESS;
  const Allocation* allocation = allocation_at(address);
  if (!allocation || (allocation->kind != Kind::kLinear && allocation->kind != Kind::kStreamOrdered)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  remove_allocation(address);
  return CUDA_SUCCESS;
}

CUresult add_import(CUdeviceptr* address, uint64_t bytes, Kind kind, Place place, Context* context) {
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  auto range = std::make_shared<AddressRange>();
  CUDASIM_TRY(range->take(place, bytes));
  *address = range->address();
  add_allocation({*address, bytes, kind, place, context, std::move(range)});
  return CUDA_SUCCESS;
}

}  // namespace cudasim

using namespace cudasim;

extern "C" {

CUresult cuMemAlloc_v2(CUdeviceptr* address, size_t bytes) {
  CUDASIM_TRACED(cuMemAlloc_v2, address, bytes);
  CUDASIM_TRY(poison(address));
  CUDASIM_ENTER(kContext | kNoCapture);
  return allocate(address, bytes, Kind::kLinear, current_context()->device);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr* address, size_t* pitch, size_t width, size_t height,
                            unsigned element_bytes) {
  CUDASIM_TRACED(cuMemAllocPitch_v2, address, pitch, width, height, element_bytes);
  CUDASIM_TRY(poison(address));
  CUDASIM_TRY(poison(pitch));
  CUDASIM_ENTER(kContext | kNoCapture);
  if (element_bytes != 4 && element_bytes != 8 && element_bytes != 16) return CUDA_ERROR_INVALID_VALUE;
  const uint64_t row_bytes = round_up(width, kPitchAlignment);
  uint64_t bytes = 0;
  if (width > kMaxRequest || __builtin_mul_overflow(row_bytes, height, &bytes))
    return CUDA_ERROR_OUT_OF_MEMORY;
  CUDASIM_TRY(allocate(address, bytes, Kind::kLinear, current_context()->device));
  *pitch = row_bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemAllocManaged(CUdeviceptr* address, size_t bytes, unsigned flags) {
  CUDASIM_TRY(poison(address));
  CUDASIM_ENTER(kContext | kNoCapture);
  if (flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST) return CUDA_ERROR_INVALID_VALUE;
  return allocate(address, bytes, Kind::kLinear, kManaged);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  CUDASIM_TRACED(cuMemFree_v2, address);
  CUDASIM_ENTER(kNoCapture);
  return free_device_memory(address);
}

CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  CUDASIM_TRY(poison(pointer));
  CUDASIM_ENTER(kContext | kNoCapture);
  CUdeviceptr address = 0;
  if (bytes > 0) CUDASIM_TRY(allocate(&address, bytes, Kind::kPinned, kPinnedHost));
  *pointer = reinterpret_cast<void*>(address);
  return CUDA_SUCCESS;
}

CUresult cuMemAllocHost_v2(void** pointer, size_t bytes) { return cuMemHostAlloc(pointer, bytes, 0); }

CUresult cuMemFreeHost(void* pointer) {
  CUDASIM_ENTER(kNoCapture);
  return pointer ? free_host_memory(pointer, Kind::kPinned, CUDA_ERROR_INVALID_VALUE) : CUDA_SUCCESS;
}

CUresult cuMemHostRegister_v2(void* pointer, size_t bytes, unsigned /*flags*/) {
  CUDASIM_ENTER(kContext | kNoCapture);
  const auto address = reinterpret_cast<CUdeviceptr>(pointer);
  if (!pointer || bytes == 0 || is_device_address(address)) return CUDA_ERROR_INVALID_VALUE;
  if (allocation_overlapping(address, bytes)) return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  auto memory = std::make_shared<Charge>(kPinnedHost);
  CUDASIM_TRY(memory->resize(bytes));
  add_allocation({address, bytes, Kind::kRegistered, kPinnedHost, current_context(), std::move(memory)});
  return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void* pointer, size_t bytes, unsigned flags) {
  return cuMemHostRegister_v2(pointer, bytes, flags);
}

CUresult cuMemHostUnregister(void* pointer) {
  CUDASIM_ENTER(kNoCapture);
  return free_host_memory(pointer, Kind::kRegistered, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr* address, void* pointer, unsigned /*flags*/) {
  CUDASIM_TRY(poison(address));
  CUDASIM_ENTER(kContext);
  const Allocation* allocation = allocation_overlapping(reinterpret_cast<CUdeviceptr>(pointer));
  if (!allocation || allocation->place != kPinnedHost) return CUDA_ERROR_INVALID_VALUE;
  *address = reinterpret_cast<CUdeviceptr>(pointer);
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t* free_bytes, size_t* total_bytes) {
  poison(free_bytes);
  poison(total_bytes);
  CUDASIM_ENTER(kContext);
  note_doubtful_call();
  if (free_bytes) *free_bytes = device_free_bytes(current_context()->device);
  if (total_bytes) *total_bytes = device_capacity(current_context()->device);
  return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr* base, size_t* bytes, CUdeviceptr pointer) {
  poison(base);
  poison(bytes);
  CUDASIM_ENTER(kContext);
  const Allocation* allocation = allocation_overlapping(pointer);
  if (!allocation) return CUDA_ERROR_NOT_FOUND;
  if (base) *base = allocation->address;
  if (bytes) *bytes = allocation->bytes;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* output, CUpointer_attribute attribute, CUdeviceptr pointer) {
  CUDASIM_ENTER(kNothing);
  if (!output || !allocation_overlapping(pointer)) return CUDA_ERROR_INVALID_VALUE;
  return describe_pointer(output, attribute, pointer);
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** outputs,
                                CUdeviceptr pointer) {
  CUDASIM_ENTER(kNothing);
  for (unsigned i = 0; i < count; ++i) CUDASIM_TRY(describe_pointer(outputs[i], attributes[i], pointer));
  return CUDA_SUCCESS;
}

// The 32-bit ABI works only in a 32-bit context, and there are none.
CUresult cuMemAlloc(CUdeviceptr_v1*, unsigned) { return CUDA_ERROR_INVALID_CONTEXT; }
CUresult cuMemAllocPitch(CUdeviceptr_v1*, unsigned*, unsigned, unsigned, unsigned) {
  return CUDA_ERROR_INVALID_CONTEXT;
}
CUresult cuMemAllocHost(void**, unsigned) { return CUDA_ERROR_INVALID_CONTEXT; }
CUresult cuMemFree(CUdeviceptr_v1) { return CUDA_ERROR_INVALID_CONTEXT; }
CUresult cuMemGetInfo(unsigned*, unsigned*) { return CUDA_ERROR_INVALID_CONTEXT; }

}  // extern "C"
