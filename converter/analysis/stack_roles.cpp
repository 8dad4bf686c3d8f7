#include "converter/analysis/stack_roles.h"

#include <span>
#include <vector>

#include "converter/analysis/frame_text.h"

namespace gpumemtrace {
namespace {

// A frame matches if its path contains one of `files`, and its function's name one of `functions`. An empty
// list matches all, and ^ and $ tie a function to the ends of the name.
struct RoleRule {
  Role role;
  std::vector<std::string_view> files;
  std::vector<std::string_view> functions{};
  // Compilers call every graph a module and its code `forward`, also that of a backward pass or an optimizer.
  bool may_be_any_graph = false;
};

// The first that matches a frame counts. A path always names its package, since a user's folder may have any
// name.
const RoleRule kPythonRules[] = {
    // What FSDP2 reduces into stays on as the gradients.
    {Role::backward, {"/_fsdp_collectives.py"}, {"^foreach_reduce$"}},
    {Role::gathering, {"/_fsdp_collectives.py"}, {"all_gather"}},
    {Role::gathering, {"/fsdp/_flat_param.py"}, {"unshard"}},
    {Role::gathering, {"/deepspeed/runtime/zero/partition_parameters.py"}, {"all_gather", "allgather"}},
    {Role::communication, {"/distributed_c10d.py", "/_functional_collectives.py", "/ddp_comm_hooks/"}},
    {Role::communication, {"/_fsdp_collectives.py"}, {"reduce"}},
    {Role::kv_cache, {"/transformers/cache_utils.py"}},
    {Role::kv_cache, {"/vllm/"}, {"allocate_kv_cache", "^initialize_kv_cache"}},
    {Role::kv_cache, {"/sglang/srt/mem_cache/"}, {"^_create_buffers$", "^__init__$"}},
    {Role::recomputation, {"/torch/utils/checkpoint.py"}, {"^recompute_fn$"}},
    {Role::forward, {"<eval_with_key>", "fx_generated_", "/torch/_functorch/"}, {"^forward$"}, true},
    {Role::forward, {}, {"^_call_impl$"}, true},
    {Role::forward, {}, {"^forward$", "^training_step$"}},
    {Role::other, {"/torch/autograd/"}, {"^_make_grads$"}},  // the ones that backward() starts from
    {Role::backward, {"/torch/autograd/"}, {"^_engine_run_backward$", "^backward$", "^grad$"}},
    {Role::backward, {"/torch/_dynamo/compiled_autograd.py"}},
    {Role::other, {}, {"closure"}},  // an optimizer runs it, but what it allocates is not the optimizer's
    {Role::optimizer,
     {"/torch/optim/", "/torch/distributed/optim/", "/megatron/core/optimizer/", "/apex/optimizers/"}},
    {Role::optimizer, {"/deepspeed/runtime/"}, {"^step$"}},
    {Role::module_set_up, {"/torch/nn/"}, {"^__init__$", "^_apply$", "^__deepcopy__$", "^materialize$"}},
    {Role::module_set_up, {"/transformers/modeling_utils.py"}, {"^from_pretrained$"}},
    {Role::module_set_up, {"/transformers/core_model_loading.py"}},  // on threads of its own
};

// Here the path is the binary's name.
const RoleRule kNativeRules[] = {
    {Role::communication, {"libnccl", "libnvshmem", "libgloo", "libmpi", "libuc"}},
    {Role::communication, {}, {"^c10d::"}},
    {Role::workspace, {"libcublas", "libcudnn", "libcufft", "libcusolver", "libcusparse"}},
    {Role::workspace, {"libtorch"}, {"Workspace", "_workspace", "getCurrentCUDABlasHandle", "run_conv_plan"}},
    {Role::backward, {}, {"^torch::autograd::Engine::"}},
    // The rest is libtorch's C++ front end.
    {Role::optimizer, {}, {"^torch::optim::"}},
    {Role::module_set_up, {}, {"^torch::nn::Module::to$"}},
    {Role::forward, {}, {"::forward$"}},
};

const RoleRule* rule_for(const ResolvedFrame& frame) {
  const std::string_view path = frame.python ? frame.file : base_name(frame.module);
  const std::string_view function =
      frame.python ? std::string_view(frame.name).substr(frame.name.rfind('.') + 1) : function_name(frame);
  const std::string marked = std::string("^").append(function).append("$");
  const auto has_any = [](std::string_view text, const std::vector<std::string_view>& parts) {
    return parts.empty() ||
           std::ranges::any_of(parts, [&](auto part) { return text.find(part) != text.npos; });
  };
  for (const RoleRule& rule : frame.python ? std::span<const RoleRule>(kPythonRules) : kNativeRules) {
    if (has_any(path, rule.files) && has_any(marked, rule.functions)) return &rule;
  }
  return nullptr;
}

bool gathers_for_caller(const ResolvedFrame* frame) {
  return frame->python && contains_any(frame->file, {"/torch/distributed/"}) &&
         (frame->name.ends_with("full_tensor") || frame->name == "_gather_state_dict");
}

}  // namespace

bool is_gathering_for_caller(const ResolvedStack& frames) {
  return std::ranges::any_of(frames, gathers_for_caller);
}

// The innermost frame that says anything decides, but for a forward call its callers say whose it is.
Role role_of(const ResolvedStack& frames, bool in_node) {
  bool in_forward = false, in_model = false, in_constructor = false;
  // How a tensor is gathered for the caller says nothing of its purpose.
  const auto gathering = std::ranges::find_if(frames, gathers_for_caller);
  for (const ResolvedFrame* frame :
       std::span(gathering == frames.end() ? frames.begin() : gathering, frames.end())) {
    in_constructor |= frame->python && frame->name.ends_with("__init__");
    const RoleRule* rule = rule_for(*frame);
    if (!rule) continue;
    if (rule->role == Role::forward) {
      in_forward = true;
      in_model |= !rule->may_be_any_graph;
    } else if (!in_forward || rule->role == Role::recomputation) {
      return rule->role;
    } else if (rule->role == Role::backward) {
      return in_model ? Role::recomputation : Role::backward;
    } else if (rule->role == Role::optimizer && !in_model) {
      return Role::optimizer;
    } else if (rule->role == Role::other) {
      break;
    }
  }
  if (in_node) return in_model ? Role::recomputation : Role::backward;
  return in_forward ? Role::forward : in_constructor ? Role::constructor : Role::other;
}

}  // namespace gpumemtrace
