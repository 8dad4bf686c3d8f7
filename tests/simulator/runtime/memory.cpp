// The runtime's memory calls, in terms of the driver's.
#include "runtime/runtime.h"

using namespace cudasim;

namespace {

constexpr auto kInvalidChannelDescriptor = static_cast<CUresult>(cudaErrorInvalidChannelDescriptor);

// Unlike the driver, the runtime grants a request for nothing.
CUresult allocate_nothing(void** pointer) {
  if (!pointer) return CUDA_ERROR_INVALID_VALUE;
  *pointer = nullptr;
  return CUDA_SUCCESS;
}

CUresult allocate_pitched(const Driver& driver, void** pointer, size_t* pitch, size_t width, size_t rows) {
  if (width > 0 && rows > 0) return driver.cuMemAllocPitch(as<CUdeviceptr>(pointer), pitch, width, rows, 4);
  if (pitch) *pitch = 0;
  return allocate_nothing(pointer);
}

CUresult allocate_3d(const Driver& driver, cudaPitchedPtr* block, cudaExtent extent) {
  size_t rows = 0;
  if (!block || __builtin_mul_overflow(extent.height, extent.depth, &rows)) return CUDA_ERROR_INVALID_VALUE;
  block->xsize = extent.width;
  block->ysize = extent.height;
  return allocate_pitched(driver, &block->ptr, &block->pitch, extent.width, rows);
}

CUresult describe_array(const cudaChannelFormatDesc* channels, cudaExtent extent, unsigned flags,
                        CUDA_ARRAY3D_DESCRIPTOR* shape) {
  struct Format {
    cudaChannelFormatKind kind;
    int bits;
    CUarray_format format;
  };
  static constexpr Format kFormats[] = {
      {cudaChannelFormatKindUnsigned, 8, CU_AD_FORMAT_UNSIGNED_INT8},
      {cudaChannelFormatKindUnsigned, 16, CU_AD_FORMAT_UNSIGNED_INT16},
      {cudaChannelFormatKindUnsigned, 32, CU_AD_FORMAT_UNSIGNED_INT32},
      {cudaChannelFormatKindSigned, 8, CU_AD_FORMAT_SIGNED_INT8},
      {cudaChannelFormatKindSigned, 16, CU_AD_FORMAT_SIGNED_INT16},
      {cudaChannelFormatKindSigned, 32, CU_AD_FORMAT_SIGNED_INT32},
      {cudaChannelFormatKindFloat, 16, CU_AD_FORMAT_HALF},
      {cudaChannelFormatKindFloat, 32, CU_AD_FORMAT_FLOAT},
  };
  if (!channels) return CUDA_ERROR_INVALID_VALUE;
  const unsigned count = 1 + (channels->y > 0) + (channels->z > 0) + (channels->w > 0);
  for (const Format& candidate : kFormats) {
    if (candidate.kind == channels->f && candidate.bits == channels->x) {
      *shape = {extent.width, extent.height, extent.depth, candidate.format, count, flags};
      return CUDA_SUCCESS;
    }
  }
  return kInvalidChannelDescriptor;
}

CUresult allocate_array(const Driver& driver, cudaArray_t* array, const cudaChannelFormatDesc* channels,
                        cudaExtent extent, unsigned flags) {
  CUDA_ARRAY3D_DESCRIPTOR shape{};
  CUDASIM_TRY(describe_array(channels, extent, flags, &shape));
  return driver.cuArray3DCreate(as<CUarray>(array), &shape);
}

CUresult allocate_mipmap(const Driver& driver, cudaMipmappedArray_t* mipmap,
                         const cudaChannelFormatDesc* channels, cudaExtent extent, unsigned levels,
                         unsigned flags) {
  CUDA_ARRAY3D_DESCRIPTOR shape{};
  CUDASIM_TRY(describe_array(channels, extent, flags, &shape));
  return driver.cuMipmappedArrayCreate(as<CUmipmappedArray>(mipmap), &shape, levels);
}

CUresult describe_pointer(const Driver& driver, cudaPointerAttributes* attributes, const void* pointer) {
  if (!attributes) return CUDA_ERROR_INVALID_VALUE;
  unsigned type = 0;
  unsigned managed = 0;
  CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                 CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                 CU_POINTER_ATTRIBUTE_HOST_POINTER};
  // Field by field, because the struct is shorter in CUDA 12.
  void* outputs[] = {&type, &managed, &attributes->device, &attributes->devicePointer,
                     &attributes->hostPointer};
  CUDASIM_TRY(driver.cuPointerGetAttributes(5, names, outputs, address_of(pointer)));
  attributes->type = managed ? cudaMemoryTypeManaged : static_cast<cudaMemoryType>(type);
  return CUDA_SUCCESS;
}

// The external memory descriptions are converted by field too: CUDA 12's lack the reserved tail.
CUresult import_external(const Driver& driver, cudaExternalMemory_t* memory,
                         const cudaExternalMemoryHandleDesc* from) {
  if (!from) return CUDA_ERROR_INVALID_VALUE;
  CUDA_EXTERNAL_MEMORY_HANDLE_DESC description{};
  description.type = static_cast<CUexternalMemoryHandleType>(from->type);
  description.handle.fd = from->handle.fd;
  description.size = from->size;
  return driver.cuImportExternalMemory(as<CUexternalMemory>(memory), &description);
}

CUresult map_external_buffer(const Driver& driver, void** pointer, cudaExternalMemory_t memory,
                             const cudaExternalMemoryBufferDesc* from) {
  if (!from) return CUDA_ERROR_INVALID_VALUE;
  const CUDA_EXTERNAL_MEMORY_BUFFER_DESC buffer{from->offset, from->size, from->flags, {}};
  return driver.cuExternalMemoryGetMappedBuffer(as<CUdeviceptr>(pointer),
                                                reinterpret_cast<CUexternalMemory>(memory), &buffer);
}

CUresult map_external_mipmap(const Driver& driver, cudaMipmappedArray_t* mipmap, cudaExternalMemory_t memory,
                             const cudaExternalMemoryMipmappedArrayDesc* from) {
  if (!from) return CUDA_ERROR_INVALID_VALUE;
  CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC description{from->offset, {}, from->numLevels, {}};
  CUDASIM_TRY(describe_array(&from->formatDesc, from->extent, from->flags, &description.arrayDesc));
  return driver.cuExternalMemoryGetMappedMipmappedArray(
      as<CUmipmappedArray>(mipmap), reinterpret_cast<CUexternalMemory>(memory), &description);
}

}  // namespace

extern "C" {

// clang-format off
CUDASIM_FORWARD(cudaMemGetInfo, (size_t* free_bytes, size_t* total_bytes),
                driver.cuMemGetInfo(free_bytes, total_bytes))
CUDASIM_FORWARD(cudaPointerGetAttributes, (cudaPointerAttributes* attributes, const void* pointer),
                describe_pointer(driver, attributes, pointer))

// Linear memory
CUDASIM_FORWARD(cudaMalloc, (void** pointer, size_t bytes),
                bytes ? driver.cuMemAlloc(as<CUdeviceptr>(pointer), bytes) : allocate_nothing(pointer))
CUDASIM_FORWARD(cudaMallocManaged, (void** pointer, size_t bytes, unsigned flags),
                bytes ? driver.cuMemAllocManaged(as<CUdeviceptr>(pointer), bytes, flags)
                      : allocate_nothing(pointer))
CUDASIM_FORWARD(cudaMallocPitch, (void** pointer, size_t* pitch, size_t width, size_t height),
                allocate_pitched(driver, pointer, pitch, width, height))
CUDASIM_FORWARD(cudaMalloc3D, (cudaPitchedPtr* block, cudaExtent extent), allocate_3d(driver, block, extent))
CUDASIM_FORWARD(cudaFree, (void* pointer), pointer ? driver.cuMemFree(address_of(pointer)) : CUDA_SUCCESS)

// Pinned memory
CUDASIM_FORWARD(cudaMallocHost, (void** pointer, size_t bytes), driver.cuMemHostAlloc(pointer, bytes, 0))
CUDASIM_FORWARD(cudaHostAlloc, (void** pointer, size_t bytes, unsigned flags),
                driver.cuMemHostAlloc(pointer, bytes, flags))
CUDASIM_FORWARD(cudaFreeHost, (void* pointer), pointer ? driver.cuMemFreeHost(pointer) : CUDA_SUCCESS)
CUDASIM_FORWARD(cudaHostRegister, (void* pointer, size_t bytes, unsigned flags),
                driver.cuMemHostRegister(pointer, bytes, flags))
CUDASIM_FORWARD(cudaHostUnregister, (void* pointer), driver.cuMemHostUnregister(pointer))
CUDASIM_FORWARD(cudaHostGetDevicePointer, (void** on_device, void* on_host, unsigned flags),
                driver.cuMemHostGetDevicePointer(as<CUdeviceptr>(on_device), on_host, flags))

// Arrays
CUDASIM_FORWARD(cudaMallocArray,
                (cudaArray_t* array, const cudaChannelFormatDesc* channels, size_t width, size_t height,
                 unsigned flags),
                allocate_array(driver, array, channels, {width, height, 0}, flags))
CUDASIM_FORWARD(cudaMalloc3DArray,
                (cudaArray_t* array, const cudaChannelFormatDesc* channels, cudaExtent extent, unsigned flags),
                allocate_array(driver, array, channels, extent, flags))
CUDASIM_FORWARD(cudaMallocMipmappedArray,
                (cudaMipmappedArray_t* mipmap, const cudaChannelFormatDesc* channels, cudaExtent extent,
                 unsigned levels, unsigned flags),
                allocate_mipmap(driver, mipmap, channels, extent, levels, flags))
CUDASIM_FORWARD(cudaFreeArray, (cudaArray_t array),
                array ? driver.cuArrayDestroy(reinterpret_cast<CUarray>(array)) : CUDA_SUCCESS)
CUDASIM_FORWARD(cudaFreeMipmappedArray, (cudaMipmappedArray_t mipmap),
                mipmap ? driver.cuMipmappedArrayDestroy(reinterpret_cast<CUmipmappedArray>(mipmap))
                       : CUDA_SUCCESS)

// Stream-ordered memory and pools
CUDASIM_FORWARD_WITH_TWIN(cudaMallocAsync, (void** pointer, size_t bytes, cudaStream_t stream),
                          driver.cuMemAllocAsync(as<CUdeviceptr>(pointer), bytes, stream))
CUDASIM_FORWARD_WITH_TWIN(cudaMallocFromPoolAsync,
                          (void** pointer, size_t bytes, cudaMemPool_t pool, cudaStream_t stream),
                          driver.cuMemAllocFromPoolAsync(as<CUdeviceptr>(pointer), bytes, pool, stream))
CUDASIM_FORWARD_WITH_TWIN(cudaFreeAsync, (void* pointer, cudaStream_t stream),
                          driver.cuMemFreeAsync(address_of(pointer), stream))
CUDASIM_FORWARD(cudaMemPoolCreate, (cudaMemPool_t* pool, const cudaMemPoolProps* properties),
                driver.cuMemPoolCreate(pool, as<const CUmemPoolProps>(properties)))
CUDASIM_FORWARD(cudaMemPoolDestroy, (cudaMemPool_t pool), driver.cuMemPoolDestroy(pool))
CUDASIM_FORWARD(cudaMemPoolTrimTo, (cudaMemPool_t pool, size_t bytes), driver.cuMemPoolTrimTo(pool, bytes))
CUDASIM_FORWARD(cudaMemPoolGetAttribute, (cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value),
                driver.cuMemPoolGetAttribute(pool, static_cast<CUmemPool_attribute>(attribute), value))
CUDASIM_FORWARD(cudaMemPoolSetAttribute, (cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value),
                driver.cuMemPoolSetAttribute(pool, static_cast<CUmemPool_attribute>(attribute), value))
CUDASIM_FORWARD(cudaDeviceGetDefaultMemPool, (cudaMemPool_t* pool, int device),
                driver.cuDeviceGetDefaultMemPool(pool, device))
CUDASIM_FORWARD(cudaDeviceGetMemPool, (cudaMemPool_t* pool, int device), driver.cuDeviceGetMemPool(pool, device))
CUDASIM_FORWARD(cudaDeviceSetMemPool, (int device, cudaMemPool_t pool), driver.cuDeviceSetMemPool(device, pool))
CUDASIM_FORWARD(cudaMemGetDefaultMemPool,
                (cudaMemPool_t* pool, cudaMemLocation* location, cudaMemAllocationType type),
                driver.cuMemGetDefaultMemPool(pool, as<CUmemLocation>(location),
                                              static_cast<CUmemAllocationType>(type)))
CUDASIM_FORWARD(cudaMemGetMemPool, (cudaMemPool_t* pool, cudaMemLocation* location, cudaMemAllocationType type),
                driver.cuMemGetMemPool(pool, as<CUmemLocation>(location), static_cast<CUmemAllocationType>(type)))
CUDASIM_FORWARD(cudaMemSetMemPool, (cudaMemLocation* location, cudaMemAllocationType type, cudaMemPool_t pool),
                driver.cuMemSetMemPool(as<CUmemLocation>(location), static_cast<CUmemAllocationType>(type), pool))

// Sharing
CUDASIM_FORWARD(cudaMemPoolExportToShareableHandle,
                (void* descriptor, cudaMemPool_t pool, cudaMemAllocationHandleType type, unsigned flags),
                driver.cuMemPoolExportToShareableHandle(descriptor, pool,
                                                        static_cast<CUmemAllocationHandleType>(type), flags))
CUDASIM_FORWARD(cudaMemPoolImportFromShareableHandle,
                (cudaMemPool_t* pool, void* descriptor, cudaMemAllocationHandleType type, unsigned flags),
                driver.cuMemPoolImportFromShareableHandle(pool, descriptor,
                                                          static_cast<CUmemAllocationHandleType>(type), flags))
CUDASIM_FORWARD(cudaMemPoolExportPointer, (cudaMemPoolPtrExportData* data, void* pointer),
                driver.cuMemPoolExportPointer(as<CUmemPoolPtrExportData>(data), address_of(pointer)))
CUDASIM_FORWARD(cudaMemPoolImportPointer, (void** pointer, cudaMemPool_t pool, cudaMemPoolPtrExportData* data),
                driver.cuMemPoolImportPointer(as<CUdeviceptr>(pointer), pool, as<CUmemPoolPtrExportData>(data)))
CUDASIM_FORWARD(cudaIpcGetMemHandle, (cudaIpcMemHandle_t* handle, void* pointer),
                driver.cuIpcGetMemHandle(as<CUipcMemHandle>(handle), address_of(pointer)))
CUDASIM_FORWARD(cudaIpcOpenMemHandle, (void** pointer, cudaIpcMemHandle_t handle, unsigned flags),
                driver.cuIpcOpenMemHandle(as<CUdeviceptr>(pointer), *as<CUipcMemHandle>(&handle), flags))
CUDASIM_FORWARD(cudaIpcCloseMemHandle, (void* pointer), driver.cuIpcCloseMemHandle(address_of(pointer)))
CUDASIM_FORWARD(cudaImportExternalMemory,
                (cudaExternalMemory_t* memory, const cudaExternalMemoryHandleDesc* description),
                import_external(driver, memory, description))
CUDASIM_FORWARD(cudaExternalMemoryGetMappedBuffer,
                (void** pointer, cudaExternalMemory_t memory, const cudaExternalMemoryBufferDesc* buffer),
                map_external_buffer(driver, pointer, memory, buffer))
CUDASIM_FORWARD(cudaExternalMemoryGetMappedMipmappedArray,
                (cudaMipmappedArray_t* mipmap, cudaExternalMemory_t memory,
                 const cudaExternalMemoryMipmappedArrayDesc* description),
                map_external_mipmap(driver, mipmap, memory, description))
CUDASIM_FORWARD(cudaDestroyExternalMemory, (cudaExternalMemory_t memory),
                driver.cuDestroyExternalMemory(reinterpret_cast<CUexternalMemory>(memory)))
// clang-format on

cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w, cudaChannelFormatKind kind) {
  return {x, y, z, w, kind};
}

}  // extern "C"
