#pragma once

// TensorRT's values and callback interfaces are Python classes, in tensorkiln/_trt. These casters
// stand between them and the C++ ones.

#include <nanobind/stl/pair.h>

#include "ownership.h"

namespace kiln::python::trt {

/// A class or function of `tensorkiln._trt.MODULE`.
nb::object from_package(const char* module, const char* name);

/// A pointer, a stream or an event, which Python holds as an integer.
struct Address {
  template <class T>
  operator T*() const {  // NOLINT(google-explicit-constructor)
    return static_cast<T*>(const_cast<void*>(pointer));
  }
  const void* pointer = nullptr;
};

/// `read` raises an exception that says what is wrong with the argument.
void read(nb::handle source, Address& address);
void read(nb::handle source, Dims& dims);
void read(nb::handle source, Permutation& permutation);
/// Borrows the memory of `source`.
void read(nb::handle source, Weights& weights);

nb::object write(Address address);
nb::object write(const Dims& dims);
nb::object write(const Permutation& permutation);
/// A copy, as an array if NumPy has the type.
nb::object write(const Weights& weights);

template <class T>
T read(nb::handle source) {
  T value{};
  read(source, value);
  return value;
}

template <class T>
int32_t count_of(const std::vector<T>& list) {
  return static_cast<int32_t>(list.size());
}

/// `size` may be negative, for an error that was logged.
std::vector<std::string> strings(const char* const* texts, int64_t size);

/// The C++ face of an instance of `Interface`'s Python class, which lives as long as the instance.
/// Null for any other object.
template <class Interface>
Interface* adapter_of(nb::handle instance);
/// None for null, and for what is implemented in C++.
nb::object instance_of(const IVersionedInterface* adapter);

/// A property that takes such an instance, or None, and keeps it alive.
template <class Class, class Getter, class Setter>
void define_callback(Class& type, const char* name, Getter get, Setter set) {
  type.def_prop_rw(name, get, set, nb::for_setter("value"_a.none()), nb::for_setter(kBorrows));
}

template <class T>
void define_error_recorder(nb::class_<T>& type) {
  define_callback(type, "error_recorder", &T::getErrorRecorder, &T::setErrorRecorder);
}

/// For a property that TensorRT only lets be set.
nb::object unreadable(nb::handle self);

}  // namespace kiln::python::trt

namespace nanobind::detail {

/// It takes any argument and reads it late, when an exception can reach the caller.
template <class T>
struct reading_caster {
  template <class>
  using Cast = T;
  template <class>
  static constexpr bool can_cast() {
    return true;
  }

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    given = source;
    return true;
  }
  explicit operator T() { return kiln::python::trt::read<T>(given); }
  static handle from_cpp(const T& value, rv_policy, cleanup_list*) noexcept {
    return kiln::python::converted([&] { return kiln::python::trt::write(value); });
  }

  handle given;
};

#define KILN_CONVERTED(Type, taken, given)              \
  template <>                                           \
  struct type_caster<Type> : reading_caster<Type> {     \
    static constexpr auto Name = io_name(taken, given); \
  };
KILN_CONVERTED(kiln::python::trt::Address, "typing.SupportsInt", "int")
KILN_CONVERTED(nvinfer1::Dims, "collections.abc.Sequence[int]", "tensorkiln._trt.values.Dims")
KILN_CONVERTED(nvinfer1::Permutation, "collections.abc.Sequence[int]",
               "tensorkiln._trt.values.Permutation")
KILN_CONVERTED(nvinfer1::Weights,
               "tensorkiln._trt.values.Weights | numpy.typing.NDArray[typing.Any]", "typing.Any")

template <class Interface>
struct adapting_caster {
  template <class T>
  using Cast = precise_cast_t<T>;

  bool from_python(handle source, uint32_t flags, cleanup_list*) noexcept {
    using namespace kiln::python;
    if (source.is_none()) return (flags & cast_flags::accepts_none) != 0;
    return converts([&] { adapter = trt::adapter_of<Interface>(source); }) && adapter;
  }
  explicit operator Interface*() { return adapter; }
  explicit operator Interface&() { return *adapter; }
  static handle from_cpp(const Interface* given, rv_policy, cleanup_list*) noexcept {
    return kiln::python::trt::instance_of(given).release();
  }

  Interface* adapter = nullptr;
};

#define KILN_CALLBACK_INTERFACES(X) \
  X(IDebugListener)                 \
  X(IErrorRecorder)                 \
  X(IGpuAllocator)                  \
  X(ILogger)                        \
  X(IOutputAllocator)               \
  X(IProfiler)                      \
  X(IProgressMonitor)               \
  X(IStreamReader)                  \
  X(IStreamReaderV2)                \
  X(IStreamWriter)

#define KILN_ADAPTED(Interface)                                                        \
  template <>                                                                          \
  struct type_caster<nvinfer1::Interface> : adapting_caster<nvinfer1::Interface> {     \
    static constexpr auto Name = const_name("tensorkiln._trt.interfaces." #Interface); \
  };
KILN_CALLBACK_INTERFACES(KILN_ADAPTED)

}  // namespace nanobind::detail
