#include "cuda/tactics/contraction.h"

#include <algorithm>

namespace tk::cuda {
namespace {

Dims joined(Dims front, const Dims& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Dims from(const Dims& dims, int64_t first) { return {dims.begin() + first, dims.end()}; }

}  // namespace

bool is_one_matrix(Value operand) {
  const Shape& shape = operand.shape();
  return std::all_of(shape.begin(), shape.end() - 2, [](const Dim& size) { return size == 1; });
}

bool is_quantized(const Node& contraction) {
  const auto both_are = [&](DType first, DType second) {
    return std::all_of(contraction.inputs.begin(), contraction.inputs.end(), [&](Value operand) {
      return operand.is(Op::cast) && operand.dtype() == DType::f32 &&
             (operand.input(0).dtype() == first || operand.input(0).dtype() == second);
    });
  };
  return both_are(DType::i8, DType::u8) || both_are(DType::f8e4m3fn, DType::f8e5m2);
}

Element under_window(const GroupContext& context, const Index& index, const Index& tap) {
  const Node& node = context.root();
  const Window window = Window::of(node.attributes);
  const Shape input = context.shape(node.inputs[0]);
  Element element{index};
  for (size_t i = 0; i < tap.size(); ++i) {
    const Dim shift = tap[i] * window.dilations[i] - context.indexer().size(window.before[i]);
    Dim& position = element.index[i + 2];
    const bool transposed = node.op == Op::conv_transpose;
    if (transposed) element.conditions.push_back(equal((position - shift) % window.strides[i], 0));
    position =
        transposed ? (position - shift) / window.strides[i] : position * window.strides[i] + shift;
    if (transposed || window.before[i] != 0) element.conditions.push_back(less_equal(0, position));
    if (transposed || window.after[i] != 0)
      element.conditions.push_back(less(position, input[i + 2]));
  }
  return element;
}

Contraction::Contraction(const GroupContext& context)
    : context_(context),
      operands_(context.root().inputs),
      is_matmul_(context.root().op == Op::matmul) {
  const Shape shape = context.shape(context.group.root());
  const Shape a = context.shape(value(Operand::a));
  if (is_matmul_) {
    // With one matrix on the right, the whole batch on the left is just more rows.
    const auto first_line = is_one_matrix(value(Operand::b)) ? shape.begin() : shape.end() - 2;
    outer_.assign(shape.begin(), first_line);
    lines_.assign(first_line, shape.end() - 1);
    batch = product(outer_);
    columns = shape.back();
    channels = a.back();
  } else {
    batch = context.root().attributes.integer("groups");
    lines_ = joined({shape[0]}, from(shape, 2));
    filter_ = from(context.shape(value(Operand::b)), 2);
    columns = shape[1] / batch;
    channels = a[1] / batch;
  }
  rows = product(lines_);
  k = product(filter_) * channels;
}

Contraction Contraction::in_stored_types() const {
  Contraction stored = *this;
  if (is_quantized(context_.root())) {
    for (Value& operand : stored.operands_) operand = operand.input(0);
  }
  return stored;
}

Index Contraction::result(const Dim& group, const Dim& row, const Dim& column) const {
  Index index = unflatten(row, lines_);
  if (is_matmul_) return joined(joined(unflatten(group, outer_), index), {column});
  index.insert(index.begin() + 1, group * columns + column);
  return index;
}

Element Contraction::element(Operand operand, const Dim& group, const Dim& line,
                             const Dim& position) const {
  const bool is_a = operand == Operand::a;
  Index index = is_a ? result(group, line, 0) : result(group, 0, line);
  if (is_matmul_) {
    const Index outer = context_.indexer().broadcast(value(operand), context_.group.root().shape(),
                                                     {index.begin(), index.end() - 2});
    return {joined(outer, is_a ? Index{index[index.size() - 2], position} : Index{position, line})};
  }
  Index tap = unflatten(position, joined(filter_, {channels}));
  const Dim channel = tap.back();
  tap.pop_back();
  if (is_a) {
    index[1] = group * channels + channel;
    return under_window(context_, index, tap);
  }
  const bool transposed = context_.root().op == Op::conv_transpose;
  return {
      joined(transposed ? Index{group * channels + channel, line} : Index{index[1], channel}, tap)};
}

std::optional<Contraction::Strided> Contraction::strided(Operand operand,
                                                         const Dim& stack_size) const {
  const Dim stacks = stack_size == batch ? 1 : batch / stack_size;
  const Index loops = variables({stack_size, operand == Operand::a ? rows : columns, k, stacks});
  const auto [index, conditions] =
      element(operand, loops[3] * stack_size + loops[0], loops[1], loops[2]);
  if (std::any_of(conditions.begin(), conditions.end(),
                  [](const Dim& holds) { return holds != 1; }))
    return std::nullopt;
  const auto location =
      locate(context_.plan, context_.group, context_.indexer(), value(operand), index);
  const auto affine = location ? as_affine(location->position, loops) : std::nullopt;
  if (!location || !affine) return std::nullopt;
  return Strided{location->buffer,   affine->offset, affine->strides[0], affine->strides[1],
                 affine->strides[2], stack_size,     affine->strides[3]};
}

std::optional<Contraction::Strided> Contraction::stacked(Operand operand) const {
  std::optional<Strided> view = strided(operand);
  for (int64_t axis = 1; !view && axis < std::ssize(outer_); ++axis) {
    if (const Dim size = product(from(outer_, axis)); size != 0) view = strided(operand, size);
  }
  return view;
}

void Contraction::describe(KernelWriter& kernel, DType element) const {
  kernel.type("Element", element);
  kernel.flag("kFixedB", context_.is_fixed(value(Operand::b)));
  kernel.size("rows", rows);
  kernel.size("columns", columns);
  kernel.size("k_size", k);
}

void Contraction::add_reader(KernelWriter& kernel, Operand operand, int width) const {
  const bool is_a = operand == Operand::a;
  Coordinates at;
  const Index loops = {at.add("batch", batch), at.add("line", is_a ? rows : columns),
                       at.add_vector("step", k, width)};
  kernel.reader(is_a ? "a" : "b", at, value(operand),
                element(operand, loops[0], loops[1], loops[2]));
}

void Contraction::add_epilogue(KernelWriter& kernel, int width, Value returned) const {
  Coordinates at;
  const Index loops = {at.add("batch", batch), at.add("row", rows),
                       at.add_vector("column", columns, width)};
  kernel.epilogue(at, result(loops[0], loops[1], loops[2]), returned);
}

}  // namespace tk::cuda
