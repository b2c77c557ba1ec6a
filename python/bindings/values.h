#pragma once

// How the values of `kiln/kiln.h` cross into Python and back.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <type_traits>

#include "callbacks.h"
#include "kiln/kiln.h"

namespace kiln::python {

/// Whatever has the buffer protocol.
class BytesLike : public nb::object {
  NB_OBJECT_DEFAULT(BytesLike, object,
                    "typing_extensions.Buffer | numpy.typing.NDArray[typing.Any]",
                    PyObject_CheckBuffer)
};

/// An object's bytes, which can neither move nor go while `view` lives. Raises unless they are
/// contiguous.
struct Bytes {
  explicit Bytes(nb::handle source);

  nb::object view;
  const void* data;
  size_t size;
};

/// A `str`, `bytes` or `os.PathLike` as the file system spells it.
std::string path_of(nb::handle path);

/// A path, bytes or an `onnx.ModelProto`. `owner` must outlive the result's use.
Model model_of(nb::handle model, nb::object& owner);
/// From what `tensorkiln._arrays.to_bytes` gives.
Tensor tensor_of(nb::handle packed);
nb::object to_numpy(const Tensor& tensor);
nb::object to_numpy(DataType type);
/// Calls a function of `tensorkiln._arrays`.
nb::object arrays(const char* function);

/// Does `work`, which gives a `Result`, without the GIL. Raises `tensorkiln.Error` if it fails.
template <class Work>
auto unlocked(const Work& work) {
  std::optional<decltype(work())> result;
  without_gil([&] { result.emplace(work()); });
  return std::move(*result).value();
}

/// For a caster, which may not throw: false if `convert` does.
template <class Convert>
bool converts(const Convert& convert) noexcept {
  try {
    convert();
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

/// For a caster: the new object, or null with the Python error set.
template <class Convert>
nb::handle converted(const Convert& convert) noexcept {
  try {
    return convert().release();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return {};
}

}  // namespace kiln::python

namespace nanobind::detail {

template <>
struct type_caster<kiln::Model> {
  static constexpr auto Name = const_name("object");
  template <class>
  using Cast = const kiln::Model&;
  template <class>
  static constexpr bool can_cast() {
    return true;
  }

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    given = source;
    return true;
  }
  /// Here an exception reaches the caller, with its reason.
  explicit operator const kiln::Model&() {
    return model.emplace(kiln::python::model_of(given, owner));
  }

  handle given;
  object owner;
  std::optional<kiln::Model> model;
};

template <>
struct type_caster<kiln::Tensor> {
  NB_TYPE_CASTER(kiln::Tensor, const_name("numpy.typing.NDArray[typing.Any]"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    using namespace kiln::python;
    return converts([&] { value = tensor_of(arrays("to_bytes")(source)); });
  }
  static handle from_cpp(const kiln::Tensor& tensor, rv_policy, cleanup_list*) noexcept {
    return kiln::python::converted([&] { return kiln::python::to_numpy(tensor); });
  }
};

template <>
struct type_caster<kiln::DataType> {
  NB_TYPE_CASTER(kiln::DataType, const_name("numpy.dtype[typing.Any]"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    using namespace kiln::python;
    return converts([&] { value = kiln::DataType{cast<int>(arrays("number_of")(source))}; });
  }
  static handle from_cpp(kiln::DataType type, rv_policy, cleanup_list*) noexcept {
    return kiln::python::converted([&] { return kiln::python::to_numpy(type); });
  }
};

}  // namespace nanobind::detail
