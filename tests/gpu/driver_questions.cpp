// driver_questions pointers | capture QUERY | activity: prints how the driver behaves. It runs untraced.
#include <cuda.h>
#include <cupti_activity.h>
#include <dlfcn.h>

#include <atomic>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "require.h"

namespace {

constexpr size_t kVirtualBytes = 6 << 20, kGraphBytes = 10 << 20, kLinearBytes = 14 << 20;

// Prints each function for which cuGetProcAddress and dlsym disagree.
void compare_pointers() {
  constexpr auto kLegacy = CU_GET_PROC_ADDRESS_DEFAULT,
                 kPerThread = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  constexpr std::tuple<const char*, int, int, const char*> kFunctions[] = {
      {"cuGetProcAddress", 12000, kLegacy, "cuGetProcAddress_v2"},
      {"cuMemAlloc", 3020, kLegacy, "cuMemAlloc_v2"},
      {"cuMemFree", 3020, kLegacy, "cuMemFree_v2"},
      {"cuMemHostAlloc", 2020, kLegacy, "cuMemHostAlloc"},
      {"cuMemAllocAsync", 11020, kLegacy, "cuMemAllocAsync"},
      {"cuMemAllocAsync", 11020, kPerThread, "cuMemAllocAsync_ptsz"},
      {"cuMemCreate", 10020, kLegacy, "cuMemCreate"},
      {"cuMemMap", 10020, kLegacy, "cuMemMap"},
      {"cuDevicePrimaryCtxReset", 7000, kLegacy, "cuDevicePrimaryCtxReset"}};
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  for (const auto& [name, version, flags, symbol] : kFunctions) {
    void* function = nullptr;
    REQUIRE(cuGetProcAddress(name, &function, version, flags, nullptr));
    if (function != dlsym(driver, symbol)) std::puts(symbol);
  }
}

// Prints the query's result and that of the capture around it.
void query_during_capture(std::string_view query, CUstream stream) {
  CUmemoryPool pool = nullptr;
  REQUIRE(cuDeviceGetDefaultMemPool(&pool, 0));
  REQUIRE(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  size_t bytes = 0, total = 0;
  CUuuid uuid{};
  const CUresult result =
      query == "cuMemGetInfo" ? cuMemGetInfo(&bytes, &total)
      : query == "cuMemPoolGetAttribute"
          ? cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes)
      : query == "cuDeviceGetUuid"
          ? cuDeviceGetUuid(&uuid, 0)
          : cuDeviceGetGraphMemAttribute(0, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &bytes);
  CUgraph graph = nullptr;
  std::printf("%d %d\n", result, cuStreamEndCapture(stream, &graph));
}

void allocate_each_kind(CUstream stream) {
  CUdeviceptr address = 0;
  REQUIRE(cuMemAlloc(&address, kLinearBytes));

  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle handle = 0;
  REQUIRE(cuMemCreate(&handle, kVirtualBytes, &properties, 0));
  REQUIRE(cuMemAddressReserve(&address, kVirtualBytes, 0, 0, 0));
  REQUIRE(cuMemMap(address, kVirtualBytes, 0, handle, 0));
  REQUIRE(cuMemSetAccess(address, kVirtualBytes, &access, 1));

  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  REQUIRE(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  REQUIRE(cuMemAllocAsync(&address, kGraphBytes, stream));
  REQUIRE(cuStreamEndCapture(stream, &graph));
  REQUIRE(cuGraphInstantiate(&executable, graph, 0));
  REQUIRE(cuGraphLaunch(executable, stream));
  REQUIRE(cuStreamSynchronize(stream));
}

std::atomic<void*> cupti;
#define CUPTI(function) (reinterpret_cast<std::add_pointer_t<decltype(function)>>(dlsym(cupti, #function)))

void give_buffer(uint8_t** buffer, size_t* size, size_t* most_records) {
  *size = 1 << 20;
  *buffer = new uint8_t[*size];
  *most_records = 0;
}

void print_records(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t used) {
  for (CUpti_Activity* record = nullptr;
       CUPTI(cuptiActivityGetNextRecord)(buffer, used, &record) == CUPTI_SUCCESS;) {
    if (record->kind != CUPTI_ACTIVITY_KIND_MEMORY2) continue;
    const uint64_t bytes = reinterpret_cast<CUpti_ActivityMemory4*>(record)->bytes;
    if (bytes == kLinearBytes) std::puts("linear");
    if (bytes == kVirtualBytes) std::puts("virtual");
    if (bytes == kGraphBytes) std::puts("graph");
  }
  delete[] buffer;
}

// Prints each kind of allocation for which CUPTI gives a MEMORY2 record.
int report_activity(CUstream stream) {
  cupti = dlopen("libcupti.so.13", RTLD_LAZY);
  int error = cupti ? CUPTI(cuptiActivityRegisterCallbacks)(give_buffer, print_records) : -1;
  if (error == 0) error = CUPTI(cuptiActivityEnable)(CUPTI_ACTIVITY_KIND_MEMORY2);
  if (error != 0) {
    std::fprintf(stderr, "CUPTI does not start: %d\n", error);
    return 1;
  }
  allocate_each_kind(stream);
  REQUIRE(CUPTI(cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
  return 0;
}

}  // namespace

int main(int count, char** words) {
  REQUIRE(count < 2);
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  REQUIRE(cuInit(0));
  REQUIRE(cuDevicePrimaryCtxRetain(&context, 0));
  REQUIRE(cuCtxSetCurrent(context));
  REQUIRE(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  const std::string_view question = words[1];
  if (question == "pointers") compare_pointers();
  if (question == "capture" && count > 2) query_during_capture(words[2], stream);
  return question == "activity" ? report_activity(stream) : 0;
}
