#include "callbacks.h"

#include <cxxabi.h>
#include <unistd.h>

#include <cstring>
#include <utility>

namespace kiln::python {
namespace {

/// Where the innermost `without_gil` of this thread keeps a callback's exception.
thread_local std::exception_ptr* deferred = nullptr;

/// Python ends a thread that asks for the GIL during shutdown by unwinding it, which aborts the
/// process at the first `noexcept` frame. Such a thread sleeps instead, as it does in Python 3.14.
template <class Work>
void outlasting_shutdown(const Work& work) {
  try {
    work();
  } catch (const abi::__forced_unwind&) {
    for (;;) pause();
  }
}

bool holds_gil() {
#ifdef Py_LIMITED_API
  return PyThreadState_GetDict() !=
         nullptr;  // From Python 3.12 on, that state is the thread's own.
#else
  return PyGILState_Check();
#endif
}

/// Sets the Python error for an exception that no caller is waiting for.
void restore(const std::exception_ptr& exception) {
  try {
    std::rethrow_exception(exception);
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

}  // namespace

void without_gil(const std::function<void()>& work) {
  std::exception_ptr of_callback;
  std::exception_ptr of_work;
  std::exception_ptr* const outer = std::exchange(deferred, &of_callback);
  PyThreadState* const state = PyEval_SaveThread();
  try {
    work();
  } catch (...) {
    of_work = std::current_exception();
  }
  outlasting_shutdown([&] { PyEval_RestoreThread(state); });
  deferred = outer;
  if (of_callback || of_work) std::rethrow_exception(of_callback ? of_callback : of_work);
}

bool call_back(const char* name, const std::function<void()>& work) noexcept {
  if (!nb::is_alive() || (!Py_IsInitialized() && !holds_gil())) return false;
  std::exception_ptr exception;
  std::exception_ptr* const waiting = std::exchange(deferred, nullptr);
  outlasting_shutdown([&] {
    const PyGILState_STATE state = PyGILState_Ensure();
    {
      const nb::error_scope earlier;  // An object may be deleted while an exception passes.
      try {
        work();
      } catch (const std::exception&) {
        exception = std::current_exception();
      }
      if (exception && !waiting) {
        const nb::str where(name);
        restore(exception);
        PyErr_WriteUnraisable(where.ptr());
      }
    }
    PyGILState_Release(state);
  });
  deferred = waiting;
  if (waiting && !*waiting) *waiting = exception;
  return !exception;
}

std::shared_ptr<const nb::object> share(nb::object object) {
  return {new nb::object(std::move(object)),
          [](const nb::object* held) { call_back("a destructor", [&] { delete held; }); }};
}

nb::object text(const char* utf8) {
  if (!utf8) return nb::none();
  PyObject* const decoded = PyUnicode_DecodeUTF8(utf8, std::strlen(utf8), "backslashreplace");
  if (!decoded) throw nb::python_error();
  return nb::steal(decoded);
}

}  // namespace kiln::python
