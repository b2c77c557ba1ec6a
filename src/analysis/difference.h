#pragma once

#include <cmath>

#include "base/tensor.h"

namespace tk::analysis {

/// The elements as aligned float32. A tensor that is so already is not copied.
Tensor as_floats(const Tensor& tensor);

/// The least and the greatest of the finite values seen so far. Both are 0 before the first.
class Span {
 public:
  void include(const Tensor& tensor);

  double low() const { return low_ <= high_ ? low_ : 0; }
  double high() const { return low_ <= high_ ? high_ : 0; }
  double peak() const { return std::fmax(-low(), high()); }

 private:
  float low_ = INFINITY;
  float high_ = -INFINITY;
};

/// How far a tensor is from a reference. A NaN or an infinity that both have is no difference; one
/// that only one has makes the errors infinite, as does another shape.
///
/// Of integers and booleans, `relative` is the share of the elements that differ. The fill values
/// of a mask would drown the other elements, so they stay out of the norms, and each is measured
/// alone.
struct Difference {
  double relative = 0;  ///< ‖tensor − reference‖ / ‖reference‖.
  double absolute = 0;  ///< The largest of any element.
  double cosine = 1;
  int64_t overflows = 0;  ///< Elements that are NaN or infinite where the reference is finite.

  /// Keeps the worse of each figure, and adds up the overflows.
  void include(const Difference& other);
};

Difference difference(const Tensor& tensor, const Tensor& reference);

}  // namespace tk::analysis
