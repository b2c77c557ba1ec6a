#pragma once

// Who deletes what, and who may use it. An object keeps its parent alive, and whatever it borrows.

#include <memory>
#include <type_traits>

#include "../values.h"
#include "holdings.h"
#include "kiln/trt/builder.h"
#include "kiln/trt/engine.h"
#include "kiln/trt/execution_context.h"
#include "kiln/trt/plugin_registry.h"
#include "kiln/trt/refitter.h"
#include "kiln/trt/runtime.h"

namespace kiln::python::trt {

using namespace nvinfer1;

/// What `instance` was made from, or else itself.
nb::object parent_of(nb::handle instance);

template <int kArgument, bool kItsParent = false>
struct Parent {
  static void precall(PyObject** /*arguments*/, size_t /*count*/, nb::detail::cleanup_list*) {}
  static void postcall(PyObject** arguments, size_t /*count*/, nb::handle made) {
    if (!made || made.is_none()) return;
    const nb::handle maker = arguments[kArgument];
    hold_as(made, "parent", kItsParent ? parent_of(maker) : nb::borrow(maker));
  }
};

/// Counted as in `nb::keep_alive`: 0 is the result, and 1 is `self`.
template <int kHolder, int kHeld>
struct Holding {
  static void precall(PyObject** /*arguments*/, size_t /*count*/, nb::detail::cleanup_list*) {}
  static void postcall(PyObject** arguments, size_t /*count*/, nb::handle made) {
    const nb::handle holder = kHolder == 0 ? made : arguments[std::max(kHolder - 1, 0)];
    if (made && !holder.is_none()) hold(holder, arguments[kHeld - 1]);
  }
};
template <int kHolder, int kHeld>
inline constexpr nb::call_policy<Holding<kHolder, kHeld>> kHolds;

/// The result lies in `self`.
inline constexpr auto kPart = nb::rv_policy::reference_internal;
/// The result needs `self`.
inline constexpr nb::call_policy<Parent<0>> kChild;
/// The result needs what `self` needs. `self` may come to borrow it, so it must not hold `self`.
inline constexpr nb::call_policy<Parent<0, true>> kSibling;
/// `self` needs the first argument.
inline constexpr auto kBorrows = kHolds<1, 2>;

/// An object that its Python instance is to delete. None if it is null.
template <class T>
struct Owned {
  explicit Owned(T* made = nullptr) : object(made, destroy<T>) {}
  std::unique_ptr<T, void (*)(void*)> object;
};

/// What `work` gives without the GIL.
template <class Work>
auto released(const Work& work) {
  decltype(work()) result{};
  without_gil([&] { result = work(); });
  return result;
}

/// The same for an object that the caller must delete.
template <class Work>
auto created(const Work& work) {
  return released([&] { return Owned(work()); });
}

/// While a thread uses an object without the GIL, the others get an exception instead of a race.
class InUse {
 public:
  explicit InUse(const INoCopy& object);
  InUse(const InUse&) = delete;
  InUse& operator=(const InUse&) = delete;
  ~InUse();

  static void refuse_other_threads(const INoCopy* object);

 private:
  const INoCopy* object_;
};

/// Makes it a context manager, which frees nothing, as in TensorRT.
void allow_with(nb::handle type);

template <class T>
nb::class_<T> define(nb::module_& module, const char* name) {
  nb::class_<T> type(module, name, nb::is_weak_referenceable(), collectable());
  allow_with(type);
  return type;
}

/// For a constructor, which cannot give None.
template <class T>
Owned<T> required(Owned<T> made, const char* failure) {
  if (!made.object) throw nb::value_error(failure);
  return made;
}

}  // namespace kiln::python::trt

namespace nanobind::detail {

template <class T>
struct type_caster<kiln::python::trt::Owned<T>> {
  static constexpr auto Name = const_name<T>();

  static handle from_cpp(kiln::python::trt::Owned<T>&& owned, rv_policy, cleanup_list*) noexcept {
    if (!owned.object) return none().release();
    object instance = inst_reference(type<T>(), owned.object.get());
    kiln::python::trt::give_to(instance, owned.object.release(), kiln::python::destroy<T>);
    return instance.release();
  }
};

template <class T>
struct one_thread_caster : type_caster_base<T> {
  explicit operator T*() {
    T* const object = type_caster_base<T>::operator T*();
    kiln::python::trt::InUse::refuse_other_threads(object);
    return object;
  }
  explicit operator T&() { return *operator T*(); }
};

template <>
struct type_caster<nvinfer1::IExecutionContext> : one_thread_caster<nvinfer1::IExecutionContext> {};
template <>
struct type_caster<nvinfer1::INetworkDefinition> : one_thread_caster<nvinfer1::INetworkDefinition> {
};
template <>
struct type_caster<nvinfer1::IRefitter> : one_thread_caster<nvinfer1::IRefitter> {};

}  // namespace nanobind::detail
