#include "converter/analysis/lines.h"

#include <fmt/core.h>

#include "converter/analysis/frame_text.h"

namespace gpumemtrace {
namespace {

// Headers put a library's code into the user's binary. Without debug information, only its name tells.
bool is_from_header(const ResolvedFrame& frame) {
  const Texts scopes = {"at::", "c10::", "torch::", "std::"};
  if (frame.line != 0)
    return contains_any(
        frame.file, {"/usr/include/", "/include/c++/", "/include/ATen/", "/include/c10/", "/include/torch/"});
  return std::any_of(scopes.begin(), scopes.end(), [&](auto scope) { return frame.name.starts_with(scope); });
}

// How far a frame is from the user's own code, nearest first.
enum class Distance : uint8_t {
  own,
  package,
  generated,
  torch_or_python,
  native_with_line,
  native,
  plumbing
};

Distance distance_of(const ResolvedFrame& frame) {
  if (!frame.python) {
    const std::string_view binary = base_name(frame.module);
    if (contains_any(binary,
                     {"libcuda.", "libcudart", "libc10", "libtorch", "libffi", "libc.so", "libstdc++"}) ||
        binary.empty() || frame.name.starts_with("cuda") || is_from_header(frame)) {
      return Distance::plumbing;
    }
    return frame.line != 0 ? Distance::native_with_line : Distance::native;
  }
  if (is_generated_file(frame.file) || contains_any(frame.file, {"/torchinductor_"}))
    return Distance::generated;
  if (frame.authorship == Authorship::own) return Distance::own;
  // The paths are for a PyTorch that runs from its source tree.
  if (is_any(frame.package, {"torch", "jax", "jaxlib"}) ||
      contains_any(frame.file, {"/torch/nn/", "/torch/optim/", "/torch/autograd/", "/torch/cuda/",
                                "/torch/utils/", "/torch/distributed/", "/torch/_"})) {
    return Distance::torch_or_python;
  }
  if (!frame.package.empty()) return Distance::package;
  if (contains_any(frame.file,
                   {"/lib/python3", "/lib64/python3", "<frozen ", "<gpumemtrace>", "<aot_", "<subclass_"}))
    return Distance::torch_or_python;
  return frame.authorship == Authorship::foreign ? Distance::package : Distance::own;
}

bool is_wrapper(const ResolvedFrame& frame) {
  const std::string& name = frame.name;
  if (frame.package == "jax") return true;  // a dozen frames lie between any call and its dispatch
  if (distance_of(frame) == Distance::torch_or_python &&
      (frame.file.ends_with("/contextlib.py") || frame.file == "<gpumemtrace>" ||
       is_any(name, {"_call_impl", "_wrapped_call_impl", "__call__", "apply", "_fn", "fn"}))) {
    return true;
  }
  return frame.may_be_nested && (contains_any(name, {"wrapper", "wrapped", "decorate"}) ||
                                 is_any(name, {"wrap", "inner", "_inner", "new_forward", "new_func"}));
}

const ResolvedFrame* own_frame(const ResolvedStack& frames) {
  const auto nearest = std::ranges::min_element(frames, {}, [](auto* frame) { return distance_of(*frame); });
  return nearest == frames.end() ? nullptr : *nearest;
}

// One call, such as trainer.train(), can be the user's own line for all of a job's memory. The innermost line
// of the framework that it called then tells the blocks apart.
const ResolvedFrame* framework_frame(const ResolvedStack& frames, const ResolvedFrame* caller) {
  for (const ResolvedFrame* frame : frames) {
    const Distance distance = distance_of(*frame);
    if (frame == caller || distance == Distance::own) break;
    if (distance == Distance::package || contains_any(frame->file, {"/torch/distributed/fsdp/"}))
      return frame;
    // With no origin to stand in for it, generated code at least tells the blocks apart.
    if (distance == Distance::generated && frame->name != "forward") return frame;
  }
  return nullptr;
}

// Before Python 3.12 each is a function, but a person knows its line by the function around it.
void drop_comprehensions(ResolvedStack& frames) {
  const ResolvedStack all = frames;
  std::erase_if(frames, [&](const ResolvedFrame* frame) {
    const auto is_around = [&](const ResolvedFrame* other) {
      return other->line == frame->line && other->file == frame->file && !other->name.ends_with("comp>") &&
             !other->name.ends_with("<genexpr>");
    };
    return (frame->name.ends_with("comp>") || frame->name.ends_with("<genexpr>")) &&
           std::ranges::any_of(all, is_around);
  });
}

// A helper such as to_device() says nothing of what it was given. A module's class does.
const ResolvedFrame* caller_of_helper(const ResolvedStack& frames, const ResolvedFrame* helper) {
  if (!helper->is_tiny || is_any(helper->name, {"forward", "backward"})) return nullptr;
  for (auto frame = std::ranges::find(frames, helper); frame != frames.end(); ++frame) {
    const bool is_elsewhere = (*frame)->line != helper->line || (*frame)->file != helper->file;
    if (is_elsewhere && distance_of(**frame) == Distance::own) return *frame;
  }
  return nullptr;
}

// Dynamo goes on after a graph break in a function named torch_dynamo_resume_in_forward_at_12.
std::string_view name_as_written(std::string_view name) {
  for (constexpr std::string_view kResume = "torch_dynamo_resume_in_"; name.starts_with(kResume);) {
    name.remove_prefix(kResume.size());
    name = name.substr(0, name.rfind("_at_"));
  }
  return name;
}

}  // namespace

std::string frame_name(const ResolvedFrame& frame) {
  std::string file(base_name(frame.file));
  if (!frame.package.empty() && frame.package != file) file = frame.package + "/" + file;
  if (frame.line != 0) file += ":" + std::to_string(frame.line);
  return fmt::format("{} ({}{}{})", file, frame.class_name, frame.class_name.empty() ? "" : ".",
                     name_as_written(function_name(frame)));
}

ResolvedStack with_origins(const ResolvedStack& frames) {
  ResolvedStack replaced;
  for (const ResolvedFrame* frame : frames) {
    if (frame->origin && !frame->origin->calls.empty()) {
      replaced.insert(replaced.end(), frame->origin->calls.begin(), frame->origin->calls.end());
    } else {
      replaced.push_back(frame);
    }
  }
  return replaced;
}

ResolvedStack without_wrappers(const ResolvedStack& frames) {
  ResolvedStack kept;
  bool calls_python = false;  // the innermost Python frame does work of its own, whatever its name
  for (const ResolvedFrame* frame : frames) {
    if (!frame->python || !calls_python || !is_wrapper(*frame)) kept.push_back(frame);
    calls_python |= frame->python;
  }
  return kept;
}

NamedLine name_line(const ResolvedStack& frames, const ResolvedStack& forward, const std::string& node) {
  const ResolvedStack running = without_wrappers(with_origins(frames));
  const auto generated =
      std::ranges::find_if(frames, [](auto* f) { return f->origin && !f->origin->calls.empty(); });
  const bool made_node = !forward.empty();
  ResolvedStack named = running;
  const ResolvedFrame* framework = nullptr;
  if (made_node) {
    // One node runs a whole compiled graph, so the line that made it only says who called the model.
    named = generated != frames.end() ? (*generated)->origin->calls : ResolvedStack();
    std::ranges::copy(with_origins(forward), std::back_inserter(named));
    named = without_wrappers(named);
    // A hook that a node runs, such as FSDP's, says more than the code that made the node.
    const auto node_frame = std::ranges::find_if(running, [](auto* frame) { return frame->is_node; });
    if (node_frame != running.end()) framework = framework_frame(running, *node_frame);
  }
  drop_comprehensions(named);
  const ResolvedFrame* own = own_frame(named);
  if (!own) return {"(no stack)"};
  if (!framework) framework = framework_frame(named, own);

  std::string place = frame_name(*own);
  if (framework) {
    place += " > " + frame_name(*framework);
  } else if (const ResolvedFrame* caller = caller_of_helper(named, own)) {
    place += " called by " + frame_name(*caller);
  }
  const std::string& source = (framework ? framework : own)->source;
  if (node.empty()) return {place, source};
  // In a C++ program, the thread of the backward pass runs none of the user's code.
  if (distance_of(*own) == Distance::plumbing) return {node};
  return {fmt::format("{} {} {}", node, made_node ? "of" : "under", place), source};
}

}  // namespace gpumemtrace
