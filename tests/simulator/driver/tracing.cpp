#include "driver/tracing.h"

#include <dlfcn.h>

#include <cstdlib>

void cudasim::inject_tool() {
  static std::atomic<bool> done{false};
  const char* path = std::getenv("CUDA_INJECTION64_PATH");
  if (!path || done.exchange(true)) return;
  void* tool = dlopen(path, RTLD_NOW);
  if (void* initialize = tool ? dlsym(tool, "InitializeInjection") : nullptr)
    reinterpret_cast<int (*)()>(initialize)();
}

extern "C" void cudasim_set_tracer(cudasim::Tracer tracer) { cudasim::tracer = tracer; }
