// with_driver ROUTE [SEED]: every family of the driver's calls, found by one route. With a seed, a random mix
// of them and of the runtime's calls instead, from several threads that each take another route.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <functional>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "checks.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace {

constexpr size_t kGranule = 2 * kMiB;
using Handle = CUmemGenericAllocationHandle;

thread_local std::string route;
const char* const kRoutes[] = {"link",       "dlsym",       "address",   "address_v2",
                               "per_thread", "entry_point", "by_version"};

template <typename Function>
Function* find(Function* linked, const char* base_name, const char* export_name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* found = reinterpret_cast<void*>(linked);
  if (route == "dlsym") found = dlsym(driver, export_name);
  if (route == "entry_point") OK(cudaGetDriverEntryPoint(base_name, &found, cudaEnableDefault));
  if (route == "by_version")
    OK(cudaGetDriverEntryPointByVersion(base_name, &found, CUDA_VERSION, cudaEnableDefault));
  if (route == "address") {
    using First = CUresult (*)(const char*, void**, int, cuuint64_t);
    OK(reinterpret_cast<First>(dlsym(driver, "cuGetProcAddress"))("cuGetProcAddress", &found, 11030, 0));
    OK(reinterpret_cast<First>(found)(base_name, &found, CUDA_VERSION, 0));
  }
  if (route == "address_v2" || route == "per_thread") {
    OK(cuGetProcAddress("cuGetProcAddress", &found, 12000, 0, nullptr));
    const auto flags =
        route == "per_thread" ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : CU_GET_PROC_ADDRESS_DEFAULT;
    OK(reinterpret_cast<decltype(&cuGetProcAddress)>(found)(base_name, &found, CUDA_VERSION, flags, nullptr));
  }
  CHECK(found);
  return reinterpret_cast<Function*>(found);
}

#define EXPANDED(name) #name
#define CALL(name, ...) OK(find(&(name), #name, EXPANDED(name))(__VA_ARGS__))

CUmemLocation location(int device) {
  return device < 0 ? CUmemLocation{CU_MEM_LOCATION_TYPE_HOST_NUMA, 0}
                    : CUmemLocation{CU_MEM_LOCATION_TYPE_DEVICE, device};
}

Handle create(size_t size, int device) {
  Handle handle = 0;
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                       .location = location(device)};
  CALL(cuMemCreate, &handle, size, &properties, 0);
  return handle;
}

CUdeviceptr reserve(size_t size) {
  CUdeviceptr address = 0;
  CALL(cuMemAddressReserve, &address, size, 0, 0, 0);
  return address;
}

// As NCCL does.
void retain_and_release_twice(CUdeviceptr address, size_t size) {
  Handle handle = 0;
  CALL(cuMemRetainAllocationHandle, &handle, reinterpret_cast<void*>(address));
  CALL(cuMemRelease, handle);
  CALL(cuMemUnmap, address, size);
  CALL(cuMemRelease, handle);
  CALL(cuMemAddressFree, address, size);
}

CUmemoryPool create_pool(int device) {
  CUmemoryPool pool = nullptr;
  const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = location(device)};
  CALL(cuMemPoolCreate, &pool, &properties);
  return pool;
}

// Each takes memory of about `size` and returns what gives it back.
using Undo = std::function<void()>;
const std::function<Undo(size_t size, int device)> kAllocators[] = {
    [](size_t size, int) -> Undo {
      CUdeviceptr address = 0;
      CALL(cuMemAlloc, &address, size);
      return [=] { OK(cudaFree(reinterpret_cast<void*>(address))); };
    },
    [](size_t size, int) -> Undo {
      void* pointer = nullptr;
      OK(cudaMalloc(&pointer, size));
      return [=] { CALL(cuMemFree, reinterpret_cast<CUdeviceptr>(pointer)); };
    },
    [](size_t size, int) -> Undo {
      CUdeviceptr address = 0;
      size_t pitch = 0;
      CALL(cuMemAllocPitch, &address, &pitch, size % 5000 + 1, 9, 4);
      return [=] { CALL(cuMemFree, address); };
    },
    [](size_t size, int) -> Undo {
      CUdeviceptr address = 0;
      CALL(cuMemAllocManaged, &address, size, CU_MEM_ATTACH_GLOBAL);
      return [=] { CALL(cuMemFree, address); };
    },
    [](size_t size, int) -> Undo {
      void *first = nullptr, *second = nullptr, *own = std::malloc(size);
      CALL(cuMemAllocHost, &first, size);
      CALL(cuMemHostAlloc, &second, size + 1, 0);
      CALL(cuMemHostRegister, own, size, 0);
      return [=] {
        CALL(cuMemFreeHost, first);
        CALL(cuMemFreeHost, second);
        CALL(cuMemHostUnregister, own);
        std::free(own);
      };
    },
    [](size_t size, int) -> Undo {
      CUarray flat = nullptr, solid = nullptr;
      CUmipmappedArray mipmap = nullptr;
      const CUDA_ARRAY_DESCRIPTOR plane{size % 300 + 1, 17, CU_AD_FORMAT_HALF, 4};
      const CUDA_ARRAY3D_DESCRIPTOR box{size % 100 + 1, 12, 5, CU_AD_FORMAT_FLOAT, 2, 0};
      CALL(cuArrayCreate, &flat, &plane);
      CALL(cuArray3DCreate, &solid, &box);
      CALL(cuMipmappedArrayCreate, &mipmap, &box, 3);
      return [=] {
        CALL(cuArrayDestroy, flat);
        CALL(cuArrayDestroy, solid);
        CALL(cuMipmappedArrayDestroy, mipmap);
      };
    },
    [](size_t size, int) -> Undo {
      CUdeviceptr address = 0;
      CALL(cuMemAllocAsync, &address, size, nullptr);
      return [=] {
        CALL(cuMemFreeAsync, address, nullptr);
        if (size % 2) CALL(cuStreamSynchronize, nullptr);
      };
    },
    [](size_t size, int device) -> Undo {
      CUdeviceptr address = 0;
      CUmemoryPool pool = create_pool(size % 2 ? device : -1);
      CALL(cuMemAllocFromPoolAsync, &address, size, pool, nullptr);
      return [=] {
        CALL(cuMemPoolDestroy, pool);
        CALL(cuMemFree, address);
      };
    },
    [](size_t size, int device) -> Undo {
      const CUdeviceptr address = reserve(kGranule);
      CALL(cuMemMap, address, kGranule, 0, create(kGranule, size % 2 ? device : -1), 0);
      return [=] { retain_and_release_twice(address, kGranule); };
    },
    // Released while mapped, and two mappings that one call undoes.
    [](size_t, int device) -> Undo {
      const CUdeviceptr address = reserve(64 * kGranule);
      for (const size_t part : {0, 1}) {
        const Handle handle = create(kGranule, device);
        CALL(cuMemMap, address + part * kGranule, kGranule, 0, handle, 0);
        CALL(cuMemRelease, handle);
      }
      return [=] {
        CALL(cuMemUnmap, address, 2 * kGranule);
        CALL(cuMemAddressFree, address, 64 * kGranule);
      };
    },
    [](size_t size, int device) -> Undo {
      CUgraph graph = nullptr;
      CUgraphNode node = nullptr;
      CUgraphExec executable = nullptr;
      CUgraphNodeParams parameters{.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC};
      parameters.alloc = {
          .poolProps = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = location(device)},
          .bytesize = size};
      CALL(cuGraphCreate, &graph, 0);
      if (size % 2) {
        CUDA_MEM_ALLOC_NODE_PARAMS older{.poolProps = parameters.alloc.poolProps, .bytesize = size};
        CALL(cuGraphAddMemAllocNode, &node, graph, nullptr, 0, &older);
        parameters.alloc.dptr = older.dptr;
      } else {
        CALL(cuGraphAddNode, &node, graph, nullptr, nullptr, 0, &parameters);
      }
      CALL(cuGraphInstantiateWithFlags, &executable, graph, 0);
      CALL(cuGraphLaunch, executable, nullptr);
      return [=, address = parameters.alloc.dptr] {
        CALL(cuMemFree, address);
        CALL(cuGraphExecDestroy, executable);
        CALL(cuGraphDestroy, graph);
        CALL(cuDeviceGraphMemTrim, device);
      };
    },
};

void each_allocator(int device) {
  for (const auto& allocate : kAllocators) {
    for (const size_t size : {3 * kMiB, 3 * kMiB + 1}) {
      const Undo undo = allocate(size, device);
      CHECKPOINT();
      undo();
      CHECKPOINT();
    }
  }
}

// Memory that outlives its handle because something else refers to it.
void shared_memory() {
  const Handle exported = create(kGranule, 0);
  Handle imported = 0;
  int file = -1;
  CALL(cuMemExportToShareableHandle, &file, exported, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  CALL(cuMemImportFromShareableHandle, &imported, reinterpret_cast<void*>(file),
       CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  close(file);
  const CUdeviceptr address = reserve(kGranule);
  CALL(cuMemMap, address, kGranule, 0, imported, 0);
  CHECKPOINT();
  retain_and_release_twice(address, kGranule);
  CHECKPOINT();

  CUarray deferred = nullptr;
  const CUDA_ARRAY3D_DESCRIPTOR shape{64, 64, 0, CU_AD_FORMAT_FLOAT, 1, CUDA_ARRAY3D_DEFERRED_MAPPING};
  CALL(cuArray3DCreate, &deferred, &shape);
  CUarrayMapInfo operation{.resourceType = CU_RESOURCE_TYPE_ARRAY,
                           .resource = {.array = deferred},
                           .memOperationType = CU_MEM_OPERATION_TYPE_MAP,
                           .memHandle = {exported},
                           .deviceBitMask = 1};
  CALL(cuMemMapArrayAsync, &operation, 1, nullptr);
  CALL(cuMemRelease, exported);
  CHECKPOINT();
  CALL(cuArrayDestroy, deferred);
  CHECKPOINT();
}

void multicast() {
  Handle group = 0;
  const CUmulticastObjectProp properties{.numDevices = 1, .size = 2 * kGranule};
  CALL(cuMulticastCreate, &group, &properties);
  CALL(cuMulticastAddDevice, group, 0);
  for (const size_t offset : {size_t{0}, kGranule}) {
    const Handle member = create(kGranule, 0);
    CALL(cuMulticastBindMem, group, offset, member, 0, kGranule, 0);
    CALL(cuMemRelease, member);
  }
  CHECKPOINT();
  CALL(cuMulticastUnbind, group, 0, kGranule, kGranule);
  CHECKPOINT();
  CALL(cuMemRelease, group);
  CHECKPOINT();
}

void contexts(int device) {
  CUcontext own = nullptr, primary = nullptr;
  CUdeviceptr address = 0;
  CALL(cuMemAlloc, &address, 555);
  CALL(cuCtxCreate, &own, nullptr, 0, device);
  for (size_t i = 0; i < 4; ++i) kAllocators[i](7777, device);
  create(kGranule, device);
  CHECKPOINT();
  CALL(cuCtxDestroy, own);
  CHECKPOINT();
  CALL(cuCtxCreate, &own, nullptr, 0, device);
  CALL(cuMemAlloc, &address, 888);
  CALL(cuCtxDetach, own);
  CHECKPOINT();
  // The runtime holds the first reference.
  CALL(cuDevicePrimaryCtxRetain, &primary, device);
  CALL(cuDevicePrimaryCtxRelease, device);
  CHECKPOINT();
  CALL(cuDevicePrimaryCtxRelease, device);
  CHECKPOINT();
  CALL(cuDevicePrimaryCtxRetain, &primary, device);
  CALL(cuMemAlloc, &address, 666);
  CHECKPOINT();
  CALL(cuDevicePrimaryCtxReset, device);
  CHECKPOINT();
}

void random_mix(unsigned seed, int devices) {
  std::vector<std::vector<Undo>> held(std::size(kRoutes));
  for (unsigned round = 0; round < 20; ++round) {
    std::vector<std::thread> threads;
    for (size_t number = 0; number < held.size(); ++number) {
      threads.emplace_back([&, number] {
        std::seed_seq seeds{seed, round, static_cast<unsigned>(number)};
        std::mt19937 random(seeds);
        route = kRoutes[number];
        std::vector<Undo>& mine = held[(number + round) % held.size()];
        for (int turn = 0; turn < 100; ++turn) {
          const int device = static_cast<int>(random() % devices);
          OK(cudaSetDevice(device));
          if (random() % 40 >= mine.size()) {
            mine.push_back(kAllocators[random() % std::size(kAllocators)](random() % (3 * kMiB) + 1, device));
          } else {
            std::swap(mine[random() % mine.size()], mine.back());
            mine.back()();
            mine.pop_back();
          }
          if (random() % 4 == 0) std::this_thread::yield();
        }
      });
    }
    for (std::thread& thread : threads) thread.join();
    CHECKPOINT();
  }
}

}  // namespace

int main(int argc, char** argv) {
  int devices = 0, has_multicast = 0;
  route = argv[1];
  OK(cudaGetDeviceCount(&devices));
  OK(cudaSetDevice(devices - 1));
  if (argc > 2) {
    random_mix(std::stoul(argv[2]), devices);
    return 0;
  }
  each_allocator(devices - 1);
  shared_memory();
  OK(cuDeviceGetAttribute(&has_multicast, CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED, 0));
  if (has_multicast) multicast();
  contexts(devices - 1);
}
