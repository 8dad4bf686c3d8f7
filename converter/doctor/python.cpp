#include <fmt/core.h>

#include "converter/doctor/checks.h"
#include "converter/doctor/trial.h"
#include "converter/traces/source.h"
#include "format/events/facts.h"

namespace gpumemtrace::doctor {
namespace {

constexpr const char* kTensors = "PyTorch's tensors";
constexpr const char* kBlockDetails = "their requested sizes, streams and pools";
constexpr const char* kPythonStacks = "Python stacks";

// Its arguments are the prefix of answers and the size of a tensor. It ends with that tensor alive.
constexpr const char* kJob = R"(
import ctypes, os, platform, sys

def answer(name, value):
    print(sys.argv[1] + name, " ".join(str(value).split()), flush=True)

answer("python", platform.python_version())
if hasattr(ctypes.CDLL(None), "gpumemtrace_step"):
    answer("preloaded", "yes")
try:
    import torch
except Exception as error:
    answer("torch_error", error)
    sys.exit()
answer("torch", torch.__version__)
if not torch.version.cuda:
    sys.exit()
answer("cuda", torch.version.cuda)
answer("backend", torch.cuda.get_allocator_backend())
try:
    with open(os.path.join(torch.__path__[0], "lib", "libc10_cuda.so"), "rb") as library:
        has_symbols = b"NativeCachingAllocator27attachAllocatorTraceTracker" in library.read()
    answer("symbols", "has" if has_symbols else "lacks")
except OSError:
    pass
try:
    tensor = torch.empty(int(sys.argv[2]), dtype=torch.uint8, device="cuda")
except Exception as error:
    answer("cuda_error", error)
    sys.exit()
answer("allocated", "yes")
ctypes.CDLL(None).exit(0)
)";

std::optional<Block> find_tensor(const RunState& state, bool in_nested_heap) {
  std::optional<Block> found;
  state.ledger.for_each_block([&](const Block& block) {
    if (block.requested == kProbeBytes && state.heap(block.heap).is_nested() == in_nested_heap) found = block;
  });
  return found;
}

void report_untried(const TrialJob& trial, Checkup& checkup) {
  std::string text = "not tried, as PyTorch cannot use a GPU: " + trial.answer("cuda_error");
  if (const std::string symbols = trial.answer("symbols"); !symbols.empty())
    text = fmt::format("libc10_cuda {} the symbols that it needs; {}", symbols, text);
  checkup.add("tracker", CheckStatus::limited, text);
  checkup.not_tried.insert(checkup.not_tried.end(), {kTensors, kPythonStacks});
}

void report_trace(const RunState& state, Checkup& checkup) {
  const std::optional<Block> block = find_tensor(state, true);
  const std::optional<Block> tensor = block ? block : find_tensor(state, false);
  const bool attached = block && state.fact(fact::kTorchLayer) == fact::kByTracker;
  if (attached) {
    checkup.add("tracker", CheckStatus::ok, "attached to the caching allocator; a test tensor was recorded");
  } else if (tensor) {
    checkup.add("tracker", CheckStatus::limited,
                block ? "not attached; a test tensor was recorded from the allocator's reports"
                      : "not attached; a test tensor was recorded as an allocation through CUDA");
  } else {
    checkup.add("tracker", CheckStatus::problem, "not attached, and a test tensor was not recorded");
  }
  checkup.captures(tensor.has_value(), kTensors);
  if (block) checkup.captures(attached, kBlockDetails);
  checkup.captures(tensor && tensor->birth.site && tensor->birth.site->python, kPythonStacks);
  for (const std::string& notice : notices(state)) checkup.add("notice", CheckStatus::limited, notice);
}

void report_torch(const TrialJob& trial, Checkup& checkup) {
  const std::string version = trial.answer("torch");
  if (trial.answer("cuda").empty()) {
    checkup.add("pytorch", CheckStatus::limited,
                version.empty() ? "it cannot be imported: " + trial.answer("torch_error")
                                : version + ", which was built without CUDA");
    checkup.not_tried.insert(checkup.not_tried.end(), {kTensors, kPythonStacks});
    return;
  }
  checkup.add("pytorch", CheckStatus::ok,
              fmt::format("{}, built for CUDA {}; allocator backend: {}", version, trial.answer("cuda"),
                          trial.answer("backend")));
  if (trial.answer("allocated").empty()) return report_untried(trial, checkup);
  report_trace(trial.state.value_or(RunState()), checkup);
}

}  // namespace

void check_python(const std::vector<std::string>& python, Checkup& checkup) {
  std::vector<std::string> words = python;
  words.insert(words.end(), {"-c", kJob, std::string(kAnswerPrefix), std::to_string(kProbeBytes)});
  const auto refuse = [&](const std::string& text) { checkup.add("python", CheckStatus::problem, text); };
  try {
    const TrialJob trial(words);
    const std::string version = trial.answer("python");
    if (!trial.failure.empty())
      return refuse(fmt::format("{} {}. {}", python.front(), trial.failure, trial.last_words));
    if (version.empty()) return refuse(python.front() + " did not answer as a Python 3 would");
    if (trial.answer("preloaded").empty())
      return refuse(version + ", but the library is not loaded into it; does a wrapper drop LD_PRELOAD?");
    checkup.add("python", CheckStatus::ok, version);
    report_torch(trial, checkup);
  } catch (const std::runtime_error& error) {
    refuse(error.what());
  }
}

}  // namespace gpumemtrace::doctor
