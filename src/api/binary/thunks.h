#pragma once

// What the entries of a slot table are made of.

#include <span>
#include <type_traits>

#include "api/binary/family.h"

namespace tk::api {

/// An entry of a table, of whatever signature.
using Slot = void (*)();

/// One bit for each `Family`.
using Families = uint8_t;
constexpr Families kEveryFamily = (1 << kFamilyCount) - 1;
constexpr Families only(Family family) { return 1 << static_cast<int>(family); }

/// A slot, or without one, the families that have the slots from here on.
struct SlotEntry {
  Slot slot;
  Families families = 0;
};

/// The tables of one interface, for every family.
class SlotTable {
 public:
  /// No inline method calls the two slots of the destructor, so the first tells the family.
  static constexpr size_t kFirstMethod = 2;
  using Test = bool (*)(const nvinfer1::INoCopy& object);

  /// Lays them out in `storage`, which has an equal share for each family.
  SlotTable(Test test, int level, std::span<const SlotEntry> entries, std::span<Slot> storage);

  void attach_if_for(const nvinfer1::INoCopy& object, Family family) const;

 private:
  Slot* slots(Family family) const;

  Test is_for_;
  int level_;  ///< Which of the object's pointers: the number of bases that have a table too.
  std::span<Slot> storage_;
};

std::span<const SlotTable> slot_tables();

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
template <int level, auto callee, class Signature = decltype(callee)>
struct Thunk;

template <int level, auto callee, class R, class I, class... Args>
struct Thunk<level, callee, R (*)(I&, Args...) noexcept> {
  static R call(TableWord* word, Args... args) noexcept {
    I& object = static_cast<I&>(object_of(word, level));
    if constexpr (!std::is_member_pointer_v<decltype(callee)>) {
      return callee(object, args...);
    } else if constexpr (std::is_convertible_v<R, const nvinfer1::INoCopy*>) {
      return with_slots((object.*callee)(args...), family_of(object));
    } else if constexpr (std::is_convertible_v<R, const nvinfer1::INoCopy&>) {
      return *with_slots(&(object.*callee)(args...), family_of(object));
    } else {
      return (object.*callee)(args...);
    }
  }
};

template <int level, auto callee, class R, class I, class... Args>
struct Thunk<level, callee, R (I::*)(Args...) noexcept>
    : Thunk<level, callee, R (*)(I&, Args...) noexcept> {};

template <int level, auto callee, class R, class I, class... Args>
struct Thunk<level, callee, R (I::*)(Args...) const noexcept>
    : Thunk<level, callee, R (*)(I&, Args...) noexcept> {};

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
