#include <algorithm>

#include "network/assumption.h"
#include "network/onnx/axes.h"
#include "network/operators.h"

namespace tk {
namespace {

/// Whether the value comes from the data, rather than from sizes. Only such a value can be the -1
/// of a Reshape without being a constant.
bool is_from_data(const Dim& dim) {
  bool found = false;
  for_each_variable(dim, [&](const Atom& symbol) { found = found || symbol.range.low < 0; });
  return found && dim.range().low < 0;
}

/// Whether `size` can be 0 while `x` has elements. One that is computed from the sizes of `x` is
/// taken to be 0 only where `x` is empty, and stays as short as it is.
bool can_vanish_alone(const Dim& size, Value x) {
  bool is_related = false;
  for_each_variable(size, [&](const Atom& symbol) {
    for (const Dim& own : x.shape()) {
      for_each_variable(own, [&](const Atom& other) { is_related |= other.id == symbol.id; });
    }
  });
  return !is_related && equal(size, 0) != 0;
}

/// The size that stands for -1. Sizes on both sides cancel first, so that it is right even where
/// they are 0.
Dim remaining_size(Shape from, const Shape& others) {
  Dim divisor = 1;
  for (const Dim& size : others) {
    const auto same = std::find(from.begin(), from.end(), size);
    if (same != from.end()) {
      from.erase(same);
    } else {
      divisor = divisor * size;
    }
  }
  return product(from) / divisor;
}

Value lower_reshape(const Call& c) {
  const Value x = c[0];
  Shape shape = c.dims("shape", 1);
  Dims is_inferred(shape.size(), 0);
  Dim inferred_count = 0;
  for (int i = 0; i < std::ssize(shape); ++i) {
    const Dim given = shape[i];
    const bool can_be_special = given.is_constant() || is_from_data(given);
    if (!c.flag("allowzero") && (can_be_special || can_vanish_alone(given, x))) {
      expect(i < x.rank() || given != 0, "a 0 copies axis {}, which the input does not have", i);
      if (i < x.rank()) shape[i] = given + equal(given, 0) * x.dim(i);
    }
    if (!can_be_special) continue;
    c.graph().require(less_equal(-1, given), "a size of {} is negative", {given});
    is_inferred[i] = less(given, 0);
    inferred_count = inferred_count + is_inferred[i];
    shape[i] = max(shape[i], -shape[i]);  // A -1 counts as 1 for now.
  }
  if (inferred_count == 0) return reshape(x, shape);
  c.graph().require(less_equal(inferred_count, 1), "only one size can be -1");
  const Dim rest = remaining_size(x.shape(), shape);
  for (size_t i = 0; i < shape.size(); ++i) shape[i] = choose_size(is_inferred[i], rest, shape[i]);
  return reshape(x, shape);
}

Value lower_flatten(const Call& c) {
  const Value x = c[0];
  const int64_t axis = c.integer("axis", 1) == x.rank() ? x.rank() : c.axis(x.rank(), 1);
  return reshape(x, {volume_between(x, 0, axis), volume_between(x, axis, x.rank())});
}

/// The first `rank` sizes that are not 1.
Shape sizes_other_than_one(const Shape& shape, int64_t rank) {
  Shape result(rank, 0);
  Dim kept = 0;
  for (const Dim& size : shape) {
    const Dim is_kept = 1 - equal(size, 1);
    for (int64_t i = 0; i < rank; ++i) {
      result[i] = max(result[i], min(equal(kept, i), is_kept) * size);
    }
    kept = kept + is_kept;
  }
  return result;
}

/// There is one case for each number of sizes that are 1.
Shape squeezed(const Call& c, Shape shape) {
  std::erase(shape, Dim(1));
  Dim ones = 0;
  Shape never_one;
  for (const Dim& size : shape) {
    ones = ones + equal(size, 1);
    if (equal(size, 1) == 0) never_one.push_back(size);
  }
  const int64_t most = std::ssize(shape) - std::ssize(never_one);
  for (int64_t count = 0; count < most; ++count) {
    const std::optional<bool> fits = c.region().decide(equal(ones, count));
    if (!fits) {
      require_for_rank(c.graph(), equal(ones, count),
                       "a dynamic size is 1, but here the rank cannot change; name the axes in the "
                       "model, or see the limits in docs/operators.md");
    }
    if (fits == false) continue;
    return count == 0 ? shape : sizes_other_than_one(shape, std::ssize(shape) - count);
  }
  return never_one;
}

Value lower_squeeze(const Call& c) {
  const Value x = c[0];
  const std::optional<Dims> axes = c.find_dims("axes", 1);
  if (!axes || axes->empty()) return reshape(x, squeezed(c, x.shape()));
  for (const Dim& axis : *axes) {
    const Dim size = axis.is_constant() ? x.dim(normalize_axis(axis.value(), x.rank())) : 1;
    if (size.is_constant())
      expect(size == 1, "axis {} has size {}, and only one of size 1 can be squeezed", axis, size);
  }
  return reshape(x, without_axes(c.graph(), x.shape(), *axes));
}

Value lower_unsqueeze(const Call& c) {
  return reshape(c[0], with_unit_axes(c.graph(), c[0].shape(), c.dims("axes", 1)));
}

Value lower_transpose(const Call& c) {
  Ints reversed = axes_between(0, c[0].rank());
  std::reverse(reversed.begin(), reversed.end());
  return transpose(c[0], c.ints("perm", reversed));
}

Value lower_expand(const Call& c) {
  const Dims wanted = c.dims(1);
  const Value x = with_rank(c[0], std::max(c[0].rank(), static_cast<int>(wanted.size())));
  Shape shape = x.shape();
  for (size_t i = 0; i < wanted.size(); ++i) {
    Dim& size = shape[shape.size() - wanted.size() + i];
    c.graph().require(max(max(equal(size, 1), equal(wanted[i], 1)), equal(size, wanted[i])),
                      "a size of {} cannot be expanded to {}", {size, wanted[i]});
    size = broadcast(size, wanted[i]);
  }
  return expand(x, shape);
}

Value lower_tile(const Call& c) {
  Value x = c[0];
  // Version 1 repeats one axis.
  const Dims repeats =
      c.opset() < 6 && c.has(2) ? spread(c.graph(), c.dims(2), c.dims(1), x.rank(), 1) : c.dims(1);
  expect(std::ssize(repeats) == x.rank(), "there are {} repeats for {} axes", repeats.size(),
         x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    const Value single = unsqueeze(x, axis);
    x = merge_axes(expand(single, with_size(single.shape(), axis, repeats[axis])), axis, axis + 2);
  }
  return x;
}

Value lower_depth_to_space(const Call& c) {
  const Value x = c.of_rank(0, 4);
  const int64_t block = c.count("blocksize");
  const Dim depth = x.dim(1) / (block * block);
  const Value moved = c.choice("mode", {"DCR", "CRD"}) == "DCR"
                          ? transpose(split_axis(x, 1, {block, block, depth}), {0, 3, 4, 1, 5, 2})
                          : transpose(split_axis(x, 1, {depth, block, block}), {0, 1, 4, 2, 5, 3});
  return reshape(moved, {x.dim(0), depth, x.dim(2) * block, x.dim(3) * block});
}

Value lower_space_to_depth(const Call& c) {
  const Value x = c.of_rank(0, 4);
  const int64_t block = c.count("blocksize");
  const Value blocks =
      reshape(x, {x.dim(0), x.dim(1), x.dim(2) / block, block, x.dim(3) / block, block});
  const bool is_depth_last = c.choice("mode", {"DCR", "CRD"}) == "DCR";
  return merge_axes(
      transpose(blocks, is_depth_last ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4}), 1, 4);
}

}  // namespace

OperatorGroup reshaping_operators() {
  std::vector<Operator> rows = {
      {"DepthToSpace", lower_depth_to_space},
      {"Expand", lower_expand},
      {"Flatten", lower_flatten},
      {"Identity", [](const Call& c) { return c.operands(); }},
      {"Reshape", lower_reshape,
       "A 0 that is computed from the sizes of the input itself means an empty axis."},
      {"SpaceToDepth", lower_space_to_depth},
      {"Squeeze", lower_squeeze},
      {"Tile", lower_tile},
      {"Transpose", lower_transpose},
      {"Unsqueeze", lower_unsqueeze},
  };
  return {"Reshaping", "", std::move(rows)};
}

}  // namespace tk
