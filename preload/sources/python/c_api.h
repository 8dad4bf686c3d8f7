// The functions of Python's C API that the worker calls. They are the same in every supported version.
#pragma once

#include <sys/types.h>

#include <type_traits>

#include "preload/platform/modules.h"

namespace gpumemtrace::python {

using PyRef = void*;             // a PyObject*
constexpr int kFileInput = 257;  // for Py_CompileString

struct PyMethod {
  static constexpr int kNoArguments = 4;
  const char* name;
  PyRef (*function)(PyRef self, PyRef arguments);
  int flags = kNoArguments;
  const char* doc = nullptr;
};

// Making one takes the loader's lock.
struct CApi {
  bool is_complete = true;

  template <typename Function>
  Function* need(const char* name, const char* older_name = nullptr) {
    Function* function = find_global<Function>(name);
    if (!function && older_name) function = find_global<Function>(older_name);
    is_complete = is_complete && function;
    return function;
  }
#define PYTHON_FUNCTION(member, type, ...) std::add_pointer_t<type> member = need<type>(__VA_ARGS__)
  // These need no GIL.
  PYTHON_FUNCTION(is_initialized, int(), "Py_IsInitialized");
  PYTHON_FUNCTION(is_finalizing, int(), "Py_IsFinalizing", "_Py_IsFinalizing");
  PYTHON_FUNCTION(holds_gil, int(), "PyGILState_Check");
  PYTHON_FUNCTION(add_pending_call, int(int (*)(void*), void*), "Py_AddPendingCall");
  PYTHON_FUNCTION(main_interpreter, void*(), "PyInterpreterState_Main");
  PYTHON_FUNCTION(new_thread_state, void*(void*), "PyThreadState_New");
  // Nor does this, for a dictionary that no other thread has.
  PYTHON_FUNCTION(next_in_dict, int(PyRef, ssize_t*, PyRef*, PyRef*), "PyDict_Next");
  PYTHON_FUNCTION(take_gil, void(void*), "PyEval_RestoreThread");

  PYTHON_FUNCTION(release_gil, void*(), "PyEval_SaveThread");
  PYTHON_FUNCTION(disable_collector, int(), "PyGC_Disable");
  PYTHON_FUNCTION(enable_collector, int(), "PyGC_Enable");
  PYTHON_FUNCTION(release, void(PyRef), "Py_DecRef");
  PYTHON_FUNCTION(build, PyRef(const char*, ...), "Py_BuildValue");
  PYTHON_FUNCTION(parse, int(PyRef, const char*, ...), "PyArg_ParseTuple");
  PYTHON_FUNCTION(call, PyRef(PyRef, PyRef, PyRef), "PyObject_Call");
  PYTHON_FUNCTION(call_method, PyRef(PyRef, const char*, const char*, ...), "PyObject_CallMethod");
  PYTHON_FUNCTION(new_function, PyRef(const PyMethod*, PyRef, PyRef), "PyCFunction_NewEx");
  PYTHON_FUNCTION(is_subtype, int(PyRef, PyRef), "PyType_IsSubtype");
  PYTHON_FUNCTION(new_method, PyRef(PyRef), "PyInstanceMethod_New");
  PYTHON_FUNCTION(get_attribute, PyRef(PyRef, const char*), "PyObject_GetAttrString");
  PYTHON_FUNCTION(set_attribute, int(PyRef, const char*, PyRef), "PyObject_SetAttrString");
  PYTHON_FUNCTION(running_frame, PyRef(), "PyEval_GetFrame");
  PYTHON_FUNCTION(next, PyRef(PyRef), "PyIter_Next");
  PYTHON_FUNCTION(repr, PyRef(PyRef), "PyObject_Repr");
  PYTHON_FUNCTION(utf8, const char*(PyRef), "PyUnicode_AsUTF8");
  PYTHON_FUNCTION(get_item, PyRef(PyRef, const char*), "PyDict_GetItemString");
  PYTHON_FUNCTION(set_item, int(PyRef, const char*, PyRef), "PyDict_SetItemString");
  PYTHON_FUNCTION(loaded_modules, PyRef(), "PyImport_GetModuleDict");
  PYTHON_FUNCTION(import, PyRef(const char*), "PyImport_ImportModule");
  PYTHON_FUNCTION(new_module, PyRef(const char*), "PyModule_New");
  PYTHON_FUNCTION(globals_of, PyRef(PyRef), "PyModule_GetDict");
  PYTHON_FUNCTION(builtins, PyRef(), "PyEval_GetBuiltins");
  PYTHON_FUNCTION(compile, PyRef(const char*, const char*, int), "Py_CompileString");
  PYTHON_FUNCTION(evaluate, PyRef(PyRef, PyRef, PyRef), "PyEval_EvalCode");
  PYTHON_FUNCTION(error, PyRef(), "PyErr_Occurred");
  PYTHON_FUNCTION(clear_error, void(), "PyErr_Clear");
  PYTHON_FUNCTION(fetch_error, void(PyRef*, PyRef*, PyRef*), "PyErr_Fetch");
#undef PYTHON_FUNCTION
  // From 3.11, where it also keeps sys.monitoring and the profilers of all threads away.
  void (*suspend_tracing)(void*) = find_global<void(void*)>("PyThreadState_EnterTracing");

  // Borrowed. It avoids `import` where it can, which the job may have replaced.
  PyRef standard_module(const char* name) const {
    PyRef module = get_item(loaded_modules(), name);
    return module ? module : import(name);
  }
};

}  // namespace gpumemtrace::python
