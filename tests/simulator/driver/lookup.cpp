// Calls that need neither cuInit nor the books: function lookup, the version and error texts.
#include <algorithm>
#include <cstring>

#include "common.h"
#include "driver/entry_points.h"

using namespace cudasim;

extern "C" {

CUresult cuGetProcAddress_v2(const char* symbol, void** function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult* outcome) {
  if (!symbol || !function || version > CUDA_VERSION ||
      flags > CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const EntryPoint* const end = kEntryPoints + kEntryPointCount;
  const EntryPoint* entry = std::partition_point(
      kEntryPoints, end, [&](const EntryPoint& other) { return std::strcmp(other.base_name, symbol) < 0; });
  const EntryPoint* legacy = nullptr;
  const EntryPoint* per_thread = nullptr;
  bool known = false;
  for (; entry != end && std::strcmp(entry->base_name, symbol) == 0; ++entry) {
    known = true;
    if (entry->version <= version) (entry->per_thread ? per_thread : legacy) = entry;
  }
  const EntryPoint* chosen =
      flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM && per_thread ? per_thread : legacy;
  *function = chosen ? reinterpret_cast<void*>(chosen->function) : nullptr;
  if (outcome) {
    *outcome = chosen  ? CU_GET_PROC_ADDRESS_SUCCESS
               : known ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                       : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  }
  return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char* symbol, void** function, int version, cuuint64_t flags) {
  return cuGetProcAddress_v2(symbol, function, version, flags, nullptr);
}

// NVIDIA's own libraries need these undocumented tables. Refusing makes them fail with an error, not a crash.
CUresult cuGetExportTable(const void** table, const CUuuid*) {
  if (table) *table = nullptr;
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuDriverGetVersion(int* version) {
  if (!version) return CUDA_ERROR_INVALID_VALUE;
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  const ErrorText* text = find_error_text(error);
  *name = text ? text->driver_name : nullptr;
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char** description) {
  const ErrorText* text = find_error_text(error);
  *description = text ? text->description : nullptr;
  return text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // extern "C"
