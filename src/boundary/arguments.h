#pragma once

// TensorRT's values to ours and back. What comes from the caller is checked on the way.

#include <string_view>

#include "boundary/reporter.h"
#include "format/profile.h"

namespace tk::api {

/// TensorRT's answer where there is no shape to give.
constexpr nv::Dims kNoDims = {-1, {}};

/// Fails if there are more sizes than `Dims` holds.
nv::Dims to_dims(const Ints& sizes);
Ints from_dims(const nv::Dims& dims);

nv::DataType to_data_type(DType dtype);
DType from_data_type(nv::DataType type);

const Ints& select(const Bounds& bounds, nv::OptProfileSelector selector);

/// Fails on null. `what` is as in "the tensor name".
std::string_view checked_text(const char* text, std::string_view what);
/// Fails unless 0 <= `index` < `count`. `what` is as in "profile".
size_t checked_index(int64_t index, size_t count, std::string_view what);

/// Fails on a value that the enum does not have.
template <class Enum>
Enum checked_enum(Enum value) {
  const auto number = static_cast<int32_t>(value);
  if (number < 0 || number >= nv::EnumMax<Enum>()) {
    fail(Fault::invalid_argument, "{} is not a value of the enum", number);
  }
  return value;
}

/// The masks of flags or formats, together. A number that is no bit of a mask adds nothing.
template <class... Enum>
constexpr uint32_t bits(Enum... values) {
  return ((static_cast<uint32_t>(values) < 32 ? 1U << static_cast<uint32_t>(values) : 0) | ...);
}

}  // namespace tk::api
