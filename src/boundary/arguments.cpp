#include "boundary/arguments.h"

#include <algorithm>
#include <array>

namespace tk::api {
namespace {

constexpr auto kTypes = std::to_array<std::pair<nv::DataType, DType>>({
    {nv::DataType::kFLOAT, DType::f32},
    {nv::DataType::kHALF, DType::f16},
    {nv::DataType::kINT8, DType::i8},
    {nv::DataType::kINT32, DType::i32},
    {nv::DataType::kBOOL, DType::boolean},
    {nv::DataType::kUINT8, DType::u8},
    {nv::DataType::kFP8, DType::f8e4m3fn},
    {nv::DataType::kBF16, DType::bf16},
    {nv::DataType::kINT64, DType::i64},
    {nv::DataType::kINT4, DType::i4},
    {nv::DataType::kFP4, DType::f4e2m1},
    {nv::DataType::kE8M0, DType::f8e8m0},
    {nv::DataType::kDOUBLE, DType::f64},
    {nv::DataType::kINT16, DType::i16},
    {nv::DataType::kUINT16, DType::u16},
    {nv::DataType::kUINT32, DType::u32},
    {nv::DataType::kUINT64, DType::u64},
    {nv::DataType::kUINT4, DType::u4},
    {nv::DataType::kINT2, DType::i2},
    {nv::DataType::kUINT2, DType::u2},
    {nv::DataType::kFP8_E4M3FNUZ, DType::f8e4m3fnuz},
    {nv::DataType::kFP8_E5M2, DType::f8e5m2},
    {nv::DataType::kFP8_E5M2FNUZ, DType::f8e5m2fnuz},
});

}  // namespace

nv::Dims to_dims(const Ints& sizes) {
  if (sizes.size() > nv::Dims::MAX_DIMS) {
    fail(Fault::unsupported,
         "the shape {} has more than the {} dimensions that Dims holds; use kiln::Session", sizes,
         nv::Dims::MAX_DIMS);
  }
  nv::Dims dims = {static_cast<int32_t>(sizes.size()), {}};
  std::copy(sizes.begin(), sizes.end(), dims.d);
  return dims;
}

Ints from_dims(const nv::Dims& dims) {
  if (dims.nbDims < 0 || dims.nbDims > nv::Dims::MAX_DIMS) {
    fail(Fault::invalid_argument, "nbDims is {}, but must be from 0 to {}", dims.nbDims,
         nv::Dims::MAX_DIMS);
  }
  return {dims.d, dims.d + dims.nbDims};
}

nv::DataType to_data_type(DType dtype) {
  for (const auto& [theirs, ours] : kTypes) {
    if (ours == dtype) return theirs;
  }
  fail(Fault::internal, "{} has no DataType", dtype);
}

DType from_data_type(nv::DataType type) {
  for (const auto& [theirs, ours] : kTypes) {
    if (theirs == type) return ours;
  }
  fail(Fault::invalid_argument, "{} is no DataType", static_cast<int32_t>(type));
}

const Ints& select(const Bounds& bounds, nv::OptProfileSelector selector) {
  if (checked_enum(selector) == nv::OptProfileSelector::kMIN) return bounds.min;
  return selector == nv::OptProfileSelector::kOPT ? bounds.opt : bounds.max;
}

std::string_view checked_text(const char* text, std::string_view what) {
  if (!text) fail(Fault::invalid_argument, "{} is null", what);
  return text;
}

size_t checked_index(int64_t index, size_t count, std::string_view what) {
  if (index < 0 || static_cast<size_t>(index) >= count) {
    fail(Fault::invalid_argument, "there is no {} {}, as the count is {}", what, index, count);
  }
  return static_cast<size_t>(index);
}

}  // namespace tk::api
