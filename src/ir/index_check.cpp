#include "ir/index_check.h"

#include <algorithm>

#include "ir/derivation.h"
#include "ir/ops.h"

namespace tk {
namespace {

bool all_pass(const Attributes& check, const Tensor& indices, const Dim& size) {
  if (indices.size() == 0) return true;
  int64_t lowest = indices.integer(0);
  int64_t highest = lowest;
  for (int64_t i = 1; i < indices.size(); ++i) {
    lowest = std::min(lowest, indices.integer(i));
    highest = std::max(highest, indices.integer(i));
  }
  // No axis is this long, and an expression with such a term could overflow.
  constexpr int64_t kLongest = int64_t{1} << 56;
  return lowest > -kLongest && highest < kLongest && always_passes(check, lowest, size) &&
         always_passes(check, highest, size);
}

}  // namespace

Value check_index(Value x, const Dim& size, Negative negative, std::string what) {
  // Whatever reads indices of another type refuses them in its own words.
  if (x.dtype() != DType::i32 && x.dtype() != DType::i64) return x;
  Attributes check{{"from_end", int64_t{negative == Negative::from_end}},
                   {"what", std::move(what)}};
  // A table that a refit replaces keeps its check, which folds into the refit's recipe.
  const Tensor* known = x.constant();
  if (known != nullptr && (known->size() == 1 || !is_refittable(*known)) &&
      all_pass(check, *known, size)) {
    return x;
  }
  const Value bound = dims_tensor(x.graph(), {size}, Ints(x.rank(), 1));
  return x.graph().add(Op::check_index, {x, bound}, std::move(check)).result();
}

bool always_passes(const Attributes& check, const Dim& index, const Dim& size) {
  return provably_at_most(check.flag("from_end") ? -size : Dim(0), index) &&
         provably_at_most(index + 1, size);
}

bool can_fold(const Node& node) {
  if (node.op != Op::check_index) return true;
  const Tensor* indices = node.inputs[0].constant();
  const Tensor* size = node.inputs[1].constant();
  return indices != nullptr && size != nullptr &&
         all_pass(node.attributes, *indices, size->integer(0));
}

Error index_error(const Origin& origin, const Attributes& check, int64_t index, int64_t size) {
  const std::string rule =
      size <= 0 ? "these sizes leave room for none"
                : str("must be from {} to {}", check.flag("from_end") ? -size : 0, size - 1);
  return {Fault::invalid_argument,
          str("{}: {} is {}, but {}; check the inputs that it follows from", origin,
              check.text("what"), index, rule)};
}

}  // namespace tk
