// Arrays and mipmapped arrays: memory without an address. They are packed, with no padding.
#include <algorithm>

#include "driver/handle_table.h"
#include "driver/memory.h"
#include "driver/streams.h"

namespace cudasim {
namespace {

struct Array {
  const Context* context;
  uint64_t bytes;
  bool mapped_by_caller;  // Sparse or deferred: its memory comes from cuMemMapArrayAsync.
  Resource memory;
};

auto& arrays = *new HandleTable<CUarray, Array>('A');
auto& mipmaps = *new HandleTable<CUmipmappedArray, Array>('M');

// Zero for the formats that are not simulated.
uint64_t channel_bytes(CUarray_format format) {
  switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
      return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
      return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
      return 4;
    default:
      return 0;
  }
}

CUresult measure(const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels, uint64_t* bytes) {
  constexpr size_t kMaxExtent = size_t{1} << 17;
  if (!shape || shape->Width == 0 || std::max({shape->Width, shape->Height, shape->Depth}) > kMaxExtent ||
      channel_bytes(shape->Format) == 0 ||
      (shape->NumChannels != 1 && shape->NumChannels != 2 && shape->NumChannels != 4)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const bool depth_is_layers = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
  *bytes = 0;
  // The number of levels is clamped to between one and the level at which every extent is one.
  for (unsigned level = 0; level < std::max(levels, 1U); ++level) {
    const auto extent = [&](size_t full) { return std::max<size_t>(full >> level, 1); };
    const uint64_t layers = depth_is_layers ? std::max<size_t>(shape->Depth, 1) : 1;
    const uint64_t texels =
        extent(shape->Width) * extent(shape->Height) * (depth_is_layers ? 1 : extent(shape->Depth));
    *bytes += texels * layers * shape->NumChannels * channel_bytes(shape->Format);
    if (texels == 1) break;
  }
  return CUDA_SUCCESS;
}

CUresult create(const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels, Array* array) {
  CUDASIM_TRY(measure(shape, levels, &array->bytes));
  array->context = current_context();
  array->mapped_by_caller = shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING);
  if (array->mapped_by_caller) return CUDA_SUCCESS;
  auto memory = std::make_shared<Charge>(array->context->device);
  array->memory = memory;
  return memory->resize(array->bytes);
}

CUresult requirements_of(const Array* array, CUDA_ARRAY_MEMORY_REQUIREMENTS* requirements) {
  if (!array || !array->mapped_by_caller) return CUDA_ERROR_INVALID_VALUE;
  *requirements = {round_up(array->bytes, kGranularity), kGranularity, {}};
  return CUDA_SUCCESS;
}

}  // namespace

void remove_arrays_of(const Context* context) {
  const auto owned = [&](const Array& array) { return array.context == context; };
  arrays.remove_if(owned);
  mipmaps.remove_if(owned);
}

CUresult add_imported_mipmap(CUmipmappedArray* handle, const CUDA_ARRAY3D_DESCRIPTOR& shape,
                             unsigned levels) {
  uint64_t bytes = 0;
  CUDASIM_TRY(measure(&shape, levels, &bytes));
  *handle = mipmaps.add({current_context(), bytes, false, nullptr});
  return CUDA_SUCCESS;
}

}  // namespace cudasim

using namespace cudasim;

extern "C" {

CUresult cuArray3DCreate_v2(CUarray* handle, const CUDA_ARRAY3D_DESCRIPTOR* shape) {
  CUDASIM_TRY(poison(handle));
  CUDASIM_ENTER(kContext | kNoCapture);
  Array array{};
  CUDASIM_TRY(create(shape, 1, &array));
  *handle = arrays.add(std::move(array));
  return CUDA_SUCCESS;
}

CUresult cuArrayCreate_v2(CUarray* handle, const CUDA_ARRAY_DESCRIPTOR* flat) {
  if (!flat) return cuArray3DCreate_v2(handle, nullptr);
  const CUDA_ARRAY3D_DESCRIPTOR shape{flat->Width, flat->Height, 0, flat->Format, flat->NumChannels, 0};
  return cuArray3DCreate_v2(handle, &shape);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray* handle, const CUDA_ARRAY3D_DESCRIPTOR* shape,
                                unsigned levels) {
  CUDASIM_TRY(poison(handle));
  CUDASIM_ENTER(kContext | kNoCapture);
  Array array{};
  CUDASIM_TRY(create(shape, levels, &array));
  *handle = mipmaps.add(std::move(array));
  return CUDA_SUCCESS;
}

CUresult cuArrayDestroy(CUarray handle) {
  CUDASIM_ENTER(kNoCapture);
  return arrays.remove(handle) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray handle) {
  CUDASIM_ENTER(kNoCapture);
  return mipmaps.remove(handle) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS* requirements, CUarray handle,
                                      CUdevice) {
  CUDASIM_TRY(poison(requirements));
  CUDASIM_ENTER(kNothing);
  return requirements_of(arrays.find(handle), requirements);
}

CUresult cuMipmappedArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS* requirements,
                                               CUmipmappedArray handle, CUdevice) {
  CUDASIM_TRY(poison(requirements));
  CUDASIM_ENTER(kNothing);
  return requirements_of(mipmaps.find(handle), requirements);
}

// Each operation applies to the whole array; tiles are not tracked.
CUresult cuMemMapArrayAsync(CUarrayMapInfo* operations, unsigned count, CUstream handle) {
  CUDASIM_ENTER(kNothing);
  Stream* stream = nullptr;
  Capture* capture = nullptr;
  CUDASIM_TRY(open_stream(handle, &stream, &capture));
  if (capture) return violate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  for (const CUarrayMapInfo* operation = operations; operation != operations + count; ++operation) {
    Array* array = operation->resourceType == CU_RESOURCE_TYPE_ARRAY
                       ? arrays.find(operation->resource.array)
                       : mipmaps.find(operation->resource.mipmap);
    const bool maps = operation->memOperationType == CU_MEM_OPERATION_TYPE_MAP;
    Resource memory = maps ? physical_memory(operation->memHandle.memHandle) : nullptr;
    if (!array || !array->mapped_by_caller || (maps && !memory)) return CUDA_ERROR_INVALID_VALUE;
    array->memory = std::move(memory);
  }
  return CUDA_SUCCESS;
}
CUDASIM_PER_THREAD_TWIN(cuMemMapArrayAsync, (CUarrayMapInfo * operations, unsigned count, CUstream stream),
                        operations, count, stream)

// The 32-bit ABI works only in a 32-bit context, and there are none.
CUresult cuArrayCreate(CUarray*, const CUDA_ARRAY_DESCRIPTOR_v1*) { return CUDA_ERROR_INVALID_CONTEXT; }
CUresult cuArray3DCreate(CUarray*, const CUDA_ARRAY3D_DESCRIPTOR_v1*) { return CUDA_ERROR_INVALID_CONTEXT; }

}  // extern "C"
