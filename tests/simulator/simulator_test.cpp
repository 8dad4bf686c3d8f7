// Checks the simulator against the rules in NVIDIA's headers, since every other test trusts it.
#include "simulator.h"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

struct NvmlProcess {
  unsigned pid;
  unsigned long long bytes;
  unsigned instances[2];
};

extern "C" {
int nvmlInit_v2();
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** device);
int nvmlDeviceGetComputeRunningProcesses_v3(void* device, unsigned* count, NvmlProcess* processes);
}

namespace {

constexpr uint64_t kMiB = 1 << 20;
constexpr uint64_t kCapacity = 64 * kMiB;
constexpr CUmemLocation kDevice{CU_MEM_LOCATION_TYPE_DEVICE, 0};

// Functions rather than bare EXPECT_EQ, whose expansions would dominate the time to compile and lint this
// file.
void expect(uint64_t actual, uint64_t expected, int line = __builtin_LINE()) {
  EXPECT_EQ(actual, expected) << "line " << line;
}
void ok(int status, int line = __builtin_LINE()) { expect(status, 0, line); }
void expect_held(uint64_t bytes, int line = __builtin_LINE()) {
  expect(cudasim_device_bytes(0), bytes, line);
}

void* lookup(const char* name, int version, cuuint64_t flags = 0) {
  void* function = &function;
  ok(cuGetProcAddress(name, &function, version, flags, nullptr));
  return function;
}

void* exported(const char* name) {
  void* function = dlsym(RTLD_DEFAULT, name);
  EXPECT_NE(function, nullptr) << name;
  return function;
}

CUmemGenericAllocationHandle create(uint64_t bytes, CUmemLocation location = kDevice) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  properties.location = location;
  CUmemGenericAllocationHandle handle = 0;
  ok(cuMemCreate(&handle, bytes, &properties, 0));
  return handle;
}

TEST(Lookup, GivesTheNewestAbiThatIsNotNewerThanTheVersion) {
  EXPECT_EQ(lookup("cuMemAlloc", 3010), exported("cuMemAlloc"));
  EXPECT_EQ(lookup("cuMemAlloc", 13000), exported("cuMemAlloc_v2"));
  EXPECT_EQ(lookup("cuCtxCreate", 12040), exported("cuCtxCreate_v3"));
  EXPECT_EQ(lookup("cuDevicePrimaryCtxReset", 7000), exported("cuDevicePrimaryCtxReset"));
  EXPECT_EQ(lookup("cuGetProcAddress", 11030), exported("cuGetProcAddress"));
  EXPECT_EQ(lookup("cuGetProcAddress", 12000), exported("cuGetProcAddress_v2"));
}

TEST(Lookup, GivesThePerThreadTwinIfThereIsOne) {
  EXPECT_EQ(lookup("cuMemAllocAsync", 11020, 1), exported("cuMemAllocAsync"));
  EXPECT_EQ(lookup("cuMemAllocAsync", 11020, 2), exported("cuMemAllocAsync_ptsz"));
  EXPECT_EQ(lookup("cuMemAlloc", 11020, 2), exported("cuMemAlloc_v2"));
}

TEST(Lookup, SaysWhyItFoundNothing) {
  void* function = &function;
  CUdriverProcAddressQueryResult outcome{};
  ok(cuGetProcAddress("cuMemAlloc_v2", &function, 13000, 0, &outcome));
  EXPECT_EQ(function, nullptr);
  expect(outcome, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
  ok(cuGetProcAddress("cuMemAllocAsync", &function, 11010, 0, &outcome));
  expect(outcome, CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
  expect(cuGetProcAddress("cuInit", &function, CUDA_VERSION + 10, 0, nullptr), CUDA_ERROR_INVALID_VALUE);
}

class Simulator : public testing::Test {
 protected:
  void SetUp() override {
    cudasim_set_capacity(0, kCapacity);
    ok(cudaSetDevice(0));
    ok(cudaStreamCreate(&stream));
  }

  void TearDown() override {
    ok(cudaDeviceSynchronize());
    ok(cudaDeviceGraphMemTrim(0));
    ok(cudaDeviceReset());
    expect_held(0);
    expect(cudasim_pinned_bytes() + cudasim_managed_bytes(), 0);
    cudaGetLastError();
  }

  cudaStream_t stream = nullptr;
  void* first = nullptr;
  void* second = nullptr;
};

TEST_F(Simulator, ReusesFreedAddressesAndRefusesADoubleFree) {
  ok(cudaMalloc(&first, 1000));
  ok(cudaFree(first));
  expect(cudaFree(first), cudaErrorInvalidValue);
  ok(cudaMalloc(&second, 1000));
  EXPECT_EQ(first, second);
  expect_held(1000);
}

TEST_F(Simulator, RunsOutOfMemoryAndPoisonsTheOutput) {
  ok(cudaMalloc(&first, kCapacity));
  expect(cudaMalloc(&second, 1), cudaErrorMemoryAllocation);
  EXPECT_NE(second, nullptr);
  expect(cudaMalloc(&second, SIZE_MAX), cudaErrorMemoryAllocation);
  expect(cudaGetLastError(), cudaErrorMemoryAllocation);
  ok(cudaGetLastError());
  expect(cudasim_peak_device_bytes(0), kCapacity);
}

TEST_F(Simulator, ResetFreesWhatBelongsToTheContextAndNothingElse) {
  const cudaChannelFormatDesc floats{32, 0, 0, 0, cudaChannelFormatKindFloat};
  cudaPitchedPtr volume{};
  cudaMipmappedArray_t mipmap = nullptr;
  char registered[100];
  ok(cudaMalloc3D(&volume, {100, 3, 2}));
  ok(cudaMallocMipmappedArray(&mipmap, &floats, {4, 4, 0}, 9));
  ok(cudaMallocManaged(&first, 2 * kCapacity));
  ok(cudaMallocHost(&first, 1000));
  ok(cudaHostRegister(registered, sizeof registered, 0));
  expect(cudaHostRegister(registered + 50, 1, 0), cudaErrorHostMemoryAlreadyRegistered);
  expect_held(volume.pitch * 6 + (16 + 4 + 1) * sizeof(float));
  expect(cudasim_pinned_bytes(), 1100);
  const auto handle = create(4 * kMiB);
  ok(cudaMallocAsync(&second, 2 * kMiB, stream));
  ok(cudaDeviceReset());
  expect_held(6 * kMiB);
  expect(cudasim_pinned_bytes() + cudasim_managed_bytes(), 0);
  ok(cudaFree(second));
  ok(cuMemRelease(handle));
}

TEST_F(Simulator, OnlyTheLastReleaseResetsThePrimaryContext) {
  CUcontext primary = nullptr;
  ok(cudaMalloc(&first, 100));
  ok(cuDevicePrimaryCtxRetain(&primary, 0));
  ok(cuDevicePrimaryCtxRelease(0));
  expect_held(100);
  ok(cuDevicePrimaryCtxRelease(0));
  expect_held(0);
  ok(cudaMalloc(&first, 200));
  ok(cuDevicePrimaryCtxReset(0));
  ok(cudaMalloc(&first, 300));
  expect_held(300);
}

TEST_F(Simulator, TheRuntimeAllocatesInTheCallersContextAndDoesNotResetIt) {
  CUcontext own = nullptr;
  ok(cudaMalloc(&first, 100));
  ok(cuCtxCreate(&own, nullptr, 0, 0));
  ok(cudaMalloc(&second, 20));
  ok(cudaDeviceReset());
  expect_held(120);
  ok(cuCtxDestroy(own));
  expect_held(100);
}

TEST_F(Simulator, VirtualMemoryLivesWhileMappedOrReferenced) {
  CUdeviceptr address = 0;
  ok(cuMemAddressReserve(&address, 2 * kCapacity, 0, 0, 0));
  const auto handle = create(2 * kMiB);
  ok(cuMemMap(address, 2 * kMiB, 0, handle, 0));
  ok(cuMemRelease(handle));
  expect(cuMemRelease(handle), CUDA_ERROR_INVALID_VALUE);
  CUmemGenericAllocationHandle retained = 0;
  ok(cuMemRetainAllocationHandle(&retained, reinterpret_cast<void*>(address + 1)));
  expect(retained, handle);
  ok(cuMemUnmap(address, 2 * kMiB));
  expect_held(2 * kMiB);
  ok(cuMemRelease(retained));
  expect_held(0);
  ok(cuMemAddressFree(address, 2 * kCapacity));
}

TEST_F(Simulator, AnImportedHandleNeedsItsOwnRelease) {
  const auto handle = create(2 * kMiB, {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0});
  int file = -1;
  CUmemGenericAllocationHandle imported = 0;
  ok(cuMemExportToShareableHandle(&file, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
  ok(cuMemImportFromShareableHandle(&imported, reinterpret_cast<void*>(intptr_t{file}),
                                    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
  ok(close(file));
  ok(cuMemRelease(handle));
  expect(cudasim_pinned_bytes(), 2 * kMiB);
  expect_held(0);
  ok(cuMemRelease(imported));
}

TEST_F(Simulator, APoolKeepsItsThresholdAndOutlivesItsHandle) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  cudaMemPool_t pool = nullptr;
  uint64_t value = 4 * kMiB;
  ok(cudaMemPoolCreate(&pool, &properties));
  ok(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &value));
  ok(cudaMallocFromPoolAsync(&first, 8 * kMiB, pool, stream));
  ok(cudaMallocFromPoolAsync(&second, 100, pool, stream));
  ok(cudaFreeAsync(first, stream));
  ok(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &value));
  expect(value, 10 * kMiB);
  ok(cudaStreamSynchronize(stream));
  expect_held(4 * kMiB);
  ok(cudaMemPoolTrimTo(pool, 0));
  ok(cudaMemPoolDestroy(pool));
  expect_held(2 * kMiB);
  ok(cudaFree(second));
  expect_held(0);
}

TEST_F(Simulator, ACapturedAllocationTakesMemoryAtLaunch) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  ok(cudaMallocAsync(&first, 8 * kMiB, stream));
  ok(cudaFreeAsync(first, stream));
  ok(cudaMallocAsync(&second, 2 * kMiB, stream));
  ok(cudaStreamEndCapture(stream, &graph));
  expect_held(0);
  for (const int flags : {0, int{cudaGraphInstantiateFlagAutoFreeOnLaunch}}) {
    ok(cudaGraphInstantiate(&executable, graph, flags));
    ok(cudaGraphLaunch(executable, stream));
    expect(cudaGraphLaunch(executable, stream), flags ? cudaSuccess : cudaErrorInvalidValue);
    expect_held(8 * kMiB);
    ok(cudaGraphExecDestroy(executable));
    ok(cudaDeviceGraphMemTrim(0));
    expect_held(2 * kMiB);
    ok(cudaFree(second));
  }
  ok(cudaGraphDestroy(graph));
}

TEST_F(Simulator, AGlobalCaptureForbidsUnsafeCallsOnEveryThreadThatIsNotRelaxed) {
  const uint64_t before = cudasim_capture_violations();
  ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  std::thread([&] {
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    ok(cudaThreadExchangeStreamCaptureMode(&mode));
    ok(cudaMalloc(&first, 100));
    expect(cudasim_capture_violations(), before);
    ok(cudaThreadExchangeStreamCaptureMode(&mode));
    expect(cudaMalloc(&second, 100), cudaErrorStreamCaptureUnsupported);
  }).join();
  expect(cudaStreamQuery(nullptr), cudaErrorStreamCaptureImplicit);
  cudaGraph_t graph = nullptr;
  expect(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
  expect(cudasim_capture_violations(), before + 2);
}

TEST_F(Simulator, HeldEventsArePendingUntilSynchronisedOrReleased) {
  cudaEvent_t events[2];
  cudasim_hold_events(1);
  for (cudaEvent_t& event : events) {
    ok(cudaEventCreate(&event));
    ok(cudaEventRecord(event, stream));
  }
  ok(cudaEventSynchronize(events[0]));
  ok(cudaEventQuery(events[0]));
  expect(cudaEventQuery(events[1]), cudaErrorNotReady);
  cudasim_hold_events(0);
  ok(cudaEventQuery(events[1]));
}

TEST_F(Simulator, SmallCopiesSurviveUntilTheNextKernel) {
  int value = 7;
  int copy = 0;
  ok(cudaMalloc(&first, sizeof value));
  ok(cudaMemcpy(first, &value, sizeof value, cudaMemcpyHostToDevice));
  ok(cudaMemcpy(&copy, first, sizeof value, cudaMemcpyDeviceToHost));
  expect(copy, 7);
  ok(cudaLaunchKernel(nullptr, {}, {}, nullptr, 0, stream));
  ok(cudaMemcpy(&copy, first, sizeof value, cudaMemcpyDeviceToHost));
  expect(copy, 0);
}

// The exporter is this program run afresh, because a child forked after cuInit cannot use CUDA.
TEST_F(Simulator, IpcOpensCountReferencesAndCostNothing) {
  cudaIpcMemHandle_t handle{};
  if (const char* pipe_end = getenv("IPC_EXPORT_TO")) {
    ok(cudaMalloc(&first, kMiB));
    ok(cudaIpcGetMemHandle(&handle, first));
    expect(write(std::stoi(pipe_end), &handle, sizeof handle), sizeof handle);
    return;
  }
  int ends[2];
  ok(pipe(ends));
  if (fork() == 0) {
    if (cudaMalloc(&first, 1) != cudaErrorInitializationError) _exit(1);
    std::string variable = "IPC_EXPORT_TO=" + std::to_string(ends[1]);
    char* environment[] = {variable.data(), nullptr};
    execle("/proc/self/exe", "exporter", "--gtest_filter=*.Ipc*", "--gtest_brief", nullptr, environment);
    _exit(1);
  }
  close(ends[1]);
  expect(read(ends[0], &handle, sizeof handle), sizeof handle);
  close(ends[0]);
  wait(nullptr);
  ok(cudaIpcOpenMemHandle(&first, handle, cudaIpcMemLazyEnablePeerAccess));
  ok(cudaIpcOpenMemHandle(&second, handle, cudaIpcMemLazyEnablePeerAccess));
  EXPECT_EQ(first, second);
  expect_held(0);
  ok(cudaIpcCloseMemHandle(first));
  ok(cudaIpcCloseMemHandle(first));
  expect(cudaIpcCloseMemHandle(first), cudaErrorInvalidValue);
}

TEST_F(Simulator, NvmlListsThisProcessAndTheOther) {
  cudasim_set_other_process_bytes(0, kCapacity - 100);
  ok(cudaMalloc(&first, 100));
  expect(cudaMalloc(&second, 1), cudaErrorMemoryAllocation);
  void* device = nullptr;
  unsigned count = 0;
  NvmlProcess processes[2] = {};
  ok(nvmlInit_v2());
  ok(nvmlDeviceGetHandleByIndex_v2(0, &device));
  expect(nvmlDeviceGetComputeRunningProcesses_v3(device, &count, nullptr), /*insufficient size*/ 7);
  ok(nvmlDeviceGetComputeRunningProcesses_v3(device, &count, processes));
  expect(processes[0].bytes, kCapacity - 100);
  expect(processes[1].pid, getpid());
  expect(processes[1].bytes, 100);
  cudasim_set_other_process_bytes(0, 0);
}

}  // namespace
