#pragma once

// What the entries of a slot table are made of.

#include <type_traits>

#include "api/binary/family.h"

namespace tk::api {

/// What a thunk gets for `this`: the word in the object that points at the thunk's table.
struct TableWord;
nvinfer1::INoCopy& object_of(TableWord* word, int level) noexcept;

/// Reports that the method is not served: through the object if it is a `Reporter`, or else on
/// standard error.
void refuse(const nvinfer1::INoCopy& object, const char* interface, const char* method) noexcept;

template <class Interface>
bool is_a(const nvinfer1::INoCopy& object) {
  return dynamic_cast<const Interface*>(&object) != nullptr;
}

/// Calls `callee`, a method or a function that takes the object first, with the same signature.
/// An object that a method gives gets its tables here.
template <Family (*family)(), int level, auto callee, class Signature = decltype(callee)>
struct Thunk;

template <Family (*family)(), int level, auto callee, class R, class I, class... Args>
struct Thunk<family, level, callee, R (*)(I&, Args...) noexcept> {
  static R call(TableWord* word, Args... args) noexcept {
    I& object = static_cast<I&>(object_of(word, level));
    if constexpr (!std::is_member_pointer_v<decltype(callee)>) {
      return callee(object, args...);
    } else if constexpr (std::is_convertible_v<R, const nvinfer1::INoCopy*>) {
      return with_slots((object.*callee)(args...), family());
    } else if constexpr (std::is_convertible_v<R, const nvinfer1::INoCopy&>) {
      return *with_slots(&(object.*callee)(args...), family());
    } else {
      return (object.*callee)(args...);
    }
  }
};

template <Family (*family)(), int level, auto callee, class R, class I, class... Args>
struct Thunk<family, level, callee, R (I::*)(Args...) noexcept>
    : Thunk<family, level, callee, R (*)(I&, Args...) noexcept> {};

template <Family (*family)(), int level, auto callee, class R, class I, class... Args>
struct Thunk<family, level, callee, R (I::*)(Args...) const noexcept>
    : Thunk<family, level, callee, R (*)(I&, Args...) noexcept> {};

/// Picks the overload that takes `Args`.
template <class... Args>
struct Taking {
  template <class R, class I>
  static constexpr auto of(R (I::*method)(Args...) noexcept) {
    return method;
  }
  template <class R, class I>
  static constexpr auto of(R (I::*method)(Args...) const noexcept) {
    return method;
  }
};

}  // namespace tk::api
