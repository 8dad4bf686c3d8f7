// What the driver does for tools: it loads one at start-up, and tells CUPTI of calls.
#pragma once

#include "driver/driver.h"

// After driver.h, which selects the declarations.
#include <cupti_driver_cbid.h>
#include <generated_cuda_meta.h>

// Opens an exported function. While CUPTI listens, it calls the function again between the two reports.
#define CUDASIM_TRACED(name, ...)                                                         \
  if (const cudasim::Tracer tracer = cudasim::tracer; tracer && !cudasim::being_traced) { \
    const name##_params parameters{__VA_ARGS__};                                          \
    uint64_t correlation = 0;                                                             \
    tracer(CUPTI_DRIVER_TRACE_CBID_##name, &parameters, nullptr, &correlation);           \
    cudasim::being_traced = true;                                                         \
    CUresult result = name(__VA_ARGS__);                                                  \
    cudasim::being_traced = false;                                                        \
    tracer(CUPTI_DRIVER_TRACE_CBID_##name, &parameters, &result, &correlation);           \
    return result;                                                                        \
  }

namespace cudasim {

// `result` is null on entry.
using Tracer = void (*)(uint32_t id, const void* parameters, CUresult* result, uint64_t* correlation);
inline std::atomic<Tracer> tracer{nullptr};
inline thread_local bool being_traced = false;

void inject_tool();  // Without the lock.

}  // namespace cudasim

extern "C" void cudasim_set_tracer(cudasim::Tracer tracer);
