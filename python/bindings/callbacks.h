#pragma once

// Crossing the GIL: long calls into the library, and the library's calls back into Python.

#include <nanobind/nanobind.h>

#include <exception>
#include <functional>
#include <memory>

namespace kiln::python {

namespace nb = nanobind;
using namespace nb::literals;

/// Does `work` without the GIL. Then raises the first exception that a callback on this thread
/// raised meanwhile, or else that of `work`.
void without_gil(const std::function<void()>& work);

/// Does `work` with the GIL, from any thread, and says whether it finished. Its exception is raised
/// by the `without_gil` that this thread is in, or else goes to `sys.unraisablehook` under `name`.
bool call_back(const char* name, const std::function<void()>& work) noexcept;

/// Deletes a `T` without the GIL, because its destructor may wait for a thread that wants to log.
template <class T>
void destroy(void* object) noexcept {
  call_back("a destructor", [=] { without_gil([=] { delete static_cast<T*>(object); }); });
}

/// Destroys `object` when `instance` goes, before all that `instance` keeps alive.
template <class T>
void delete_with(nb::handle instance, T* object) {
  nb::keep_alive_cb(instance, object, destroy<T>);
}

/// A reference that may be copied and dropped without the GIL.
std::shared_ptr<const nb::object> share(nb::object object);

/// Messages quote names from models, which need not be valid UTF-8. None for null.
nb::object text(const char* utf8);

}  // namespace kiln::python
