// Memory that another process or API owns: IPC handles, shareable descriptors and external memory.
// Importing gives an address and costs nothing.
#include <sys/mman.h>
#include <unistd.h>

#include <map>

#include "driver/handle_table.h"
#include "driver/memory.h"

namespace cudasim {
namespace {

constexpr uint64_t kIpcMagic = 0x6d69'7361'6475'63;

struct IpcRecord {
  uint64_t magic;
  int64_t pid;
  CUdeviceptr address;
  uint64_t bytes;
};
static_assert(sizeof(IpcRecord) <= sizeof(CUipcMemHandle));

struct IpcImport;
using IpcKey = std::pair<int64_t, CUdeviceptr>;  // The exporter's pid and address.
auto& ipc_imports = *new std::map<IpcKey, IpcImport*>;

struct IpcImport {
  ~IpcImport() { ipc_imports.erase(key); }

  IpcKey key;
  AddressRange range;
  int opens = 1;
};

auto& external_sizes = *new HandleTable<CUexternalMemory, uint64_t>('T');

}  // namespace

CUresult export_descriptor(const void* record, size_t bytes, CUmemAllocationHandleType type,
                           void* descriptor) {
  CUDASIM_TRY(poison(static_cast<int*>(descriptor)));
  if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return CUDA_ERROR_NOT_SUPPORTED;
  const int file = memfd_create("cudasim", MFD_CLOEXEC);
  if (file < 0) return CUDA_ERROR_OPERATING_SYSTEM;
  if (write(file, record, bytes) != static_cast<ssize_t>(bytes)) {
    close(file);
    return CUDA_ERROR_OPERATING_SYSTEM;
  }
  *static_cast<int*>(descriptor) = file;
  return CUDA_SUCCESS;
}

CUresult import_descriptor(void* record, size_t bytes, CUmemAllocationHandleType type, void* descriptor) {
  if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return CUDA_ERROR_NOT_SUPPORTED;
  const auto file = static_cast<int>(reinterpret_cast<intptr_t>(descriptor));
  return pread(file, record, bytes, 0) == static_cast<ssize_t>(bytes) ? CUDA_SUCCESS
                                                                      : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace cudasim

using namespace cudasim;

extern "C" {

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  CUDASIM_TRY(poison(handle));
  CUDASIM_ENTER(kContext);
  const Allocation* allocation = allocation_overlapping(address);
  if (!allocation || allocation->kind != Kind::kLinear || allocation->place < 0)
    return CUDA_ERROR_INVALID_VALUE;
  const IpcRecord record{kIpcMagic, getpid(), allocation->address, allocation->bytes};
  *handle = {};
  std::memcpy(handle->reserved, &record, sizeof record);
  return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr* address, CUipcMemHandle handle, unsigned /*flags*/) {
  CUDASIM_TRY(poison(address));
  CUDASIM_ENTER(kContext | kNoCapture);
  IpcRecord record{};
  std::memcpy(&record, handle.reserved, sizeof record);
  if (record.magic != kIpcMagic) return CUDA_ERROR_INVALID_HANDLE;
  if (record.pid == getpid()) return CUDA_ERROR_INVALID_CONTEXT;  // Only other processes may open it.
  const IpcKey key{record.pid, record.address};
  if (const auto found = ipc_imports.find(key); found != ipc_imports.end()) {
    ++found->second->opens;
    *address = found->second->range.address();
    return CUDA_SUCCESS;
  }
  Context* context = current_context();
  auto opened = std::make_shared<IpcImport>();
  CUDASIM_TRY(opened->range.take(context->device, record.bytes));
  opened->key = key;
  ipc_imports[key] = opened.get();
  *address = opened->range.address();
  add_allocation({*address, record.bytes, Kind::kIpc, context->device, context, std::move(opened)});
  return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned flags) {
  return cuIpcOpenMemHandle_v2(address, handle, flags);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  CUDASIM_ENTER(kContext | kNoCapture);
  const Allocation* allocation = allocation_at(address);
  if (!allocation || allocation->kind != Kind::kIpc) return CUDA_ERROR_INVALID_VALUE;
  if (--static_cast<IpcImport*>(allocation->resource.get())->opens == 0) remove_allocation(address);
  return CUDA_SUCCESS;
}

CUresult cuImportExternalMemory(CUexternalMemory* handle,
                                const CUDA_EXTERNAL_MEMORY_HANDLE_DESC* description) {
  CUDASIM_TRY(poison(handle));
  CUDASIM_ENTER(kContext);
  if (!description || description->size == 0) return CUDA_ERROR_INVALID_VALUE;
  if (description->type != CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD) return CUDA_ERROR_NOT_SUPPORTED;
  // A successful import takes over the descriptor.
  if (close(description->handle.fd) != 0) return CUDA_ERROR_OPERATING_SYSTEM;
  *handle = external_sizes.add(description->size);
  return CUDA_SUCCESS;
}

// The caller frees the buffer with cuMemFree.
CUresult cuExternalMemoryGetMappedBuffer(CUdeviceptr* address, CUexternalMemory handle,
                                         const CUDA_EXTERNAL_MEMORY_BUFFER_DESC* buffer) {
  CUDASIM_TRY(poison(address));
  CUDASIM_ENTER(kContext);
  const uint64_t* bytes = external_sizes.find(handle);
  if (!bytes) return CUDA_ERROR_INVALID_HANDLE;
  if (!buffer || buffer->offset > *bytes || buffer->size > *bytes - buffer->offset)
    return CUDA_ERROR_INVALID_VALUE;
  return add_import(address, buffer->size, Kind::kLinear, current_context()->device, current_context());
}

CUresult cuExternalMemoryGetMappedMipmappedArray(
    CUmipmappedArray* mipmap, CUexternalMemory handle,
    const CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC* description) {
  CUDASIM_TRY(poison(mipmap));
  CUDASIM_ENTER(kContext);
  if (!external_sizes.find(handle)) return CUDA_ERROR_INVALID_HANDLE;
  if (!description) return CUDA_ERROR_INVALID_VALUE;
  return add_imported_mipmap(mipmap, description->arrayDesc, description->numLevels);
}

CUresult cuDestroyExternalMemory(CUexternalMemory handle) {
  CUDASIM_ENTER(kNothing);
  return external_sizes.remove(handle) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

}  // extern "C"
