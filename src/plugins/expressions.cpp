#include "plugins/expressions.h"

#include <algorithm>

#include "api/binary/family.h"
#include "boundary/arguments.h"

namespace tk::api {
namespace {

/// They all have the same tables for these objects.
constexpr Family kAnyFamily = Family::rtx;

Dim apply(nv::DimensionOperation op, const Dim& a, const Dim& b) {
  using enum nv::DimensionOperation;
  if ((op == kFLOOR_DIV || op == kCEIL_DIV) && b == 0) {
    fail(Fault::invalid_model, "the plugin divides the size {} by 0", a);
  }
  switch (checked_enum(op)) {
    case kSUM: return a + b;
    case kPROD: return a * b;
    case kMAX: return max(a, b);
    case kMIN: return min(a, b);
    case kSUB: return a - b;
    case kEQUAL: return equal(a, b);
    case kLESS: return less(a, b);
    case kFLOOR_DIV: return a / b;
    case kCEIL_DIV: break;
  }
  return -(-a / b);
}

}  // namespace

template <class Compute>
const nv::IDimensionExpr* Expressions::make(const Compute& compute, bool is_size_tensor) noexcept {
  try {
    return with_slots(&expressions_.emplace_back(compute(), is_size_tensor), kAnyFamily);
  } catch (...) {
    if (!failure_) failure_ = std::current_exception();
    return with_slots(&placeholder_, kAnyFamily);
  }
}

const Dim& Expressions::dim_of(const nv::IDimensionExpr* expression) const {
  const auto is_it = [&](const Expression& own) { return &own == expression; };
  const auto found = std::find_if(expressions_.rbegin(), expressions_.rend(), is_it);
  if (found == expressions_.rend()) {
    fail(Fault::invalid_model, "the plugin gave a size that is null, or is not from this call");
  }
  return found->dim;
}

std::vector<nv::DimsExprs> Expressions::wrap(const std::vector<Shape>& shapes) {
  with_slots(this, kAnyFamily);
  std::vector<nv::DimsExprs> wrapped;
  for (const Shape& shape : shapes) {
    nv::DimsExprs& sizes = wrapped.emplace_back();
    sizes.nbDims = to_dims(Ints(shape.size())).nbDims;
    std::ranges::transform(shape, sizes.d,
                           [&](const Dim& dim) { return make([&] { return dim; }); });
  }
  return wrapped;
}

Shape Expressions::unwrap(const nv::DimsExprs& shape, int output) const {
  if (failure_) std::rethrow_exception(failure_);
  if (shape.nbDims < 0 || shape.nbDims > nv::Dims::MAX_DIMS) {
    fail(Fault::invalid_model, "the plugin gave output {} the rank {}", output, shape.nbDims);
  }
  Shape dims;
  for (int axis = 0; axis < shape.nbDims; ++axis) dims.push_back(dim_of(shape.d[axis]));
  return dims;
}

const nv::IDimensionExpr* Expressions::constant(int64_t value) noexcept {
  return make([&] { return value; });
}

const nv::IDimensionExpr* Expressions::operation(nv::DimensionOperation op,
                                                 const nv::IDimensionExpr& first,
                                                 const nv::IDimensionExpr& second) noexcept {
  return make([&] { return apply(op, dim_of(&first), dim_of(&second)); });
}

const nv::IDimensionExpr* Expressions::declareSizeTensor(int32_t output,
                                                         const nv::IDimensionExpr& /*opt*/,
                                                         const nv::IDimensionExpr& upper) noexcept {
  const auto declare = [&] {
    const Dim& bound = dim_of(&upper);
    for (const SizeTensor& earlier : size_tensors_) {
      if (earlier.output == output) return earlier.symbol;
    }
    const Dim symbol = graph_.new_symbol(name_, {0, std::max<int64_t>(bound.range().high, 1)});
    return size_tensors_.emplace_back(SizeTensor{output, symbol, bound}).symbol;
  };
  return make(declare, true);
}

}  // namespace tk::api
