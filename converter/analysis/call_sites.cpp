#include "converter/analysis/call_sites.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "converter/symbols/owner.h"

namespace gpumemtrace {
namespace {

using Texts = std::initializer_list<std::string_view>;

bool contains_any(std::string_view text, Texts parts) {
  return std::any_of(parts.begin(), parts.end(), [&](auto part) { return text.find(part) != text.npos; });
}
bool is_any(std::string_view text, Texts names) {
  return std::find(names.begin(), names.end(), text) != names.end();
}
std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

// 0 for the user's own code. A higher number is further from it.
int remoteness(const ResolvedFrame& frame) {
  if (!frame.python) {
    const std::string_view binary = base_name(frame.module);
    if (contains_any(binary,
                     {"libcuda.", "libcudart", "libc10", "libtorch", "libffi", "libc.so", "libstdc++"}) ||
        binary.empty() || frame.name.starts_with("cuda") || frame.file.starts_with("/usr/include/")) {
      return 5;
    }
    return frame.line != 0 ? 3 : 4;
  }
  // The second half is for a PyTorch that runs from its source tree.
  if (contains_any(frame.file, {"-packages/torch/", "/torch/nn/", "/torch/optim/", "/torch/autograd/",
                                "/torch/cuda/", "/torch/utils/", "/torch/distributed/", "/torch/_"})) {
    return 2;
  }
  if (contains_any(frame.file, {"/site-packages/", "/dist-packages/", "/torchinductor_"})) return 1;
  return contains_any(frame.file, {"/lib/python3", "<frozen ", "<eval_with_key>"}) ? 2 : 0;
}

const ResolvedFrame* own_frame(const ResolvedStack& frames) {
  const auto nearest = std::min_element(frames.begin(), frames.end(),
                                        [](auto* a, auto* b) { return remoteness(*a) < remoteness(*b); });
  return nearest == frames.end() ? nullptr : *nearest;
}

std::optional<Role> native_role(const ResolvedFrame& frame) {
  const std::string_view binary = base_name(frame.module);
  if (contains_any(binary, {"libnccl", "libnvshmem", "libgloo", "libmpi", "libuc"}) ||
      frame.name.starts_with("c10d::")) {
    return Role::communication;
  }
  if (contains_any(binary, {"libcublas", "libcudnn", "libcufft", "libcusolver", "libcusparse"}) ||
      (frame.name.starts_with("at::") &&
       contains_any(frame.name.substr(0, frame.name.find('(')),
                    {"Workspace", "_workspace", "getCurrentCUDABlasHandle", "run_conv_plan"}))) {
    return Role::workspace;
  }
  if (frame.name.starts_with("torch::autograd::Engine::")) return Role::backward;
  return std::nullopt;
}

std::optional<Role> python_role(const ResolvedFrame& frame) {
  const std::string_view name = std::string_view(frame.name).substr(frame.name.rfind('.') + 1);
  const std::string& file = frame.file;
  if (contains_any(file, {"/distributed_c10d.py", "/_functional_collectives.py", "/ddp_comm_hooks/"}) ||
      (file.ends_with("/_fsdp_collectives.py") && name != "foreach_reduce")) {
    return Role::communication;
  }
  if (is_any(name, {"forward", "_call_impl", "training_step"})) return Role::forward;
  if (name == "_make_grads") return Role::other;  // the ones that backward() starts from
  if (contains_any(file, {"/torch/autograd/"}) &&
      is_any(name, {"_engine_run_backward", "backward", "grad"})) {
    return Role::backward;
  }
  // An optimizer runs the closure, but what that allocates is not the optimizer's.
  if (contains_any(name, {"closure"})) return Role::other;
  if (contains_any(file, {"/optim/", "/optimizers/", "/optimizer/"})) return Role::optimizer;
  if (contains_any(file, {"/torch/nn/"}) &&
      is_any(name, {"__init__", "_apply", "__deepcopy__", "materialize"})) {
    return Role::module_set_up;
  }
  return std::nullopt;
}

// The innermost frame that says anything decides.
Role role_of(const CallSite& site) {
  const bool in_node = site.site && !site.site->label.empty();
  std::optional<Role> role;
  bool in_constructor = false;
  for (const ResolvedFrame* frame : site.frames) {
    const std::optional<Role> said = frame->python ? python_role(*frame) : native_role(*frame);
    if (role == Role::forward && said == Role::backward) return Role::recomputation;
    if (!role) role = said;
    in_constructor |= frame->python && frame->name.ends_with("__init__");
  }
  return role.value_or(in_node ? Role::backward : in_constructor ? Role::constructor : Role::other);
}

std::string line_of(const CallSite& site) {
  const ResolvedFrame* made_node = own_frame(site.forward);
  const ResolvedFrame* own = made_node ? made_node : own_frame(site.frames);
  std::string place = own ? frame_name(*own) : "(no stack)";
  if (!site.site || site.site->label.empty()) return place;
  return fmt::format("{} {} {}", site.site->label, made_node ? "of" : "under", place);
}

}  // namespace

std::string frame_name(const ResolvedFrame& frame) {
  // Without a C++ function's parameters, which can fill a screen.
  const size_t end = frame.python ? frame.name.npos : frame.name.find('(', frame.name.find("namespace)") + 1);
  const std::string_view name = std::string_view(frame.name).substr(0, end);
  if (frame.line == 0) return fmt::format("{} ({})", base_name(frame.file), name);
  return fmt::format("{}:{} ({})", base_name(frame.file), frame.line, name);
}

std::vector<std::string> call_path(const CallSite& site) {
  const bool python = std::any_of(site.frames.begin(), site.frames.end(), [](auto* f) { return f->python; });
  std::vector<std::string> path;
  for (auto frame = site.frames.rbegin(); frame != site.frames.rend(); ++frame) {
    if ((*frame)->python == python) path.push_back(frame_name(**frame));
  }
  if (path.empty() || (site.site && !site.site->label.empty())) path.push_back(site.line);
  return path;
}

const CallSite& CallSites::of(const SiteRef& site) {
  const CallSite*& known = by_digest_[site ? site->digest : Digest{}];
  if (known) return *known;
  CallSite& added = sites_.emplace_back(CallSite{site});
  if (site) added.frames = symbolizer_.resolve(*site);
  if (site && site->forward) added.forward = symbolizer_.resolve(*site->forward);
  added.role = role_of(added);
  added.owner = owner_of(site);
  added.line = line_of(added);
  for (const std::string& call : call_path(added)) added.identity = digest_of(call, added.identity.low);
  known = &added;
  return added;
}

}  // namespace gpumemtrace
