// What a block is, as far as the job told.
#pragma once

#include "format/events/context.h"
#include "format/events/site.h"

namespace gpumemtrace {

// Each text is empty where it is unknown.
struct BlockLabel {
  BlockLabel() = default;
  BlockLabel(ContextRef at_birth, ContextRef variable, HolderRef holder,
             const std::vector<ModuleRef>& modules, const SiteRef& site = nullptr);

  std::string name() const;         // "model.layers.3.mlp.up_proj.weight"
  std::string module_text() const;  // "model.layers.3.mlp (LlamaMLP)"
  std::string shape() const;        // "[4, 2048, 128256]"
  std::string dtype() const;        // "float32"
  std::string shape_text() const;   // both of those
  std::string holder_path() const;

  ContextRef at_birth, variable;
  // A parameter, its gradient and its optimizer state belong to the parameter's module, wherever they were
  // made.
  ModuleRef module;
  HolderRef holder;

 private:
  const Context* with_shape() const;
};

// In the path of a holder that keeps a block through autograd's graph.
constexpr const char* kGraphInHolder = ".grad_fn";

// A pickle shows each part of a label as a frame, with one of these for its file.
namespace label_kind {
constexpr std::string_view kShape = "tensor shape", kName = "tensor name", kModule = "in module",
                           kHolder = "held by";
// In an event's user_metadata, the job's own tag comes last, after this.
constexpr std::string_view kTag = "tag ";
}  // namespace label_kind

// "model.layers.*.mlp (LlamaMLP)" for "model.layers.3.mlp (LlamaMLP)".
std::string fold_layers(std::string_view module_text);

}  // namespace gpumemtrace
