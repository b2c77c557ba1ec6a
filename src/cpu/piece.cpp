#include "cpu/piece.h"

#include <algorithm>

#include "ir/ops.h"

namespace tk::cpu {
namespace {

Cut along(Cut cut, int64_t axis) {
  cut.axis = static_cast<int>(axis);
  return cut;
}

std::optional<Cut> unless_broadcast(Value x, const Cut& cut) {
  return x.rank() <= cut.axis || x.dim(cut.axis) == 1 ? std::nullopt : std::optional(cut);
}

Shape shape_of_piece(Value x, const Cut& cut, Span result) {
  Shape shape = x.shape();
  shape[cut.axis] = shape[cut.axis].value() / cut.count * cut.span_for(result).length;
  return shape;
}

std::optional<InputCuts> cuts_of_reshape(const Node& node, Cut cut) {
  const Value x = node.inputs[0];
  cut.inner = cut.stride(node.result());
  for (cut.axis = x.rank() - 1; cut.axis >= 0; --cut.axis) {
    const int64_t size = x.dim(cut.axis).value();
    if (size % (cut.count * cut.inner) == 0) return InputCuts{cut};
    if (cut.inner % size != 0) break;
    cut.inner /= size;
  }
  return std::nullopt;
}

InputCuts cuts_of_gather(const Node& node, const Cut& cut) {
  const int64_t axis = node.attributes.integer("axis");
  const int rank = node.inputs[1].rank();
  if (cut.axis < axis) return {cut, {}};
  if (cut.axis < axis + rank) return {{}, along(cut, cut.axis - axis)};
  return {along(cut, cut.axis - rank + 1), {}};
}

InputCuts cuts_of_matmul(const Node& node, const Cut& cut) {
  const int rank = node.inputs[0].rank();
  if (cut.axis == rank - 1) return {{}, cut};
  if (cut.axis == rank - 2) return {cut, {}};
  return {unless_broadcast(node.inputs[0], cut), unless_broadcast(node.inputs[1], cut)};
}

/// Halos are not compounded, since they would soon cover the image.
std::optional<InputCuts> cuts_of_conv(const Node& node, const Cut& cut) {
  if (cut.axis == 0) return InputCuts{cut, {}};
  if (cut.axis == 1) return std::nullopt;
  const Window window = Window::of(node.attributes);
  const int side = cut.axis - 2;
  const Dim& before = window.before[side];
  const Dim& after = window.after[side];
  const int64_t reach = (node.inputs[1].dim(cut.axis).value() - 1) * window.dilations[side] + 1;
  if (reach == 1 && window.strides[side] == 1 && before == 0 && after == 0)
    return InputCuts{cut, {}};
  const auto meets_image = [&](const Dim& pad) {
    return pad.is_constant() && pad.value() >= 0 && pad.value() < reach;
  };
  if (cut.halo || node.result().dim(cut.axis) != cut.count || !meets_image(before) ||
      !meets_image(after)) {
    return std::nullopt;
  }
  const Cut::Halo halo{window.strides[side], before.value(), reach};
  return InputCuts{Cut{cut.axis, node.inputs[0].dim(cut.axis).value(), 1, halo}, {}};
}

/// With the padding that they meet.
Span windows_of(const Cut::Halo& halo, Span result) {
  return {result.start * halo.stride - halo.before, (result.length - 1) * halo.stride + halo.reach};
}

}  // namespace

int64_t Cut::stride(Value x) const {
  return inner * product(Shape(x.shape().begin() + axis + 1, x.shape().end())).value();
}

Span Cut::span_for(Span result) const {
  if (!halo) return result;
  const Span windows = windows_of(*halo, result);
  const int64_t start = std::max<int64_t>(windows.start, 0);
  return {start, std::min(windows.start + windows.length, count) - start};
}

std::optional<InputCuts> cuts_of_inputs(const Node& node, const Cut& cut) {
  if (node.inputs.empty()) return std::nullopt;
  const Value x = node.inputs[0];
  const Attributes& attributes = node.attributes;
  const auto first_if = [&](bool is_apart) {
    InputCuts cuts(node.inputs.size());
    cuts[0] = cut;
    return is_apart ? std::optional(cuts) : std::nullopt;
  };
  const auto keeps_size = [&] { return x.dim(cut.axis) == node.result().dim(cut.axis); };
  switch (node.op) {
    case Op::reshape: return cuts_of_reshape(node, cut);
    case Op::transpose: return InputCuts{along(cut, attributes.ints("order")[cut.axis])};
    case Op::slice: return first_if(keeps_size() && attributes.ints("steps")[cut.axis] == 1);
    case Op::pad:
    case Op::reduce: return first_if(keeps_size());
    case Op::scan:
    case Op::softmax:
    case Op::normalize: return first_if(cut.axis < x.rank() - 1);
    case Op::gather: return cuts_of_gather(node, cut);
    case Op::matmul: return cuts_of_matmul(node, cut);
    case Op::conv: return cuts_of_conv(node, cut);
    case Op::concat:
      if (attributes.integer("axis") == cut.axis) return std::nullopt;
      break;
    default:
      if (node.op != Op::expand && !is_elementwise(node.op)) return std::nullopt;
  }
  InputCuts cuts;
  for (const Value input : node.inputs) cuts.push_back(unless_broadcast(input, cut));
  return cuts;
}

Value slice_piece(Value x, const Cut& cut, Span result) {
  const auto [start, length] = cut.span_for(result);
  if (x.dim(cut.axis) == cut.count * cut.inner)
    return slice_axis(x, cut.axis, start * cut.inner, length * cut.inner);
  const int64_t stride = cut.stride(x);
  const Value rows = reshape(x, {product(x.shape()) / (cut.count * stride), cut.count, stride});
  return reshape(slice_axis(rows, 1, start, length), shape_of_piece(x, cut, result));
}

Value compute_piece(const Node& node, const Cut& cut, Span result, Values inputs) {
  Attributes attributes = node.attributes;
  if (attributes.find("shape") != nullptr)
    attributes.set("shape", shape_of_piece(node.result(), cut, result));
  const std::optional<Cut> image = node.op == Op::conv ? (*cuts_of_conv(node, cut))[0] : cut;
  if (image->halo != cut.halo) {
    const Span windows = windows_of(*image->halo, result);
    const Span inside = image->span_for(result);
    Window window = Window::of(attributes);
    window.before[cut.axis - 2] = inside.start - windows.start;
    window.after[cut.axis - 2] = windows.start + windows.length - inside.start - inside.length;
    attributes.set("before", window.before);
    attributes.set("after", window.after);
  }
  Graph& graph = inputs[0].graph();
  graph.set_origin(node.origin);
  return graph.add(node.op, std::move(inputs), std::move(attributes)).result();
}

}  // namespace tk::cpu
