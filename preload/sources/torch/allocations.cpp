#include "preload/sources/torch/allocations.h"

#include "preload/dumps/triggers.h"
#include "preload/platform/memo.h"
#include "preload/platform/shield.h"
#include "preload/sources/python/cycles.h"
#include "preload/sources/torch/block_context.h"
#include "preload/sources/torch/block_roles.h"
#include "preload/sources/torch/ipc.h"
#include "preload/sources/torch/model_calls.h"
#include "preload/sources/torch/model_inputs.h"
#include "preload/sources/torch/python_caller.h"
#include "preload/sources/torch/variable_search.h"
#include "preload/stacks/capture.h"

namespace gpumemtrace::torch {
namespace {

// The two are apart, because ever-new shapes would multiply the sites.
struct AllocationMemos {
  InputWatch inputs;
  Memo<Numbered<SiteId>, 1 << 13> sites;
  Memo<Numbered<ContextId>, 1 << 14> contexts;
  BlockContext::Draft draft;
};

}  // namespace

[[gnu::hot, gnu::flatten]] void record_allocation(Recorder& recorder, const AllocatorEntry& entry) {
  const bool wants_context = settings().context;
  auto& roles = part<BlockRoles>();
  auto& memos = per_thread<AllocationMemos>();
  roles.expect(entry.address);
  const Allocation block = entry.allocation(recorder);

  const PythonCaller caller = find_python_caller();
  const BlockContext sources = wants_context ? BlockContext::take(recorder, caller.module) : BlockContext();
  Numbered<ContextId>& context = memos.contexts[sources.key()];
  const Origin origin = allocation_origin(/*python_is_captured=*/true);
  Numbered<SiteId>& site = memos.sites[origin.key()];

  const dumps::Activity* activity = caller.frames ? &caller.frames->activity : nullptr;
  part<dumps::DumpTriggers>().before_allocation(activity);
  if (activity) look_for_model_call(recorder, activity->outer_call);
  // No one can have the block's tensor before its event is recorded.
  if (wants_context) {
    roles.allocated(block, caller.module != ModuleId::none);
    memos.inputs.allocated_in(caller.module);
    part<VariableSearch>().allocated();
  }
  do {
    if (!recorder.holds(site)) [[unlikely]]
      rarely([&] { site = recorder.number(origin); });
    if (!recorder.holds(context)) [[unlikely]]
      rarely([&] { context = recorder.number_context(sources.record(memos.draft)); });
  } while (!recorder.record_allocation(block, site, context));
}

[[gnu::hot, gnu::flatten]] bool record_plain_free(Recorder& recorder, const AllocatorEntry& entry) {
  if (python::is_collecting() || part<ExportedBlocks>().is_dropping() ||
      part<dumps::AutoSteps>().watches_frees()) [[unlikely]] {
    return false;
  }
  part<BlockRoles>().expect(entry.address);
  const Origin origin = free_origin();
  Numbered<SiteId>& site = per_thread<AllocationMemos>().sites[origin.key()];
  if (settings().context) part<BlockRoles>().let_go(entry.address);
  const HeapId heap = recorder.heap(kTorchHeaps, entry.device);
  do {
    if (!recorder.holds(site)) [[unlikely]]
      rarely([&] { site = recorder.number(origin); });
  } while (!recorder.record_free(heap, entry.address, site));
  return true;
}

}  // namespace gpumemtrace::torch
