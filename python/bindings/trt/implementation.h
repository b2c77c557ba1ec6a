#pragma once

#include "conversions.h"

namespace kiln::python::trt {

/// The base of an adapter, which forwards a C++ interface to the methods of a Python object.
class Implementation {
 public:
  Implementation(const IVersionedInterface* face, nb::handle instance);
  Implementation(const Implementation&) = delete;
  Implementation& operator=(const Implementation&) = delete;
  virtual ~Implementation();

 protected:
  /// Gives `use` the attribute, with the GIL. False if either raises.
  bool with(const char* attribute, const std::function<void(nb::handle)>& use) const noexcept;

  template <class... Arguments>
  bool tell(const char* method, const Arguments&... arguments) const noexcept {
    return with(method, [&](nb::handle call) { call(arguments...); });
  }

  /// `failure` is the answer if the method raises, or gives something of another type.
  template <class Answer, class... Arguments>
  Answer ask(Answer failure, const char* method, const Arguments&... arguments) const noexcept {
    with(method, [&](nb::handle call) { failure = as<Answer>(call(arguments...), method); });
    return failure;
  }

  template <class T>
  T as(nb::handle value, const char* source) const {
    if constexpr (std::is_same_v<T, bool>) {
      return static_cast<bool>(nb::bool_(value));
    } else if constexpr (std::is_same_v<T, Address>) {
      return read<Address>(value);
    } else {
      T result{};
      if (!nb::try_cast(value, result)) refuse(value, source);
      return result;
    }
  }

  [[noreturn]] void refuse(nb::handle value, const char* source) const;

  nb::handle instance_;

 private:
  const IVersionedInterface* face_;
};

/// The one that `instance` has in this role, which is made at the first call.
template <class Adapter>
Adapter* adapter_for(nb::handle instance, const char* role) {
  if (held_as(instance, role).is_none()) {
    const auto drop = [](void* adapter) noexcept { delete static_cast<Adapter*>(adapter); };
    hold_as(instance, role, nb::capsule(new Adapter(instance), drop));
  }
  return static_cast<Adapter*>(nb::cast<nb::capsule>(held_as(instance, role)).data());
}

}  // namespace kiln::python::trt
