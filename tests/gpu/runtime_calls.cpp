// runtime_calls ACTION...: starts CUDA and then does each action, through the runtime alone. Linked with the
// static runtime, it can be seen only by hooks on the driver.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <chrono>
#include <string_view>
#include <thread>

#include "require.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace {

constexpr size_t kBytes = 64 << 20;  // SIZE in driver_points.py

// As NCCL and PyTorch's expandable segments do.
void create_through_entry_point(bool by_version) {
  void* function = nullptr;
  REQUIRE(by_version ? cudaGetDriverEntryPointByVersion("cuMemCreate", &function, 12000, cudaEnableDefault)
                     : cudaGetDriverEntryPoint("cuMemCreate", &function, cudaEnableDefault));
  REQUIRE(function == nullptr);
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  CUmemGenericAllocationHandle handle = 0;
  REQUIRE(reinterpret_cast<decltype(cuMemCreate)*>(function)(&handle, kBytes, &properties, 0));
}

// The capture outlasts the sampler's period.
void capture_with_allocation() {
  cudaStream_t stream = nullptr;
  cudaGraph_t graph = nullptr;
  void* pointer = nullptr;
  REQUIRE(cudaStreamCreate(&stream));
  REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  REQUIRE(cudaMallocAsync(&pointer, kBytes, stream));
  std::this_thread::sleep_for(std::chrono::milliseconds(2500));
  REQUIRE(cudaFreeAsync(pointer, stream));
  REQUIRE(cudaStreamEndCapture(stream, &graph));
}

// Allocates until the driver refuses, and prints the size of a request and the bytes that were granted.
void fill_device() {
  size_t available = 0, capacity = 0, granted = 0;
  REQUIRE(cudaMemGetInfo(&available, &capacity));
  const size_t request = capacity / 24 >> 21 << 21;
  void* pointer = nullptr;
  cudaError_t result = cudaSuccess;
  while ((result = cudaMalloc(&pointer, request)) == cudaSuccess) granted += request;
  REQUIRE(result != cudaErrorMemoryAllocation);
  REQUIRE(cudaGetLastError() != cudaErrorMemoryAllocation);
  std::printf("%zu %zu\n", request, granted);
  REQUIRE(std::fflush(stdout));
}

}  // namespace

int main(int /*count*/, char** words) {
  void* pointer = nullptr;
  REQUIRE(cudaSetDevice(0));
  REQUIRE(cudaMalloc(&pointer, 2 << 20));  // so that there is a trace even with no action
  while (*++words) {
    const std::string_view action = *words;
    if (action == "malloc") REQUIRE(cudaMalloc(&pointer, kBytes));
    if (action == "host") REQUIRE(cudaMallocHost(&pointer, kBytes));
    if (action == "reset") REQUIRE(cudaDeviceReset());
    if (action == "entry_point") create_through_entry_point(/*by_version=*/false);
    if (action == "entry_point_by_version") create_through_entry_point(/*by_version=*/true);
    if (action == "capture") capture_with_allocation();
    if (action == "fill") fill_device();
    if (action == "linger") std::this_thread::sleep_for(std::chrono::seconds(3));  // for NVML to start
    if (action == "quit") std::_Exit(0);  // before the runtime's tear-down frees anything
  }
}
