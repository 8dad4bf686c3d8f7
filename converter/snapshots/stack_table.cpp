#include "converter/snapshots/stack_table.h"

#include <algorithm>
#include <utility>

#include "converter/symbols/pickled_words.h"
#include "converter/symbols/symbolizer.h"
#include "format/base/values.h"
#include "format/events/named_code.h"

namespace gpumemtrace {
namespace {

// A snapshot does not say. Only a script that is a command, such as torchrun, has a line but no extension.
bool is_python_frame(std::string_view name, std::string_view file, uint32_t line) {
  if (file.ends_with(".py") || file.ends_with(".pyc") || file.ends_with(".ipynb") || file.starts_with('<'))
    return true;
  return line != 0 && file.substr(file.rfind('/') + 1).find('.') == file.npos &&
         name.find_first_of(":(") == name.npos;
}

// "AddmmBackward0" for torch::autograd::generated::AddmmBackward0::apply(...).
std::string_view node_named_by(std::string_view function) {
  if (!function.starts_with("torch::autograd::")) return {};
  const size_t method = function.find("::apply(");
  if (method == function.npos || function.find('<') < method) return {};
  const std::string_view type = function.substr(0, method);
  return type.starts_with("torch::autograd::generated::") ? type.substr(type.rfind(':') + 1) : type;
}

// "NCCL: device memory", or "idle in a pool".
void read_ownership(std::string_view text, StackTable::Meaning& meaning) {
  meaning.owner = text.substr(0, text.rfind(": "));
  if (text.starts_with(kIdleInPool)) meaning.memory = Memory::pool_idle;
  for (const auto& [memory, name] : kMemoryKinds) {
    if (text.ends_with(name)) meaning.memory = memory;
  }
}

// One for which find_owner() gives that name again.
std::string binary_of(const std::string& owner) {
  constexpr std::pair<std::string_view, const char*> kBinaries[] = {
      {"NCCL", "libnccl"}, {"cuBLAS", "libcublas"}, {"cuDNN", "libcudnn"}, {"PyTorch", "libtorch"}};
  for (const auto& [name, binary] : kBinaries) {
    if (owner == name) return binary;
  }
  return owner;
}

CodeRef in_binary(const Code& code, const std::string& binary) {
  Code placed = code;
  placed.path = binary;
  return make_code(std::move(placed));
}

}  // namespace

uint32_t TextTable::number_of(std::string_view text) {
  text = text.substr(0, kMaxTextBytes);
  const auto [place, is_new] = numbers_.try_emplace(digest_of(text), texts_.size());
  if (is_new) texts_.emplace_back(text);
  return place->second;
}

uint32_t StackTable::frame_number(std::string_view name, std::string_view file, uint32_t line) {
  const bool is_python = is_python_frame(name, file, line);
  const Digest function = digest_of(name, digest_of(file, is_python).low);
  const auto [place, is_new] =
      place_numbers_.try_emplace({function.low + line, function.high}, places_.size());
  if (!is_new) return place->second;
  CodeRef& code = codes_[function];
  if (!code && is_python) {
    code = make_code({.python_minor = kNamedPython, .path = std::string(file), .name = std::string(name)});
  } else if (!code) {
    const bool is_binary = file.ends_with(".so") || file.find(".so.") != file.npos;
    code = make_code({.python_minor = kNamedNative,
                      .path = std::string(is_binary ? file : ""),
                      .name = std::string(name),
                      .identity = std::string(file)});
  }
  places_.push_back({code, line});
  return place->second;
}

uint32_t StackTable::frame_number(std::string_view traceback_line) {
  std::string_view rest = traceback_line.substr(0, traceback_line.find('\n'));
  const auto up_to = [&](std::string_view separator) {
    const std::string_view part = rest.substr(0, rest.find(separator));
    rest.remove_prefix(std::min(rest.size(), part.size() + separator.size()));
    return part;
  };
  up_to("File \"");
  const std::string_view file = up_to("\", line ");
  const std::optional<int64_t> line = parse_count(up_to(", in "));
  return line ? frame_number(rest, file, static_cast<uint32_t>(*line)) : 0;
}

uint32_t StackTable::stack_number(std::vector<uint32_t> frames) {
  std::erase(frames, 0);
  if (frames.empty()) return 0;
  if (frames.size() > kMaxFrames) frames.resize(kMaxFrames);
  const Digest digest =
      digest_of({reinterpret_cast<const char*>(frames.data()), frames.size() * sizeof frames[0]});
  const auto [place, is_new] = stack_numbers_.try_emplace(digest, stacks_.size());
  if (!is_new) return place->second;
  Meaning meaning;
  for (const uint32_t frame : frames) {
    const Code& code = *places_[frame].code;
    if (code.python_minor == kNamedPython)
      meaning.python_calls = digest_of("", meaning.python_calls + frame).low;
    meaning.is_in_model |= code.name == "_call_impl";
    if (code.identity == kOwnerFile) read_ownership(code.name, meaning);
    meaning.is_in_backward |=
        code.name.starts_with("torch::autograd::Engine::") || code.identity == kNodeFile;
    has_native_frames_ |= code.python_minor == kNamedNative;
  }
  stacks_.push_back({std::move(frames), std::move(meaning)});
  return place->second;
}

uint32_t StackTable::stack_of_node(std::string_view node) {
  return stack_number({frame_number(node, kNodeFile, 0)});
}

PickledLabel StackTable::label(uint32_t stack) const {
  PickledLabel label;
  for (const uint32_t frame : stacks_[stack].frames) {
    const Code& code = *places_[frame].code;
    if (!PickledLabel::is_label_frame(code.identity)) break;
    label.take_frame(code.identity, code.name);
  }
  return label;
}

// It takes the merged stack apart as the recorder would have stored it: each run of Python frames leaves one
// frame of the interpreter among the native ones, but for those that follow the autograd node.
SiteRef StackTable::site(uint32_t stack, uint32_t forward) const {
  if (stack == 0 && forward == 0) return nullptr;
  // Of a library that find_owner() passes over.
  static const CodeRef interpreter =
      make_code({.python_minor = kNamedNative, .path = "libffi", .name = std::string(kInterpreterLoop)});
  const std::string binary = binary_of(meaning(stack).owner);
  Site site;
  std::vector<Frame> native, python;
  bool is_past_node = false;
  for (const uint32_t frame : stacks_[stack].frames) {
    const auto& [code, line] = places_[frame];
    if (code->python_minor == kNamedPython) {
      const bool continues = !native.empty() && native.back().code == interpreter;
      if (!is_past_node && continues) python.back().entry = false;
      if (!is_past_node && !continues) native.push_back({interpreter});
      python.push_back({code, line, true});
    } else if (code->identity == kNodeFile) {
      site.node = code->name;
      is_past_node = true;
    } else if (code->identity != kOwnerFile && code->identity != kCycleFile &&
               !PickledLabel::is_label_frame(code->identity) && !code->name.starts_with(kInterpreterLoop)) {
      if (site.node.empty()) site.node = node_named_by(code->name);
      native.push_back({code->path.empty() && !binary.empty() ? in_binary(*code, binary) : code, line});
    }
  }
  site.native = make_stack(std::move(native));
  site.python = make_stack(std::move(python));

  std::vector<Frame> of_forward;
  for (const uint32_t frame : stacks_[forward].frames)
    of_forward.push_back({places_[frame].code, places_[frame].line});
  std::reverse(of_forward.begin(), of_forward.end());
  site.forward = make_stack(std::move(of_forward));
  return make_site(std::move(site));
}

}  // namespace gpumemtrace
