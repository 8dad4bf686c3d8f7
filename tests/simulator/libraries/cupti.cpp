// CUPTI's callback and activity interfaces, as far as a memory tool needs them.
#include <map>
#include <mutex>
#include <vector>

#include "driver/tracing.h"

// After tracing.h, which selects the declarations.
#include <cupti_activity.h>

namespace {

#define NAMED(name) {CUPTI_DRIVER_TRACE_CBID_##name, #name}
const auto& names = *new std::map<uint32_t, const char*>{
    NAMED(cuMemAlloc_v2), NAMED(cuMemAllocPitch_v2), NAMED(cuMemFree_v2), NAMED(cuMemCreate),
    NAMED(cuMemRelease),  NAMED(cuMemMap),           NAMED(cuMemUnmap),   NAMED(cuMemRetainAllocationHandle)};

std::atomic<CUpti_CallbackFunc> subscriber{nullptr};
void* subscriber_data = nullptr;
std::atomic<bool> enabled[CUPTI_DRIVER_TRACE_CBID_SIZE];

std::mutex activity_mutex;
bool memory_activity = false;
CUpti_BuffersCallbackRequestFunc request_buffer = nullptr;
CUpti_BuffersCallbackCompleteFunc complete_buffer = nullptr;
auto& waiting = *new std::vector<CUpti_ActivityMemory4>;
uint64_t clock_ticks = 0;

void report(uint32_t id, const void* parameters, CUresult* result, uint64_t* correlation) {
  if (!enabled[id]) return;
  const CUpti_CallbackData data{.callbackSite = result ? CUPTI_API_EXIT : CUPTI_API_ENTER,
                                .functionName = names.at(id),
                                .functionParams = parameters,
                                .functionReturnValue = result,
                                .correlationData = correlation};
  subscriber.load()(subscriber_data, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
}

}  // namespace

extern "C" {

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void* data) {
  CUpti_CallbackFunc none = nullptr;
  if (!handle) return CUPTI_ERROR_INVALID_PARAMETER;
  if (!subscriber.compare_exchange_strong(none, callback))
    return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  subscriber_data = data;
  *handle = reinterpret_cast<CUpti_SubscriberHandle>(&subscriber);
  cudasim_set_tracer(report);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API || !names.contains(id) || !name)
    return CUPTI_ERROR_INVALID_PARAMETER;
  *name = names.at(id);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain,
                                CUpti_CallbackId id) {
  if (!handle || domain != CUPTI_CB_DOMAIN_DRIVER_API || id >= std::size(enabled))
    return CUPTI_ERROR_INVALID_PARAMETER;
  enabled[id] = enable != 0;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  const std::lock_guard lock(activity_mutex);
  request_buffer = request;
  complete_buffer = complete;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  const std::lock_guard lock(activity_mutex);
  memory_activity |= kind == CUPTI_ACTIVITY_KIND_MEMORY2;
  return CUPTI_SUCCESS;
}

// There is no worker thread, so records wait for cuptiActivityFlushAll.
CUptiResult cuptiActivityFlushPeriod(uint32_t /*milliseconds*/) { return CUPTI_SUCCESS; }

// No order is promised, so the newest record comes first.
CUptiResult cuptiActivityFlushAll(uint32_t /*flags*/) {
  const std::lock_guard lock(activity_mutex);
  if (!request_buffer) return CUPTI_ERROR_INVALID_OPERATION;
  while (!waiting.empty()) {
    uint8_t* buffer = nullptr;
    size_t size = 0, max_records = 0, filled = 0;
    request_buffer(&buffer, &size, &max_records);
    if (!buffer || size < sizeof waiting.back()) waiting.clear();
    for (; !waiting.empty() && filled + sizeof waiting.back() <= size; waiting.pop_back()) {
      std::memcpy(buffer + filled, &waiting.back(), sizeof waiting.back());
      filled += sizeof waiting.back();
    }
    if (buffer) complete_buffer(nullptr, 0, buffer, size, filled);
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t filled, CUpti_Activity** record) {
  uint8_t* next = *record ? reinterpret_cast<uint8_t*>(*record) + sizeof(CUpti_ActivityMemory4) : buffer;
  if (next >= buffer + filled) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

// Stands in for a module that brings a variable to device 0, or takes it away. `name` must stay valid.
void cudasim_load_variable(const char* name, uint64_t address, uint64_t bytes, int loaded) {
  const std::lock_guard lock(activity_mutex);
  if (!memory_activity) return;
  waiting.push_back({.kind = CUPTI_ACTIVITY_KIND_MEMORY2,
                     .memoryOperationType = loaded ? CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION
                                                   : CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE,
                     .memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE_STATIC,
                     .address = address,
                     .bytes = bytes,
                     .timestamp = ++clock_ticks,
                     .name = name});
}

}  // extern "C"
