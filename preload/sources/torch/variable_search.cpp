#include "preload/sources/torch/variable_search.h"

#include <algorithm>
#include <bit>
#include <ctime>

#include "format/events/training_plan.h"
#include "preload/core/recording.h"
#include "preload/platform/process.h"
#include "preload/platform/shield.h"
#include "preload/sources/python/embedded.h"
#include "preload/sources/python/model_modules.h"
#include "preload/sources/python/worker.h"
#include "preload/sources/torch/block_roles.h"
#include "preload/sources/torch/role_hooks.h"
#include "preload/sources/torch/tensor_memory.h"

namespace gpumemtrace::torch {
namespace {

// The rest after a search, as a multiple of what it cost.
constexpr int64_t kShortestRest = 8, kLongestRest = 2048;
// Past an allowance for set-up, searches take at most one part in this many of the job's time.
constexpr std::chrono::milliseconds kSearchAllowance{500};
constexpr int64_t kSearchShare = 500;

std::chrono::nanoseconds time_of_thread() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

uint64_t storage_of_object(const void* object) { return storage_address(tensor_in(object)); }

bool holds_block(const void* object) {
  bool holds = false;
  shielded([&] { holds = part<BlockRoles>().is_block(storage_of_object(object)); });
  return holds;
}

bool tell_of_variable(const void* object, BlockRole role, const char* name, ModuleId module,
                      const char* dtype, const uint64_t* shape, size_t dimensions, uint64_t bytes) {
  bool is_news = false;
  shielded([&] {
    Context variable{
        .name = name, .module = module, .dtype = dtype, .shape = std::vector(shape, shape + dimensions)};
    is_news =
        part<BlockRoles>().describe_variable(storage_of_object(object), role, std::move(variable), bytes);
  });
  return is_news;
}

// Of a tensor that was made for this, and the address that PyTorch gives for it.
void check_roles(const void* object, uint64_t address) {
  shielded([&] {
    const std::string missing =
        storage_of_object(object) == address ? roles_without_hooks() : "any tensor's role";
    if (missing.empty()) return;
    running_recorder()->notice("torch_roles", "this PyTorch does not show " + missing +
                                                  ", so those categories are inferred from stacks");
  });
}

void tell_training_plan(int device, const char* sizes) {
  shielded([&] { running_recorder()->set_fact(fact::kTrainingPlan + std::to_string(device), sizes); });
}

void tell_untrained_modules(const char* ranges) {
  shielded([&] { running_recorder()->set_fact(fact::kUntrainedModules, ranges); });
}

void search_began() {
  shielded([] { part<VariableSearch>().began(); });
}

void search_ended(bool found_news) {
  shielded([&] { part<VariableSearch>().ended(found_news); });
}

const python::NativeFunction kVariableNatives[] = {{"holds_block", holds_block},
                                                   {"tell", tell_of_variable},
                                                   {"check", check_roles},
                                                   {"tell_plan", tell_training_plan},
                                                   {"tell_untrained", tell_untrained_modules},
                                                   {"began", search_began},
                                                   {"ended", search_ended}};
python::PythonTask frames_task{.name = "frames", .source = frames_source};
python::PythonTask discovery_task{
    .name = "discovery", .source = discovery_source, .uses = {&frames_task, &python::modules_task}};
python::PythonTask variables_task{.name = "variables",
                                  .source = variables_source,
                                  .natives = kVariableNatives,
                                  .uses = {&discovery_task, &python::modules_task},
                                  .before_exit = [] { part<VariableSearch>().search_now(); }};

}  // namespace

void VariableSearch::allocated() {
  // Reading the clock at every allocation would show in a step's time.
  constexpr uint64_t kEvery = 64, kEachOfFirst = 4096;
  const uint64_t count = allocations_.load(std::memory_order_relaxed);
  allocations_.store(count + 1, std::memory_order_relaxed);
  if (count >= kEachOfFirst && count % kEvery != 0) return;
  rarely([&] {
    if (Clock::now() >= due_.load(std::memory_order_relaxed)) search_now();
  });
}

void VariableSearch::optimizer_stepped() {
  if (std::has_single_bit(++optimizer_steps_)) search_now();
}

void VariableSearch::search_now() {
  if (!settings().context || allocations_ == 0) return;
  due_ = Clock::time_point::max();  // until it ends, or for good where it cannot run
  part<python::PythonWorker>().wake(variables_task);
}

void VariableSearch::began() { thread_time_at_begin_ = time_of_thread(); }

void VariableSearch::ended(bool found_news) {
  if (found_news) part<BlockRoles>().describe_waiting();
  const auto cost = time_of_thread() - thread_time_at_begin_;
  total_cost_ += cost;
  rest_factor_ = found_news ? kShortestRest : std::clamp(2 * rest_factor_, kShortestRest, kLongestRest);
  due_ =
      std::max(Clock::now() + cost * rest_factor_, start_ + (total_cost_ - kSearchAllowance) * kSearchShare);
}

}  // namespace gpumemtrace::torch
