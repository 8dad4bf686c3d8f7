#include "preload/sources/nvtx/nvtx.h"

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "preload/core/recording.h"
#include "preload/dumps/dump_schedule.h"
#include "preload/platform/export.h"
#include "preload/platform/process.h"
#include "preload/platform/shield.h"
#include "preload/sources/ranges.h"

namespace gpumemtrace::nvtx {
namespace {

constexpr const char* kSlotVariable = "NVTX_INJECTION64_PATH";

// Of one thread.
struct PushedRanges {
  std::vector<OpenRange> open;
};

std::string narrow(const char* text) { return text ? text : ""; }

std::string narrow(const wchar_t* text) {
  std::string narrowed;
  for (; text && *text; ++text) narrowed += *text < 0x80 ? static_cast<char>(*text) : '?';
  return narrowed;
}

std::string narrow(const nvtxEventAttributes_t* event) {
  if (event && event->messageType == NVTX_MESSAGE_TYPE_ASCII) return narrow(event->message.ascii);
  if (event && event->messageType == NVTX_MESSAGE_TYPE_UNICODE) return narrow(event->message.unicode);
  const bool registered =
      event && event->messageType == NVTX_MESSAGE_TYPE_REGISTERED && event->message.registered;
  return registered ? *reinterpret_cast<const std::string*>(event->message.registered) : "";
}

// NVIDIA's libraries wrap each of their calls in a range, which would drown the job's own.
bool is_noisy(const void* domain) {
  constexpr std::string_view kLibraries[] = {"nccl", "cublas", "cudnn", "cccl", "cufile", "nvshmem"};
  if (!domain) return false;
  const std::string name = keyword(*static_cast<const std::string*>(domain));
  return std::any_of(std::begin(kLibraries), std::end(kLibraries),
                     [&](auto library) { return name.starts_with(library); });
}

OpenRange begin(const void* domain, std::string name, uint64_t id = 0) {
  const std::string_view wanted = settings().step_name;
  if (settings().step_on == Settings::StepOn::nvtx &&
      (wanted.ends_with('*') ? name.starts_with(wanted.substr(0, wanted.size() - 1)) : name == wanted)) {
    check_rank();
    part<dumps::DumpSchedule>().mark();
  }
  return is_noisy(domain) ? OpenRange{domain} : begin_range(domain, std::move(name), id);
}

template <typename Message>
void mark(const void* domain, Message message) {
  shielded([&] { end_range(begin(domain, narrow(message))); });
}

// Push and pop return what NVTX itself does without a tool.
template <typename Message>
int push(const void* domain, Message message) {
  shielded([&] {
    auto& ranges = per_thread<PushedRanges>().open;
    if (ranges.size() == kMaxOpenRanges) ranges.erase(ranges.begin());
    ranges.push_back(begin(domain, narrow(message)));
  });
  return NVTX_NO_PUSH_POP_TRACKING;
}

int pop(const void* domain) {
  shielded([&] {
    auto& ranges = per_thread<PushedRanges>().open;
    const auto range =
        std::find_if(ranges.rbegin(), ranges.rend(), [&](const auto& r) { return r.owner == domain; });
    if (range == ranges.rend()) return;
    end_range(*range);
    ranges.erase(std::next(range).base());
  });
  return NVTX_NO_PUSH_POP_TRACKING;
}

template <typename Message>
nvtxRangeId_t start(const void* domain, Message message) {
  nvtxRangeId_t id = 0;
  shielded([&] {
    const std::lock_guard lock(part<NvtxSource>().mutex);
    auto& started = part<NvtxSource>().started;
    if (started.size() == kMaxOpenRanges) started.erase(started.begin());
    id = ++part<NvtxSource>().latest_id;
    started.emplace(id, begin(domain, narrow(message), id));
  });
  return id;
}

void end(const void* /*domain*/, nvtxRangeId_t id) {
  shielded([&] {
    const std::lock_guard lock(part<NvtxSource>().mutex);
    if (const auto range = part<NvtxSource>().started.extract(id)) end_range(range.mapped(), id);
  });
}

template <typename Message>
const void* intern(const void* /*domain*/, Message text) {
  const std::string* interned = nullptr;
  shielded([&] {
    const std::lock_guard lock(part<NvtxSource>().mutex);
    interned = &*part<NvtxSource>().texts.insert(narrow(text)).first;
  });
  return interned;
}

// XLA takes a handle for its domain as a sign that a profiler is attached, and then sends its annotations
// there and no longer to its own profiler. Null is what it gets without a tool.
template <typename Message>
const void* create_domain(Message name) {
  bool is_declined = true;
  shielded([&] { is_declined = narrow(name) == "TSL"; });
  return is_declined ? nullptr : intern(nullptr, name);
}

// The same function for the default domain, which takes no such argument.
template <auto function, typename... Arguments>
auto undomained(Arguments... arguments) {
  return function(nullptr, arguments...);
}

using Narrow = const char*;
using Wide = const wchar_t*;
using Attributes = const nvtxEventAttributes_t*;

class FunctionSlots {
 public:
  FunctionSlots(const NvtxExportTableCallbacks& callbacks, NvtxCallbackModule module) {
    if (!callbacks.GetModuleFunctionTable(module, &table_, &size_)) table_ = nullptr;
  }

  template <typename Function>
  void fill(unsigned id, Function* function) const {
    if (table_ && id < size_ && table_[id])
      *table_[id] = reinterpret_cast<NvtxFunctionPointer>(reinterpret_cast<void*>(function));
  }

 private:
  NvtxFunctionTable table_ = nullptr;
  unsigned size_ = 0;
};

void fill_slots(const NvtxExportTableCallbacks& callbacks) {
  const FunctionSlots core(callbacks, NVTX_CB_MODULE_CORE);
  core.fill(NVTX_CBID_CORE_MarkA, &undomained<mark<Narrow>, Narrow>);
  core.fill(NVTX_CBID_CORE_MarkW, &undomained<mark<Wide>, Wide>);
  core.fill(NVTX_CBID_CORE_MarkEx, &undomained<mark<Attributes>, Attributes>);
  core.fill(NVTX_CBID_CORE_RangePushA, &undomained<push<Narrow>, Narrow>);
  core.fill(NVTX_CBID_CORE_RangePushW, &undomained<push<Wide>, Wide>);
  core.fill(NVTX_CBID_CORE_RangePushEx, &undomained<push<Attributes>, Attributes>);
  core.fill(NVTX_CBID_CORE_RangePop, &undomained<pop>);
  core.fill(NVTX_CBID_CORE_RangeStartA, &undomained<start<Narrow>, Narrow>);
  core.fill(NVTX_CBID_CORE_RangeStartW, &undomained<start<Wide>, Wide>);
  core.fill(NVTX_CBID_CORE_RangeStartEx, &undomained<start<Attributes>, Attributes>);
  core.fill(NVTX_CBID_CORE_RangeEnd, &undomained<end, nvtxRangeId_t>);

  const FunctionSlots domains(callbacks, NVTX_CB_MODULE_CORE2);
  domains.fill(NVTX_CBID_CORE2_DomainMarkEx, &mark<Attributes>);
  domains.fill(NVTX_CBID_CORE2_DomainRangePushEx, &push<Attributes>);
  domains.fill(NVTX_CBID_CORE2_DomainRangePop, &pop);
  domains.fill(NVTX_CBID_CORE2_DomainRangeStartEx, &start<Attributes>);
  domains.fill(NVTX_CBID_CORE2_DomainRangeEnd, &end);
  domains.fill(NVTX_CBID_CORE2_DomainRegisterStringA, &intern<Narrow>);
  domains.fill(NVTX_CBID_CORE2_DomainRegisterStringW, &intern<Wide>);
  domains.fill(NVTX_CBID_CORE2_DomainCreateA, &create_domain<Narrow>);
  domains.fill(NVTX_CBID_CORE2_DomainCreateW, &create_domain<Wide>);
}

}  // namespace

void NvtxSource::claim_injection_slot() {
  if (!settings().nvtx) return;
  const auto own = module_at(reinterpret_cast<uintptr_t>(&fill_slots));
  if (!own) return;
  const char* holder = std::getenv(kSlotVariable);
  displaced_ = holder && *holder && holder != own->code->path;
  if (!displaced_) setenv(kSlotVariable, own->code->path.c_str(), /*overwrite=*/1);
}

void NvtxSource::report_if_displaced(Recorder& recorder) const {
  if (displaced_)
    recorder.notice("nvtx", std::string(kSlotVariable) +
                                " names another tool, so NVTX markers are not seen; unset it to record them");
  if (!settings().nvtx && settings().step_on == Settings::StepOn::nvtx)
    recorder.notice("nvtx",
                    "GPUMEMTRACE_NVTX is off, so the markers that GPUMEMTRACE_STEP_ON names are not seen");
}

}  // namespace gpumemtrace::nvtx

extern "C" GPUMEMTRACE_EXPORT int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_export_table) {
  // The variable may be inherited from a process that had it on. After a zero, NVTX goes on without a tool.
  if (!gpumemtrace::settings().nvtx) return 0;
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(get_export_table(NVTX_ETID_CALLBACKS));
  if (callbacks) gpumemtrace::nvtx::fill_slots(*callbacks);
  return 1;
}
