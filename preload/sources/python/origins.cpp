#include "preload/sources/python/origins.h"

#include <stdexcept>

#include "preload/core/recording.h"
#include "preload/platform/shield.h"
#include "preload/sources/python/c_api.h"
#include "preload/sources/python/embedded.h"
#include "preload/stacks/caches.h"
#include "preload/stacks/python_stack.h"

namespace gpumemtrace::python {
namespace {

struct OriginApi : CApi {
  ptrdiff_t (*length)(PyRef) = need<ptrdiff_t(PyRef)>("PyTuple_Size");
  PyRef (*item)(PyRef, ptrdiff_t) = need<PyRef(PyRef, ptrdiff_t)>("PyTuple_GetItem");
  int (*error_matches)(PyRef) = need<int(PyRef)>("PyErr_ExceptionMatches");
  PyRef* exception = need<PyRef>("PyExc_Exception");
};

// Turns what describe() returned into the recorder's table. It runs no Python and makes no object.
class OriginRows {
 public:
  explicit OriginRows(const OriginApi& api) : api_(api) {}

  void add_function(PyRef row) {
    const void* code_object = nullptr;
    const char* path = nullptr;
    PyRef lines = nullptr;
    parse(row, "KyO", &code_object, &path, &lines);
    GeneratedFunction function{path};
    for (ptrdiff_t i = 0; i < api_.length(lines); ++i) {
      GeneratedFunction::Line& line = function.lines.emplace_back();
      PyRef origin = nullptr;
      parse(api_.item(lines, i), "IIO", &line.offset, &line.number, &origin);
      if (api_.length(origin) != 0) line.origin = origin_of(origin);
    }
    auto& cache = part<PythonCodeCache>();
    const std::lock_guard lock(cache.mutex);
    cache.generated.add(code_object, std::move(function));
  }

 private:
  template <typename... Field>
  void parse(PyRef row, const char* format, Field*... fields) const {
    if (!api_.parse(row, format, fields...)) throw std::logic_error("origins.py gave a malformed row");
  }

  std::shared_ptr<const CodeOrigin> origin_of(PyRef row) {
    std::shared_ptr<const CodeOrigin>& known = origins_[row];
    if (known) return known;
    PyRef calls = nullptr;
    int is_in_running_module = 0;
    const char* texts[std::size(kCodeOriginTexts)] = {};
    parse(row, "Opyyyyyyy", &calls, &is_in_running_module, &texts[0], &texts[1], &texts[2], &texts[3],
          &texts[4], &texts[5], &texts[6]);
    CodeOrigin origin{.calls = stack_of(calls), .is_in_running_module = is_in_running_module != 0};
    for (size_t i = 0; i < std::size(texts); ++i) clip(origin.*kCodeOriginTexts[i] = texts[i]);
    return known = std::make_shared<const CodeOrigin>(std::move(origin));
  }

  StackRef stack_of(PyRef calls) {
    StackRef& known = stacks_[calls];
    if (known) return known;
    std::vector<Frame> frames;
    for (ptrdiff_t i = 0; i < api_.length(calls); ++i) frames.push_back({line_of(api_.item(calls, i))});
    return known = make_stack(std::move(frames));
  }

  CodeRef line_of(PyRef call) {
    CodeRef& known = lines_[call];
    if (known) return known;
    const char *path = nullptr, *name = nullptr, *qualified_name = nullptr;
    uint32_t line = 0;
    parse(call, "yIyy", &path, &line, &name, &qualified_name);
    constexpr uint32_t kAnyPython = 11;  // the version only matters for a line table
    return known = make_python_code({.python_minor = kAnyPython,
                                     .path = path,
                                     .name = name,
                                     .first_line = line,
                                     .qualified_name = qualified_name});
  }

  const OriginApi& api_;
  // Equal rows are one object.
  std::map<PyRef, std::shared_ptr<const CodeOrigin>> origins_;
  std::map<PyRef, StackRef> stacks_;
  std::map<PyRef, CodeRef> lines_;
};

// It is not in sys.modules. Null after an error.
PyRef load_origins_module(const OriginApi& api) {
  PyRef module = api.new_module("_gpumemtrace_origins");
  if (!module || api.set_item(api.globals_of(module), "__builtins__", api.builtins()) != 0) return nullptr;
  PyRef code = api.compile(origins_source, "<gpumemtrace>", kFileInput);
  return code && api.evaluate(code, api.globals_of(module), api.globals_of(module)) ? module : nullptr;
}

bool is_generated_code(const OriginApi& api, PyRef code) {
  PyRef file = api.get_attribute(code, "co_filename");
  const char* path = file ? api.utf8(file) : nullptr;
  const bool is_generated = path && is_generated_file(path);
  api.release(file);
  return is_generated;
}

void tell_of_missing_origins(const char* reason) {
  shielded([&] {
    if (Recorder* recorder = running_recorder())
      recorder->notice("origins",
                       std::string("some compiled code is not traced back to the model's lines: ") + reason);
  });
}

}  // namespace

// Python may end this thread in any of its calls, so nothing here has a destructor.
bool note_executed_code(void* arguments) {
  static const OriginApi* api = nullptr;  // these two need the GIL
  static PyRef module = nullptr;
  if (!tracing_enabled) return true;
  if (!api) api = new (std::nothrow) OriginApi;
  if (!api || !api->is_complete) return true;

  PyRef code = api->item(arguments, 0);
  if (code && is_generated_code(*api, code)) {
    if (!module) module = load_origins_module(*api);
    PyRef result = module ? api->call_method(module, "describe", "(O)", code) : nullptr;
    PyRef functions = nullptr;
    const char* problem = "our Python raised an exception";
    if (result && api->parse(result, "Oz", &functions, &problem)) {
      shielded([&] {
        OriginRows rows(*api);
        for (ptrdiff_t i = 0; i < api->length(functions); ++i) rows.add_function(api->item(functions, i));
      });
    }
    if (problem) tell_of_missing_origins(problem);
    api->release(result);
  }
  if (api->error() && !api->error_matches(*api->exception)) return false;
  api->clear_error();
  return true;
}

}  // namespace gpumemtrace::python
