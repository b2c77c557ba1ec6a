// A sequence is a list of values for as long as its length and the positions in it are constants,
// and costs nothing then. Otherwise it is packed into tensors (`PackedSequence`).

#include <algorithm>

#include "network/model_limits.h"
#include "network/operators.h"

namespace tk {
namespace {

Dim length_of(const Operand& sequence) {
  if (const auto* list = std::get_if<Sequence>(&sequence)) return std::ssize(list->items);
  const auto* packed = std::get_if<PackedSequence>(&sequence);
  expect(packed != nullptr, "{} is not a sequence", describe(sequence));
  return packed->shapes.dim(0);
}

/// Input `input` as a position from 0 that is below `end`, or else `fallback`.
Dim position_of(const Call& c, size_t input, const Dim& fallback, const Dim& end) {
  const Dim length = length_of(c.operand(0));
  const Dim given = c.has(input) ? c.dim(input) : fallback;
  const Dim position = given + less(given, 0) * length;
  c.graph().require(min(less_equal(0, position), less(position, end)),
                    "a sequence of {} has no position {}", {length, given});
  return position;
}

/// Null unless the sequence is a list and the position a constant.
const Sequence* as_list(const Call& c, const Dim& position) {
  return position.is_constant() ? std::get_if<Sequence>(&c.operand(0)) : nullptr;
}

/// The number of elements of each item.
Value volumes(const PackedSequence& sequence) {
  return flatten(reduce(Reduction::prod, sequence.shapes, {1}));
}

/// Where an item starts among the elements.
Dim offset_of(const Call& c, const PackedSequence& sequence, const Dim& position) {
  if (position == 0) return 0;
  if (position == sequence.shapes.dim(0)) return sequence.elements.dim(0);
  return c.read(reduce(Reduction::sum, slice_axis(volumes(sequence), 0, 0, position), {0}))[0];
}

const Ints& item_sizes(const PackedSequence& sequence) {
  expect(sequence.sizes.has_value(), "the sequence is empty");
  return *sequence.sizes;
}

Shape shape_of(const Call& c, const PackedSequence& sequence, const Dim& position) {
  Shape shape = to_shape(item_sizes(sequence));
  if (std::find(shape.begin(), shape.end(), -1) == shape.end()) return shape;
  const Dims read = read_dims(pick(sequence.shapes, 0, position), c.node().name, Range());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == -1) shape[axis] = read[axis];
  }
  return shape;
}

/// The items from `first` up to `end` replaced by those of `middle`.
PackedSequence splice(const Call& c, const Dim& first, const Dim& end, const Values& middle) {
  const PackedSequence old = pack(c.graph(), c.operand(0));
  const PackedSequence added = pack(c.graph(), Sequence{old.elements.dtype(), middle});
  const auto replace = [](Value x, const Dim& from, const Dim& to, Value part) {
    return concat({slice_axis(x, 0, 0, from), part, slice_axis(x, 0, to, x.dim(0) - to)}, 0);
  };
  const Dim from = offset_of(c, old, first);
  const Dim to = end == first ? from : offset_of(c, old, end);
  return {replace(old.elements, from, to, added.elements),
          replace(old.shapes, first, end, added.shapes), common_sizes(old.sizes, added.sizes)};
}

Value lower_at(const Call& c) {
  const Dim position = position_of(c, 1, 0, length_of(c.operand(0)));
  if (const Sequence* list = as_list(c, position)) return list->items[position.value()];
  const PackedSequence sequence = pack(c.graph(), c.operand(0));
  const Shape shape = shape_of(c, sequence, position);
  const Dim offset = offset_of(c, sequence, position);
  return reshape(slice_axis(sequence.elements, 0, offset, product(shape)), shape);
}

Operands lower_insert(const Call& c) {
  const Dim length = length_of(c.operand(0));
  const Dim position = position_of(c, 2, length, length + 1);
  const Sequence* list = as_list(c, position);
  if (list == nullptr) return {splice(c, position, position, {c[1]})};
  Values items = list->items;
  items.insert(items.begin() + position.value(), c[1]);
  return {Sequence{c[1].dtype(), std::move(items)}};
}

Operands lower_erase(const Call& c) {
  const Dim length = length_of(c.operand(0));
  const Dim position = position_of(c, 1, length - 1, length);
  const Sequence* list = as_list(c, position);
  if (list == nullptr) return {splice(c, position, position + 1, {})};
  Sequence rest = *list;
  rest.items.erase(rest.items.begin() + position.value());
  return {rest};
}

/// The flat position in the packed form of each element of the items joined along `axis`, whose
/// shape is [before, along, after].
Value packed_positions(Value shapes, int64_t axis, const Shape& joined_shape) {
  Graph& graph = shapes.graph();
  const Value lengths = pick(shapes, 1, axis);
  const Value ends = scan(Reduction::sum, lengths, 0);
  const Value place = arange(graph, joined_shape[1], 1, 3);
  const Value item = reduce(Reduction::sum, cast(ends <= place, DType::i64), {2});
  const Value length = gather(lengths, item, 0);
  const Value start = gather(ends, item, 0) - length;
  const Value row =
      start * joined_shape[0] + arange(graph, joined_shape[0], 0, 3) * length + (place - start);
  return row * joined_shape[2] + arange(graph, joined_shape[2], 2, 3);
}

Shape around(const Shape& shape, int64_t axis) {
  return {product({shape.begin(), shape.begin() + axis}), shape[axis],
          product({shape.begin() + axis + 1, shape.end()})};
}

Value lower_concat_from_sequence(const Call& c) {
  const bool stacks = c.flag("new_axis");
  if (const auto* list = std::get_if<Sequence>(&c.operand(0))) {
    return stacks ? stack(list->items, c.integer("axis")) : concat(list->items, c.integer("axis"));
  }
  const PackedSequence sequence = pack(c.graph(), c.operand(0));
  const Dim length = sequence.shapes.dim(0);
  c.graph().require(less(0, length), "an empty sequence cannot be concatenated");
  Shape shape = shape_of(c, sequence, 0);
  const int64_t axis = c.axis(std::ssize(shape) + (stacks ? 1 : 0));
  if (stacks || item_sizes(sequence)[axis] >= 0) {
    const Value all = move_axis(reshape(sequence.elements, joined({length}, shape)), 0, axis);
    return stacks ? all : merge_axes(all, axis, axis + 2);
  }
  const Value total = reduce(Reduction::sum, pick(sequence.shapes, 1, axis), {0});
  shape[axis] = read_dims(total, c.node().name, Range())[0];
  const Value elements = reshape(sequence.elements, {product(shape)});
  if (axis == 0) return reshape(elements, shape);
  const Value places = packed_positions(sequence.shapes, axis, around(shape, axis));
  return reshape(gather(elements, places, 0), shape);
}

/// Splits into parts of `lengths`, whose number only a run decides.
PackedSequence split_packed(Value x, int64_t axis, Value lengths, const Dim& common_length) {
  Graph& graph = x.graph();
  Dims padded = x.shape();
  padded.resize(kMaxRank, 1);
  const Value is_axis = equals(arange(graph, kMaxRank), static_cast<double>(axis));
  const Value shapes =
      select(is_axis, unsqueeze(lengths, 1), dims_tensor(graph, padded, {kMaxRank}));
  Ints sizes;
  for (const Dim& size : with_size(x.shape(), axis, common_length)) {
    sizes.push_back(known_or(size, -1));
  }
  if (axis == 0) return {flatten(x), shapes, sizes};
  const Value places = flatten(packed_positions(shapes, axis, around(x.shape(), axis)));
  return {scatter(Reduction::none, flatten(x), places, flatten(x)), shapes, sizes};
}

/// What all of `lengths` are if they repeat one constant, and otherwise -1.
Dim common_length_of(const Call& c, Value lengths) {
  if (!lengths.is(Op::expand)) return -1;
  return c.region().arithmetic().find(lengths.input(0)).value_or(Dims{-1}).at(0);
}

Operands lower_split_to_sequence(const Call& c) {
  Value x = c[0];
  const int64_t axis = c.axis(x.rank(), 0);
  const Dim size = x.dim(axis);
  const bool is_listed = c.has(1) && c[1].rank() == 1;
  const bool drops_axis = !c.has(1) && !c.flag("keepdims", true);
  const Dim each = c.has(1) && !is_listed ? c.dim(1) : 1;
  c.graph().require(less(0, each), "a tensor cannot be split into parts of {}", {each});
  const Dim count = is_listed ? c[1].dim(0) : ceil_div(size, each);

  if (count.is_constant() && count.value() <= kMaxUnrolled) {
    const Dims listed = is_listed ? c.dims(1) : Dims();
    Sequence list{x.dtype()};
    Dim start = 0;
    for (int64_t i = 0; i < count.value(); ++i) {
      const Dim length = is_listed ? listed[i] : min(each, size - start);
      const Value part = slice_axis(x, axis, start, length);
      list.items.push_back(drops_axis ? squeeze(part, axis) : part);
      start = start + length;
    }
    c.graph().require(equal(start, size), "the parts add up to {}, but the axis has size {}",
                      {start, size});
    return {list};
  }
  if (drops_axis) {
    x = move_axis(x, axis, 0);
    PackedSequence rows = split_packed(x, 0, full(c.graph(), DType::i64, {count}, 1), 1);
    rows.shapes = pad_axis(slice_axis(rows.shapes, 1, 1, kMaxRank - 1), 1, 0, 1, 1);
    rows.sizes->erase(rows.sizes->begin());
    return {rows};
  }
  if (is_listed) return {split_packed(x, axis, cast(c[1], DType::i64), common_length_of(c, c[1]))};
  const Value left = index_scalar(c.graph(), size) - arange(c.graph(), count) * each;
  return {split_packed(x, axis, minimum(left, scalar_like(left, each)), each == 1 ? 1 : -1)};
}

Operands lower_map(const Call& c) {
  const Block& body = c.block("body");
  const Dim length = length_of(c.operand(0));
  for (const Operand& operand : c.operands()) {
    if (std::holds_alternative<PackedSequence>(operand)) {
      fail(Fault::unsupported, "the length of the sequence must be known when the engine is built");
    }
    expect(std::holds_alternative<Value>(operand) || length_of(operand) == length,
           "the sequences differ in length");
  }
  std::vector<Sequence> lists;
  for (const NetworkTensor* output : body.outputs) {
    lists.push_back({output->dtype.value_or(DType::f32)});
  }
  for (int64_t i = 0; i < length.value(); ++i) {
    Operands arguments = c.operands();
    for (Operand& argument : arguments) {
      if (const auto* list = std::get_if<Sequence>(&argument)) argument = Value(list->items[i]);
    }
    const Operands results = c.scope().lower_inner(body, c.region(), arguments);
    for (size_t k = 0; k < results.size(); ++k) {
      const auto* item = std::get_if<Value>(&results[k]);
      expect(item != nullptr, "its body must give tensors");
      lists[k].dtype = item->dtype();
      lists[k].items.push_back(*item);
    }
  }
  return {lists.begin(), lists.end()};
}

}  // namespace

OperatorGroup sequence_operators() {
  std::vector<Operator> rows = {
      {"ConcatFromSequence", lower_concat_from_sequence},
      {"Optional", [](const Call& c) { return Operands{c.has(0) ? c.operand(0) : Operand()}; },
       "Whether it is empty must be known at build time."},
      {"OptionalGetElement", [](const Call& c) { return Operands{c.operand(0)}; }},
      {"OptionalHasElement",
       [](const Call& c) { return scalar(c.graph(), DType::boolean, c.has(0) ? 1 : 0); }},
      {"SequenceAt", lower_at},
      {"SequenceConstruct",
       [](const Call& c) { return Operands{Sequence{c[0].dtype(), c.tensors()}}; }},
      {"SequenceEmpty",
       [](const Call& c) { return Operands{Sequence{c.dtype("dtype", DType::f32)}}; }},
      {"SequenceErase", lower_erase},
      {"SequenceInsert", lower_insert},
      {"SequenceLength",
       [](const Call& c) { return index_scalar(c.graph(), length_of(c.operand(0))); }},
      {"SequenceMap", lower_map, "The length of the sequence must be known at build time."},
      {"SplitToSequence", lower_split_to_sequence},
  };
  return {"Sequences and optional values", "", std::move(rows)};
}

}  // namespace tk
