// converter/allocator: a model of PyTorch's caching allocator, and replays of a trace through it.
//
// This file reads the string that users put in PYTORCH_ALLOC_CONF.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace gpumemtrace {

constexpr uint64_t kUnlimited = UINT64_MAX;
constexpr size_t kMaxConfLength = 4096;

// Sizes are in bytes.
struct AllocatorSettings {
  uint64_t large_segment_size = 20 << 20;
  uint64_t max_split_size = kUnlimited;
  uint64_t max_non_split_rounding = 20 << 20;
  // For requests from 1 MiB, from 2 MiB, from 4 MiB and so on. Zero is none.
  std::array<uint64_t, 16> roundup_power2_divisions{};
  double garbage_collection_threshold = 0;
  double per_process_memory_fraction = 1;
  uint64_t pinned_num_register_threads = 1;
  uint64_t pinned_max_round_threshold = kUnlimited;
  uint64_t pinned_max_cached_size = kUnlimited;
  bool expandable_segments = false;
  bool graph_capture_record_stream_reuse = false;
  bool throw_on_cudamalloc_oom = false;
  bool release_lock_on_cudamalloc = false;
  bool pinned_use_cuda_host_register = false;
  bool uses_cuda_malloc_async = false;
  // No option, but how this release reads one: whether > in a list of divisions overrides the last size
  // named.
  bool rest_includes_last = false;

  bool operator==(const AllocatorSettings&) const = default;
};

struct ConfOption {
  std::string name, value;
};

// Takes the variable's value alone, or a line that sets it in a shell, a Dockerfile, YAML or Python.
// Like parse_allocator_settings, it throws std::invalid_argument with the cause.
std::vector<ConfOption> conf_options(std::string_view text);
std::string conf_text(const std::vector<ConfOption>& options);

// Refuses what PyTorch would. `before` is for a change in a running job: PyTorch then resets the split size,
// the rounding and the garbage collection's threshold, and keeps what else the string does not name.
AllocatorSettings parse_allocator_settings(std::string_view text, const AllocatorSettings& before = {});

// For a string that a job gave. One that PyTorch refuses has still taken effect up to its fault.
std::string accepted_conf(std::string_view text, const AllocatorSettings& before);
AllocatorSettings apply_recorded_settings(std::string_view text, const AllocatorSettings& before);

}  // namespace gpumemtrace
