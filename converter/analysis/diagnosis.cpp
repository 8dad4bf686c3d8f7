#include "converter/analysis/diagnosis.h"

#include <fmt/core.h>

#include <algorithm>

#include "converter/analysis/holders.h"
#include "format/base/values.h"

namespace gpumemtrace {
namespace {

// What PyTorch may ask CUDA for beyond a request, in a segment or in the pages of an expandable one.
constexpr uint64_t kSegmentSlackBytes = 20 << 20;
constexpr size_t kMaxLeaks = 3;

bool larger(const Finding& a, const Finding& b) { return a.bytes > b.bytes; }

const char* advice_for_growing(const CallSite& site, const HeapTerms& terms = kTorchTerms) {
  if (terms.is_arena) return "Limit their size, or collect the pieces on the host and join them once.";
  if (site.role == Role::kv_cache)
    return "Generate fewer or shorter sequences at once, or use an offloaded or quantized cache.";
  return "Limit their size, or collect the pieces on the CPU and join them once. In the transformers "
         "Trainer, eval_accumulation_steps does that.";
}

std::string evidence_of_leak(const Leak& leak) {
  const std::string others = leak.parts.size() > 1 ? fmt::format(" and {} more", leak.parts.size() - 1) : "";
  return fmt::format("A leak: {} from {}{} grow by {}, to {} so far.{}",
                     leak.is_graph ? "tensors saved for backward" : leak.kind, leak.site->line, others,
                     leak.rate_name(), format_size(leak.highest),
                     leak.holder.empty() ? "" : " They are held by " + leak.holder + ".");
}

const char* advice_for_leak(const Leak& leak, bool has_small_views, bool were_holders_sought) {
  if (leak.holder == kExportHolder) return kAdviceForExports;
  if (leak.kind == kXlaTerms.blocks) return kXlaTerms.against_leak;
  if (!leak.is_of_tensors)
    return "Release each one when it is done with. `gpumemtrace leaks` shows the stack.";
  if (has_small_views) return "They are small views of large storages, so store .clone() of each instead.";
  if (leak.is_graph) {
    return "A result that is kept, such as a sum of losses, keeps its autograd graph. Keep .item() or "
           ".detach() of it, or use torch.no_grad(). If one backward() needs them all, run fewer calls "
           "before it.";
  }
  if (leak.holder.empty() && were_holders_sought)
    return "No Python variable was found to hold them, so look for native code that does, such as a hook or "
           "an extension.";
  return leak.holder.empty() ? "Find what keeps them, with `gpumemtrace dump --holders` or "
                               "GPUMEMTRACE_HOLDERS=exit, and store .item() or .detach().cpu() instead."
                             : "Store .item() or .detach().cpu() there instead, or keep fewer.";
}

std::vector<Finding> leak_findings(const Moment& moment, const Growth& growth,
                                   const std::optional<Regrowth>& regrowth) {
  std::vector<Finding> findings;
  if (!growth.cycles.empty()) {
    const HeldByCycle& worst = growth.cycles.front();
    findings.push_back(
        {"reference_cycle", worst.freed.bytes,
         fmt::format("A reference cycle: in all, {} from {} was freed only when Python's collector ran.{}",
                     format_size(worst.freed.bytes), worst.site->line,
                     worst.chain.empty() ? "" : " The cycle is " + worst.chain + "."),
         "Break the cycle, or make one of its references weak. `gpumemtrace leaks` lists all cycles."});
  }
  for (Leak leak : growth.leaks) {
    if (findings.size() == kMaxLeaks) break;
    const bool is_regrown = leak.is_of_tensors && leak.blocks_per_unit <= 0;
    // Those two findings cover it, and say more.
    if (is_regrown && regrowth && (leak.grown <= regrowth->bytes || leak.site->line == regrowth->site->line))
      continue;
    if (!growth.cycles.empty() && leak.site->line == growth.cycles.front().site->line) {
      findings.front().bytes = std::max(findings.front().bytes, leak.grown);
      continue;
    }
    const std::optional<HolderGroup> holder = main_holder(moment, *leak.site);
    if (holder && leak.holder.empty()) leak.holder = holder->path;
    const bool has_small_views = holder && holder->has_small_views();
    const bool were_holders_sought = std::ranges::any_of(moment.blocks, [&](const LiveBlock& block) {
      return block.outlived_walk && block.call->identity == leak.site->identity;
    });
    findings.push_back({"leak", leak.device == kHost ? 0 : leak.grown, evidence_of_leak(leak),
                        is_regrown ? advice_for_growing(*leak.site)
                                   : advice_for_leak(leak, has_small_views, were_holders_sought)});
  }
  return findings;
}

Finding regrowth_finding(const Regrowth& regrowth, const HeapTerms& terms) {
  return {"growing_tensors", regrowth.bytes,
          fmt::format("{} hold {}: {} has asked for more {} times in a row, from {} to {}.",
                      terms.growing_blocks, format_size(regrowth.bytes), regrowth.site->line, regrowth.times,
                      format_size(regrowth.first_size), format_size(regrowth.last_size)),
          advice_for_growing(*regrowth.site, terms)};
}

// What the devices hold is beside the point.
std::vector<Finding> diagnose_host(const Moment& moment, const Breakdown& parts, Growth growth) {
  growth.cycles.clear();
  std::erase_if(growth.leaks, [](const Leak& leak) { return leak.device != kHost; });
  std::vector<Finding> findings = leak_findings(moment, growth, std::nullopt);
  findings.insert(
      findings.begin(),
      {"pinned_host_memory", parts.library_bytes(),
       fmt::format(
           "The host could not pin that much memory, with {} pinned by this process already. No GPU ran out.",
           format_size(parts.library_bytes())),
       "Pin less, as with fewer DataLoader workers or less offloading, or give the job more host memory."});
  return findings;
}

Finding blame_other_processes(uint64_t bytes, const std::vector<Neighbour>& neighbours) {
  Finding finding{
      "other_processes", bytes, fmt::format("Other processes hold {} of this device.", format_size(bytes)),
      "Find them with nvidia-smi. Ranks that never call torch.cuda.set_device() all use device 0."};
  if (neighbours.empty()) return finding;
  const Neighbour& largest = neighbours.front();
  finding.evidence += fmt::format(" {} {} {}", largest.name, largest.is_certain ? "has" : "probably has",
                                  format_size(largest.bytes));
  if (largest.cached > largest.live) {
    finding.evidence +=
        fmt::format(", of which {} is only its allocator's cache.", format_size(largest.cached));
    finding.advice = fmt::format(
        "Have {} give back its cache first, as with torch.cuda.empty_cache(), or move it to another device.",
        largest.name);
    if (largest.allocator->is_arena)
      finding.advice = fmt::format("For {}: {}", largest.name, largest.allocator->against_idleness);
    return finding;
  }
  finding.evidence += largest.lines.empty()
                          ? "."
                          : fmt::format(", with {} from {}.", format_size(largest.lines.front().amount.bytes),
                                        largest.lines.front().site->line);
  finding.advice = fmt::format("Have {} release memory first, or move it to another device.", largest.name);
  return finding;
}

class OomDoctor {
 public:
  OomDoctor(const Moment& moment, const Breakdown& parts, const Oom& oom)
      : moment_(moment),
        parts_(parts),
        request_(oom),
        terms_(moment.failed_in_nested_heap() ? terms_of(moment.oom_heap) : *moment.allocators().front()),
        has_nested_heap_(parts.live_tensors != 0 || !moment.segments.empty()) {}

  std::vector<Finding> diagnose(std::vector<Finding> leaks, const std::optional<Regrowth>& regrowth) {
    if (const auto finding = oversized()) return {*finding};
    const std::optional<Finding> limit = refused_by_limit();
    const bool in_arena = moment_.failed_in_arena();
    if (in_arena) suspect_holes_of_arena();
    if (!in_arena || !limit) {
      moment_.failed_in_nested_heap() && !in_arena ? suspect_parts_of_cache() : suspect_whole_cache();
      suspect_others();
    }
    std::erase_if(suspects_, [&](const Finding& suspect) { return !is_significant(suspect.bytes); });
    const Finding live = live_memory();
    if (suspects_.empty() || live.bytes != 0) suspects_.push_back(live);
    std::stable_sort(suspects_.begin(), suspects_.end(), larger);

    // It leaves holes that its next size never fits, so it is the cause of that fragmentation too.
    if (regrowth && is_significant(regrowth->bytes)) leaks.push_back(regrowth_finding(*regrowth, terms_));
    std::stable_sort(leaks.begin(), leaks.end(), larger);
    // An arena has a limit by default, so a leak says more.
    if (limit && in_arena && arena_can_be_raised()) suspects_.insert(suspects_.begin(), *limit);
    auto place = suspects_.begin();
    for (const Finding& leak : leaks) {
      place = suspects_.insert(is_significant(leak.bytes) ? place : suspects_.end(), leak) + 1;
    }
    if (limit && !in_arena) suspects_.insert(suspects_.begin(), *limit);
    return suspects_;
  }

  std::vector<Finding> beside_tensors() {
    auto pools = parts_.cache_by_pool;
    if (moment_.failed_in_nested_heap() && request_.pool != PoolId()) pools[request_.pool] = {};
    suspect_pools(pools);
    suspect_others();
    std::erase_if(suspects_, [](const Finding& suspect) { return suspect.cause == "pending_frees"; });
    return suspects_;
  }

 private:
  // Whether the request would have fitted without it.
  bool is_significant(uint64_t bytes) const {
    return bytes != 0 && bytes >= request_.size - std::min(request_.size, parts_.free.value_or(0));
  }
  void suspect(Finding finding) {
    if (finding.bytes != 0) suspects_.push_back(std::move(finding));
  }

  // When the device's contents are beside the point.
  std::optional<Finding> oversized() const {
    const uint64_t whole = parts_.capacity.value_or(parts_.used() + parts_.free.value_or(UINT64_MAX / 2));
    if (request_.size > whole) {
      return Finding{"oversized_request", request_.size,
                     fmt::format("The request, {}, is larger than {}.", format_size(request_.size),
                                 parts_.capacity ? "the whole device"
                                                 : "this process's memory and the free memory together"),
                     "Check its shape, as for an unintended broadcast, or work on it in chunks."};
    }
    return std::nullopt;
  }

  uint64_t arena_bytes() const { return parts_.live_in_arena + total_of(parts_.arena).bytes; }
  // The advice is a fraction of 0.95, and the rest of the device is needed for kernels and libraries.
  bool arena_can_be_raised() const { return !parts_.capacity || arena_bytes() < *parts_.capacity / 100 * 94; }

  std::optional<Finding> refused_by_limit() const {
    const uint64_t free = parts_.free.value_or(0);
    if (moment_.failed_in_nested_heap() && free >= request_.size + kSegmentSlackBytes) {
      return Finding{
          "memory_limit", free,
          terms_.is_arena
              ? fmt::format("{}'s arena of {} may grow no further, though the device had {} free.",
                            terms_.owner, format_size(arena_bytes()), format_size(free))
              : fmt::format("The device had {} free, so a limit refused the request.", format_size(free)),
          terms_.against_limit};
    }
    return std::nullopt;
  }

  void suspect_holes_of_arena() {
    const auto own = parts_.arena.find(request_.pool);
    if (own == parts_.arena.end() || own->second.bytes < request_.size) return;
    suspect(
        {"fragmentation", own->second.bytes,
         fmt::format(
             "Fragmentation: {} is free in {}'s arena, but its largest block is {}, against a request of {}.",
             format_size(own->second.bytes), terms_.owner, format_size(own->second.largest),
             format_size(request_.size)),
         terms_.against_fragmentation});
  }

  void suspect_parts_of_cache() {
    const PoolId pool = request_.pool;
    auto streams = parts_.cache_by_stream;
    auto pools = parts_.cache_by_pool;
    const FreeSpace own =
        pool == PoolId() ? std::exchange(streams[request_.stream], {}) : std::exchange(pools[pool], {});
    const bool expandable = std::any_of(
        moment_.segments.begin(), moment_.segments.end(),
        [&](const SegmentAdded& segment) { return segment.expandable && segment.heap == request_.heap; });
    suspect(
        {"fragmentation", own.bytes,
         fmt::format("Fragmentation: {} is free in PyTorch's cache, but its largest block is {}, against a "
                     "request of {}.",
                     format_size(own.bytes), format_size(own.largest), format_size(request_.size)),
         expandable
             ? "Make long-lived tensors before short-lived ones, and keep sizes the same from step to step."
             : "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."});

    const uint64_t stranded = total_of(streams).bytes;
    const auto worst = std::max_element(streams.begin(), streams.end(),
                                        [](auto& a, auto& b) { return a.second.bytes < b.second.bytes; });
    if (stranded != 0) {
      suspect({"stream_cache", stranded,
               fmt::format("{} is cached for other streams, most for stream {:#x}; the request, on stream "
                           "{:#x}, cannot use it.",
                           format_size(stranded), worst->first, request_.stream),
               pool != PoolId() ? "Call torch.cuda.empty_cache() before the capture."
               : expandable     ? "Allocate on one stream and hand tensors to the others."
                                : "Allocate on one stream and hand tensors to the others, or set "
                                  "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."});
    }
    suspect_pools(pools);
  }

  void suspect_whole_cache() {
    const FreeSpace cache = total_of(parts_.cache_by_stream);
    suspect(
        {"torch_cache", cache.bytes,
         fmt::format("A call outside PyTorch failed while PyTorch's cache held {} unused, of which {} can be "
                     "released.",
                     format_size(cache.bytes), format_size(cache.releasable)),
         cache.releasable + parts_.free.value_or(0) >= request_.size
             ? "Call torch.cuda.empty_cache() before it, or let that library allocate first."
             : "Let that library allocate first, or cap PyTorch with set_per_process_memory_fraction()."});
    suspect_pools(parts_.cache_by_pool);
  }

  void suspect_pools(const std::map<PoolId, FreeSpace>& pools) {
    uint64_t working_set = 0;
    for (const PoolId pool : moment_.graph_pools) working_set += pools.at(pool).bytes;
    const uint64_t idle = total_of(pools).bytes - working_set;
    suspect({"graph_pool", working_set,
             fmt::format("{} is the working set of CUDA graphs: each replay uses it, so nothing else can.",
                         format_size(working_set)),
             moment_.graph_pools.size() > 1
                 ? "Let graphs that never run together share a pool with torch.cuda.graph(g, pool=...), or "
                   "delete those that are done with."
                 : "Capture less or a smaller batch, delete graphs that are done with, or run without CUDA "
                   "graphs."});
    suspect({"graph_pool", idle,
             fmt::format("{} lies unused in private pools, which nothing else can use.", format_size(idle)),
             "Delete each MemPool when it is done with, or make it with use_on_oom=True."});
  }

  void suspect_others() {
    suspect({"pending_frees", parts_.pending_frees,
             fmt::format("{} has been freed but waits for another stream, after record_stream().",
                         format_size(parts_.pending_frees)),
             "Replace record_stream() by wait_stream() before the free. In a graph capture, such blocks wait "
             "until it ends."});
    if (const HeapTerms& other = *moment_.allocators().back(); other.is_arena && !moment_.failed_in_arena()) {
      const uint64_t unused = total_of(parts_.arena).bytes;
      suspect({"arena", unused,
               fmt::format("{0} lies unused in {1}'s arena, which only {1} can use.", format_size(unused),
                           other.owner),
               other.against_idleness});
    }
    const auto& libraries = parts_.libraries;
    if (has_nested_heap_ && !libraries.empty()) {
      const auto worst = std::max_element(libraries.begin(), libraries.end(),
                                          [](auto& a, auto& b) { return a.second < b.second; });
      suspect({"libraries", parts_.library_bytes(),
               fmt::format("{} was taken from CUDA outside {}'s allocator, {} of it by {}.",
                           format_size(parts_.library_bytes()), terms_.owner, format_size(worst->second),
                           worst->first),
               fmt::format("Shrink that library's buffers, or make it use {}'s allocator.", terms_.owner)});
    }
    const uint64_t others = parts_.other_processes.value_or(0), remainder = parts_.remainder.value_or(0);
    suspect(blame_other_processes(others, parts_.neighbours));
    suspect(
        {"managed_memory", parts_.managed,
         fmt::format("Up to {} is this job's own managed memory. The driver does not say how much of that is "
                     "on the device.",
                     format_size(parts_.managed)),
         "Allocate less managed memory, or move it to the host with cudaMemPrefetchAsync() first."});
    suspect({"remainder", remainder,
             fmt::format("{} is in use that no traced call accounts for{}.", format_size(remainder),
                         parts_.remainder_has_others ? ", in this process or in others" : ""),
             "Look at nvidia-smi, and keep CUDA_MODULE_LOADING=LAZY so that unused kernels are not loaded."});
  }

  Finding live_memory() const {
    const std::vector<BlockGroup> lines = group_by_line(moment_.blocks);
    const std::string top =
        lines.empty() ? "" : fmt::format(" The top line is {}.", lines.front().site->line);
    if (!has_nested_heap_) {
      return {"live_allocations", parts_.library_bytes(),
              fmt::format("Live CUDA allocations hold {}.{}", format_size(parts_.library_bytes()), top),
              "Free or shrink the largest of them."};
    }
    if (terms_.is_arena) {
      return {"live_tensors", parts_.live_in_arena,
              fmt::format("Live {} hold {}.{}", terms_.blocks, format_size(parts_.live_in_arena), top),
              terms_.against_size};
    }
    const BytesByCategory bytes = sum_by_category(moment_.blocks);
    const Category largest = largest_category(bytes);
    const uint64_t live = parts_.live_tensors - parts_.live_in_arena;
    return {"live_tensors", live,
            fmt::format("Live tensors hold {}; the largest category is {}, {}.{}", format_size(live),
                        category_name(largest), format_size(bytes[static_cast<size_t>(largest)]), top),
            "Free or shrink what the top lines allocate."};
  }

  const Moment& moment_;
  const Breakdown& parts_;
  const RequestFailed& request_;
  const HeapTerms& terms_;
  bool has_nested_heap_;
  std::vector<Finding> suspects_;
};

}  // namespace

std::vector<Finding> diagnose(const Moment& moment, const Breakdown& parts, const Growth& growth,
                              const std::optional<Regrowth>& regrowth) {
  if (moment.is_on_host()) return diagnose_host(moment, parts, growth);
  std::vector<Finding> leaks = leak_findings(moment, growth, regrowth);
  return moment.oom ? OomDoctor(moment, parts, *moment.oom).diagnose(std::move(leaks), regrowth) : leaks;
}

Finding plan_search_finding(const RequestFailed& request) {
  return {
      "cudnn_search", request.size,
      "This was PyTorch trying a workspace for a cuDNN convolution. It catches the failure and tries a plan "
      "that needs less, which may be slower.",
      "Nothing, unless the job says that it was unable to find an engine. Then use a smaller micro-batch."};
}

std::vector<Finding> parts_beside_tensors(const Moment& moment, const Breakdown& parts) {
  return OomDoctor(moment, parts, moment.oom.value()).beside_tensors();
}

Category largest_category(const BytesByCategory& bytes) {
  return static_cast<Category>(std::max_element(bytes.begin(), bytes.end()) - bytes.begin());
}

}  // namespace gpumemtrace
