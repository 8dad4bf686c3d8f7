#include "converter/symbols/symbolizer.h"

#include <fmt/core.h>

#include "converter/output/redaction.h"
#include "converter/symbols/native_module.h"
#include "converter/symbols/python_lines.h"
#include "format/events/named_code.h"

namespace gpumemtrace {
namespace {

// Also the pieces that a compiler splits off it, such as .cold and .localalias.
bool is_interpreter_loop(const ResolvedFrame& frame) { return frame.name.starts_with(kInterpreterLoop); }

// "Net" for "main.<locals>.Net.forward". Empty for a function that is no method.
std::string class_in(std::string_view qualified_name) {
  const size_t dot = qualified_name.rfind('.');
  const std::string_view scope = qualified_name.substr(0, dot == qualified_name.npos ? 0 : dot);
  return scope.ends_with('>') ? "" : std::string(scope.substr(scope.rfind('.') + 1));
}

}  // namespace

// With that variable set, libdw would ask a server about every binary that has no debug information.
Symbolizer::Symbolizer(const std::optional<std::string>& own) {
  unsetenv("DEBUGINFOD_URLS");
  const char* variable = getenv("GPUMEMTRACE_OWN");
  own_ = OwnCode(own.value_or(variable ? variable : ""));
}
Symbolizer::~Symbolizer() = default;

ResolvedStack Symbolizer::resolve(const Site& site, std::optional<ResolvedFrame> remark) {
  const ResolvedStack native = site.native ? resolve(*site.native) : ResolvedStack();
  const size_t python_frames = site.python ? site.python->frames.size() : 0;
  ResolvedStack merged;
  size_t next = 0;
  const auto take_python_group = [&] {
    const std::lock_guard lock(mutex_);
    while (next < python_frames) {
      const Frame& frame = site.python->frames[next++];
      merged.push_back(frames_for(frame).front());
      if (frame.entry) break;
    }
  };
  for (const ResolvedFrame* frame : native) {
    if (next < python_frames && is_interpreter_loop(*frame)) {
      take_python_group();
    } else {
      merged.push_back(frame);
    }
  }
  // What is left is the stack of the backward() call, which ran the node on another thread.
  if (!remark && !site.node.empty()) remark = {.name = site.node, .file = kNodeFile, .is_node = true};
  if (remark) {
    const std::lock_guard lock(mutex_);
    merged.push_back(&*frames_.insert(std::move(*remark)).first);
  }
  while (next < python_frames) take_python_group();
  return merged;
}

ResolvedStack Symbolizer::resolve(const Stack& stack) {
  const std::lock_guard lock(mutex_);
  ResolvedStack resolved;
  for (const Frame& frame : stack.frames) {
    const ResolvedStack& frames = frames_for(frame);
    resolved.insert(resolved.end(), frames.begin(), frames.end());
  }
  return resolved;
}

// Never empty.
const ResolvedStack& Symbolizer::frames_for(const Frame& frame) {
  ResolvedStack& known = by_offset_[{frame.code ? frame.code->digest : Digest{}, frame.offset}];
  if (known.empty()) {
    for (ResolvedFrame& found : look_up(frame)) known.push_back(&*frames_.insert(std::move(found)).first);
  }
  return known;
}

ResolvedFrame Symbolizer::look_up_python(const Code& code, uint64_t offset) {
  const uint32_t line = code.python_minor == kNamedPython ? offset : python_line(code, offset);
  ResolvedFrame frame{.name = code.name, .file = code.path, .line = line, .python = true};
  frame.class_name =
      code.qualified_name.empty() ? sources_.class_at(code, frame.line) : class_in(code.qualified_name);
  frame.package = sources_.package_of(code.path);
  frame.statement = sources_.text_at(code, frame.line);
  if (!is_redacting()) frame.source = frame.statement;
  frame.authorship = own_.of(code.path);
  if (frame.authorship == Authorship::unstated) frame.authorship = code.authorship;
  frame.may_be_nested = code.qualified_name.empty() ? frame.class_name.empty()
                                                    : code.qualified_name.ends_with("<locals>." + code.name);
  frame.is_tiny = is_tiny_function(code);
  if (code.origin) {
    ResolvedOrigin& origin = origins_.emplace_back(ResolvedOrigin{*code.origin});
    if (code.origin->calls) {
      for (const Frame& call : code.origin->calls->frames) origin.calls.push_back(frames_for(call).front());
    }
    frame.origin = &origin;
  }
  return frame;
}

std::vector<ResolvedFrame> Symbolizer::look_up(const Frame& frame) {
  if (!frame.code) return {{.name = fmt::format("{:#x}", frame.offset), .file = "??"}};
  const Code& code = *frame.code;
  if (code.python_minor == kNamedNative) {
    return {{.name = code.name,
             .file = code.identity,
             .line = static_cast<uint32_t>(frame.offset),
             .module = code.path}};
  }
  if (code.python_minor != 0) return {look_up_python(code, frame.offset)};

  std::unique_ptr<NativeModule>& module = modules_[code.digest];
  if (!module) module = std::make_unique<NativeModule>(code);
  // Not the whole path: tools take any frame with ".py" in its file, as in ~/.pyenv, for a Python one.
  const std::string binary = code.path.substr(code.path.rfind('/') + 1);
  std::vector<ResolvedFrame> frames;
  // The return address may already belong to the next line, or the next function.
  for (const SourcePlace& place : module->places_at(frame.offset - 1)) {
    frames.push_back({
        .name = place.function.empty() ? fmt::format("{}+{:#x}", binary, frame.offset) : place.function,
        .file = place.file.empty() ? binary : place.file,
        .line = place.line,
        .module = code.path,
    });
  }
  return frames;
}

}  // namespace gpumemtrace
