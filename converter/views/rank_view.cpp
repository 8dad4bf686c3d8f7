#include "converter/views/rank_view.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace gpumemtrace {
namespace {

constexpr size_t kMaxDetails = 3;

// "NCCL 1.00 GiB, cuBLAS 8.00 MiB"
std::string largest_of(std::vector<std::pair<uint64_t, std::string>> items) {
  std::sort(items.rbegin(), items.rend());
  std::vector<std::string> texts;
  for (const auto& [bytes, name] : items) {
    if (bytes == 0 || texts.size() > kMaxDetails) break;
    texts.push_back(texts.size() == kMaxDetails ? "..." : name + " " + format_size(bytes));
  }
  return fmt::format("{}", fmt::join(texts, ", "));
}

}  // namespace

std::string headline(const RankReport& rank) {
  const Moment& moment = rank.moment;
  if (rank.missing && moment.events == 0) return "nothing was recorded";
  const std::string when = moment.step_name.empty() ? "" : " in " + moment.step_name;
  if (!moment.oom) {
    const bool counts_sleep = rank.parts.asleep != 0 && moment.measure != Measure::device;
    return fmt::format("peak of {} {} on device {}{}{}", format_size(rank.peak()),
                       measure_name(moment.measure), moment.device, when,
                       counts_sleep ? ", counting what was asleep" : "");
  }
  const std::string what = moment.is_on_host() ? "out of pinned host memory"
                           : rank.is_plan_search
                               ? fmt::format("no room for a cuDNN workspace on device {}", moment.device)
                               : fmt::format("out of memory on device {}", moment.device);
  return fmt::format("{}{}: {} asked for {}", what, when, rank.failed_call->line,
                     format_size(moment.oom->size));
}

std::vector<DevicePart> list_parts(const RankReport& rank) {
  const Breakdown& parts = rank.parts;
  // The stream that matters is the failed request's, or else the default one.
  const uint64_t stream = rank.moment.failed_in_nested_heap() ? rank.moment.oom->stream : 0;
  auto streams = parts.cache_by_stream;
  const FreeSpace own = std::exchange(streams[stream], {});
  std::vector<std::pair<uint64_t, std::string>> by_stream, by_pool, by_graph_pool, by_library;
  for (const auto& [id, cache] : streams)
    by_stream.emplace_back(cache.bytes, fmt::format("stream {:#x}:", id));
  for (const auto& [id, cache] : parts.cache_by_pool) {
    (rank.moment.graph_pools.contains(id) ? by_graph_pool : by_pool)
        .emplace_back(cache.bytes, fmt::format("pool ({}, {}):", id.first, id.second));
  }
  for (const auto& [name, bytes] : parts.libraries) by_library.emplace_back(bytes, name + ":");

  const std::vector<const HeapTerms*> allocators = rank.moment.allocators();
  std::vector<DevicePart> list = {
      {"live_tensors", "live tensors", parts.live_tensors - parts.live_in_arena,
       parts.live_in_pools != 0 ? format_size(parts.live_in_pools) + " in private pools" : ""},
      {"pending_frees", "frees pending on another stream", parts.pending_frees},
      {"cache", fmt::format("cache of stream {:#x}", stream), own.bytes,
       own.bytes == 0 ? ""
                      : fmt::format("largest free block {}; {} fragmented", format_size(own.largest),
                                    format_size(own.bytes - own.releasable))},
      {"stream_cache", "cache of other streams", total_of(streams).bytes, largest_of(by_stream)},
      {"graph_pools", "working set of CUDA graphs", parts.graph_working_set, largest_of(by_graph_pool)},
      {"graph_pools", "unused in private pools",
       total_of(parts.cache_by_pool).bytes - parts.graph_working_set, largest_of(by_pool)},
      {"libraries",
       fmt::format("outside {}'s allocator{}", rank.moment.allocator_names(),
                   allocators.size() > 1 ? "s" : ""),
       parts.library_bytes(), largest_of(by_library)},
      {"remainder", "remainder", parts.remainder,
       !parts.remainder             ? ""
       : parts.remainder_has_others ? "with other processes"
                                    : "context, kernels, the driver's rounding"},
      {"other_processes", "other processes", parts.other_processes},
      {"free", "free", parts.free, "", true},
  };
  if (const HeapTerms& terms = *allocators.back(); terms.is_arena) {
    const FreeSpace unused = total_of(parts.arena);
    // A free block that is less than twice the request may be given out whole.
    const uint64_t requested = rank.moment.bytes(Measure::requested);
    const bool is_rounded = allocators.size() == 1 && requested < parts.live_in_arena / 100 * 99;
    list.insert(std::ranges::find(list, "libraries", &DevicePart::key),
                {{"live_tensors", fmt::format("live {} of {}", terms.blocks, terms.owner),
                  parts.live_in_arena, is_rounded ? format_size(requested) + " requested" : ""},
                 {"arena", fmt::format("unused in {}'s arena", terms.owner), unused.bytes,
                  unused.bytes == 0 ? "" : "largest free block " + format_size(unused.largest)}});
  }
  // The allocator still counts what is asleep, and so do these keys.
  for (const auto& [segment, in_blocks] : rank.moment.sleeping) {
    const char* cache = segment.pool != PoolId()   ? "graph_pools"
                        : segment.stream == stream ? "cache"
                                                   : "stream_cache";
    list.push_back({"live_tensors", "", in_blocks});
    list.push_back({cache, "", segment.size - std::min(segment.size, in_blocks)});
  }
  if (parts.managed != 0) {
    list.insert(std::ranges::find(list, "other_processes", &DevicePart::key),
                {"managed", "this job's managed memory", parts.managed,
                 "at most; any of it may be other processes' instead"});
  }
  if (rank.moment.is_on_host()) {
    for (DevicePart& part : list) part = {.key = part.key};
    list.push_back({"pinned", "pinned by this process", parts.library_bytes(), largest_of(by_library), true});
  }
  return list;
}

}  // namespace gpumemtrace
