// `nesting.h` turns loops and conditionals into ONNX's Loop and If, with a few nodes of this file
// around them. The other rows serve `inference.h`, which lowers each boundary layer where it
// stands.

#include "network/layers/lowering.h"

namespace tk {
namespace {

/// A value of which nothing is known but its type.
Value unknown(const Call& c, const Type& type) { return c.graph().add_input(c.node().name, type); }

Dim length_of(const Call& c, size_t input) {
  expect(c.has(input), "input {} must give the length of the new axis", input);
  expect(is_integer(c.of_rank(input, 0).dtype()), "a length must be an integer");
  const Dim length = c.dim(input);
  c.graph().require(less_equal(0, length), "a length of {} is negative", {length});
  return length;
}

Value lower_trip_limit(const Call& c) {
  expect(is_integer(c.of_rank(0, 0).dtype()), "a trip count must be an integer");
  return cast(c[0], DType::i64);
}

Value lower_condition(const Call& c) {
  expect(c.of_rank(0, 0).dtype() == DType::boolean, "a condition must be a bool");
  return c[0];
}

/// (the trip before if there was one, recurrences...): the test for the trip that has those values.
Operands lower_trip_test(const Call& c) {
  Operands arguments = c.operands();
  arguments.at(0) = c.has(0) ? c[0] + 1.0 : index_scalar(c.graph(), 0);
  return c.scope().lower_inner(c.block("test"), c.region(), arguments);
}

/// (x, trip, trip count if there is one)
Value lower_iterator(const Call& c) {
  const int64_t axis = c.axis(c[0].rank());
  if (!c.has(1)) return unknown(c, gather(c[0], index_scalar(c.graph(), 0), axis).type());
  if (!c.flag("reverse")) return gather(c[0], c[1], axis);
  const Value count = c.has(2) ? c[2] : index_scalar(c.graph(), c[0].dim(axis));
  return gather(c[0], count - 1.0 - c[1], axis);
}

/// (the values of all trips, length)
Value lower_stacking(const Call& c) {
  const Dim length = length_of(c, 1);
  Value x = c.integer("operation") == 2 ? reverse(c[0], 0) : c[0];
  x = slice_axis(pad_axis(x, 0, 0, max(length - x.dim(0), 0)), 0, 0, length);
  return move_axis(x, 0, c.axis(x.rank()));
}

Value lower_loop_output(const Call& c) {
  Type type = c[0].type();
  if (c.flag("operation") || c.has(1)) {
    type.shape.insert(type.shape.begin() + c.axis(c[0].rank() + 1), length_of(c, 1));
  }
  return unknown(c, type);
}

Value lower_conditional_output(const Call& c) {
  Type type = c[0].type();
  expect(c[1].dtype() == type.dtype && c[1].rank() == c[0].rank(),
         "both sides must have one type and one rank");
  for (int axis = 0; axis < c[0].rank(); ++axis) {
    if (c[1].dim(axis) != c[0].dim(axis)) type.shape[axis] = c.graph().new_symbol(c.node().name);
  }
  return unknown(c, type);
}

/// Gives 0 in every run that gets past it.
Value lower_assertion(const Call& c) {
  expect(c[0].dtype() == DType::boolean, "its input must be a bool");
  Dim holds = 1;
  for (const Dim& element : c.read(cast(c[0], DType::i64))) holds = min(holds, element);
  // With no values to put in, braces in the caller's text stay as they are.
  c.graph().require(holds, "the assertion failed: " + c.text("message"));
  return index_scalar(c.graph(), 1 - holds);
}

}  // namespace

std::vector<Operator> control_layers() {
  return {
      {"Assertion", lower_assertion},
      {"Condition", lower_condition},
      {"ConditionalInput", [](const Call& c) { return c[0]; }},
      {"ConditionalOutput", lower_conditional_output},
      {"Iterator", lower_iterator},
      {"LoopOutput", lower_loop_output},
      {"Recurrence", [](const Call& c) { return unknown(c, c[0].type()); }},
      {"Stacking", lower_stacking},
      {"TripLimit", lower_trip_limit},
      {"TripTest", lower_trip_test},
  };
}

}  // namespace tk
