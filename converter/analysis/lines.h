// Names a stack by the lines that a person would look at. docs/labels.md gives the rules.
#pragma once

#include "converter/symbols/symbolizer.h"

namespace gpumemtrace {

// "train.py:12 (main)", or "transformers/modeling_llama.py:80 (LlamaMLP.forward)"
std::string frame_name(const ResolvedFrame& frame);
// With the model's own lines in place of each frame of generated code, where they are known.
ResolvedStack with_origins(const ResolvedStack& frames);
// Without the Python frames that only pass a call on, such as Module.__call__ and decorators.
ResolvedStack without_wrappers(const ResolvedStack& frames);

struct NamedLine {
  std::string name;
  std::string source;  // the text of the innermost line in the name
};
// `forward` is the stack that made the running autograd node, whose name is `node`.
NamedLine name_line(const ResolvedStack& frames, const ResolvedStack& forward, const std::string& node);

}  // namespace gpumemtrace
