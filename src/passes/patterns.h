#pragma once

// The small shapes of graph that several passes look for.

#include <optional>

#include "ir/rewrite.h"

namespace tk {

/// Whether the primitive has one input and only changes how its elements are indexed.
constexpr bool is_view(Op op) { return op >= Op::reshape && op <= Op::slice; }

/// Whether one of its sources is marked so.
bool keeps_precision(const Node& node);

/// A run of axes before a reshape and the run that holds the same elements after it.
struct AxisGroup {
  int64_t from_begin = 0;
  int64_t from_end = 0;
  int64_t to_begin = 0;
  int64_t to_end = 0;
};
/// Cuts a reshape into as many independent ones as can be proven. The groups cover all axes.
std::vector<AxisGroup> axis_groups(const Shape& from, const Shape& to);

/// The node that gives `like`, applied to other inputs and in their graph.
Value with_inputs(Value like, Values inputs);

/// What lies under the views that give `x`. Looks through no more than a real model stacks.
Value under_views(Value x);
/// The views that lead from `under_views(x)` to `x`, applied to `source` instead.
Value with_views(Value x, Value source);

/// Whether `x` is a one-element constant or a view of one.
bool is_uniform(Value x);
/// The value of every element of such an `x`, which a refit can then no longer change. Nothing if
/// it must stay refittable.
std::optional<double> uniform(Value x);

struct Scaled {
  Value value;
  double factor = 1;
};
/// Splits a float `y * k` or `y / k` for a finite one-element constant k that is not 0.
std::optional<Scaled> as_scaled(Value x);

/// Whether a constant can be replaced by one derived from it without being stored twice, or is so
/// small that it does not matter.
bool is_replaceable_constant(Value x, const Uses& uses);

/// For each value id, whether it goes through elementwise work and movement into a primitive that
/// turns a small relative error into a large one: rounding, a remainder or a periodic function.
/// Without `all_quantized`, a quantization counts only for the elementwise work that is its own.
std::vector<bool> find_error_sensitive(const Graph& graph, bool all_quantized = true);

}  // namespace tk
