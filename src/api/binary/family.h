#pragma once

// Serves programs that were compiled against NVIDIA's headers. An inline method there reads a
// pointer from the object, and makes a virtual call through it. So each object that such a program
// gets has those pointers aimed at tables of thunks, in the order that its headers expect.

#include <span>

#include "kiln/trt/base.h"

namespace tk::api {

/// An entry of a table, of whatever signature.
using Slot = void (*)();

struct SlotTable {
  bool (*is_for)(const nvinfer1::INoCopy& object);
  int level;  ///< Which of the object's pointers: the number of bases that have a table too.
  const Slot* slots;
};

/// The tables of the releases of NVIDIA's headers that agree on every slot that they share.
using Family = std::span<const SlotTable>;

/// TensorRT-RTX 1.5 and 1.6. The interfaces that are called without a table, such as the parser
/// and those of plugins, have this family's order in our own headers.
Family rtx_1_5();

/// Gives the object every table that is for it, unless it has them. Ignores null.
void attach_slots(const nvinfer1::INoCopy* object, Family family) noexcept;

/// For an object that leaves the library other than through a table, which attaches them itself.
template <class Object>
Object* with_slots(Object* object, Family family = rtx_1_5()) noexcept {
  attach_slots(object, family);
  return object;
}

}  // namespace tk::api
