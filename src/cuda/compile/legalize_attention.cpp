#include "cuda/compile/legalize_attention.h"

#include <algorithm>
#include <cmath>

#include "cuda/compile/folded.h"
#include "cuda/tactics/attention.h"
#include "ir/attention_mask.h"
#include "ir/derivation.h"
#include "ir/ops.h"
#include "runtime/fault_sites.h"

namespace tk::cuda {
namespace {

Value decompose(const Node& node, const Values& inputs) {
  const Value lengths = lengths_among(inputs);
  const auto [q, k, v] =
      std::tuple(inputs[0], inputs[1], lengths ? used_part(inputs[2], lengths) : inputs[2]);
  const DType wide = q.dtype() == DType::f64 ? DType::f64 : DType::f32;
  // The heads of a group become more queries.
  const auto by_group = [&, q = q, k = k](Value x) {
    return q.dim(1) == k.dim(1)
               ? x
               : reshape(x, {q.dim(0), k.dim(1), q.dim(1) / k.dim(1) * q.dim(2), x.dim(3)});
  };
  const auto by_head = [q = q](Value x) {
    return reshape(x, {q.dim(0), q.dim(1), q.dim(2), x.dim(3)});
  };

  // The cast is part of the product's epilogue, so the scores keep float32's precision.
  Value scores = by_head(cast(matmul(by_group(q), transpose(k, {0, 1, 3, 2})), wide)) *
                 node.attributes.real("scale");
  const Value hidden = scalar_like(scores, -INFINITY);
  if (const Value mask = mask_among(inputs)) scores = masked_scores(scores, cast(mask, wide));
  if (lengths) {
    const Value key = iota(q.graph(), {1, 1, 1, k.dim(2)}, 3);
    scores = select(binary(Op::less, key, cast(lengths, DType::i64)), scores, hidden);
  }
  if (node.attributes.flag("causal")) {
    Graph& graph = q.graph();
    const Shape shape = scores.shape();
    const Value last = iota(graph, shape, 2) + dims_tensor(graph, {k.dim(2) - q.dim(2)}, {});
    scores = select(binary(Op::less_equal, iota(graph, shape, 3), last), scores, hidden);
  }
  Value result = by_head(matmul(by_group(cast(softmax(scores), v.dtype())), v));
  if (node.attributes.flag("zero_masked")) {
    const Value sees_nothing = binary(Op::equal, reduce(Reduction::max, scores, {3}), hidden);
    result = select(sees_nothing, scalar_like(result, 0), result);
  }
  return result;
}

/// Whether at most `depth` steps of moderate size give `x` from constants, and none of them can
/// report a fault.
bool is_foldable(Value x, int depth) {
  constexpr int64_t kMostElements = 1 << 22;
  if (x.is(Op::constant)) return true;
  const Node& node = x.node();
  const bool is_light = is_elementwise(node.op) || is_view(node.op) || node.op == Op::gather;
  return depth > 0 && is_light && node.op != Op::expand && node.op != Op::check_index &&
         overflow_site(node) == 0 && !has_symbols(node) &&
         product(x.shape()).value() <= kMostElements &&
         std::ranges::all_of(node.inputs,
                             [&](Value input) { return is_foldable(input, depth - 1); });
}

/// What no element of an index exceeds in magnitude, unless a check fails the run.
double reach_of(Value index, int depth = 4) {
  if (const Tensor* table = index.constant(); table != nullptr && !is_refittable(*table)) {
    double reach = 0;
    for (int64_t i = 0; i < table->size(); ++i) reach = std::max(reach, std::abs(table->real(i)));
    return reach;
  }
  if (depth == 0) return INFINITY;
  const auto of_input = [&](size_t i) { return reach_of(index.input(i), depth - 1); };
  if (is_view(index.op())) return of_input(0);
  switch (index.op()) {
    case Op::check_index: return of_input(1);
    case Op::add: return of_input(0) + of_input(1);
    case Op::select: return std::max(of_input(1), of_input(2));
    default: return INFINITY;
  }
}

/// The kernels take features in eights.
Value pad_features(Value x) {
  return pad(x, scalar_like(x, 0), Dims(4, 0), {0, 0, 0, -x.dim(3) % 8});
}

}  // namespace

bool AttentionLegalizer::has_kernel(const Node& node, const Values& inputs) const {
  const DType dtype = inputs[0].dtype();
  const bool is_tf32 = dtype == DType::f32 && tf32_;
  const int most = max_head_size(dtype, inputs.size() > 3 || node.attributes.flag("causal"), gpu_);
  // As in a matmul, few features stay out of TF32.
  const auto fits = [&](const Dim& size) {
    return size.is_constant() && size.value() > (is_tf32 ? 16 : 0) && size.value() <= most;
  };
  return (is_tf32 || (is_half(dtype) && gpu_.has_mma(dtype))) && fits(inputs[0].dim(3)) &&
         fits(inputs[2].dim(3));
}

/// With other queries, heads, sequences or layers. To find the spans of a mask that is not shared
/// would take longer than attention's own pass over it.
bool AttentionLegalizer::shares_mask(const Node& node) const {
  const Value q = node.inputs[0], mask = node.inputs[3];
  return mask.dim(0) != q.dim(0) || mask.dim(1) != q.dim(1) || mask.dim(2) != q.dim(2) ||
         uses_.readers(mask).size() > 1;
}

Value AttentionLegalizer::spans_of(Value mask, const Dim& queries, const Dim& keys) {
  const Dim pays = are_spans_worthwhile(queries, keys);
  if (pays == 0 || mask.dim(1) != 1 || mask.dim(3) != keys) return {};
  Value& spans = spans_[{mask.id(), pays.hash()}];
  if (spans) return spans;

  // At sizes where they do not pay there are no rows, and so no launches.
  mask = cast(slice_axis(mask, 2, 0, mask.dim(2) * pays), DType::f32);
  const Value key = cast(iota(mask.graph(), {1, 1, 1, keys}, 3), DType::f32);
  const Value is_hidden = binary(Op::less_equal, mask, scalar_like(mask, kHidingMask));
  const Value is_zero = binary(Op::equal, mask, scalar_like(mask, 0));
  // Each has an expression of its own, so that none is stored.
  const Value is_also_hidden = binary(Op::less_equal, mask, scalar_like(mask, kHidingMask));
  return spans =
             concat({reduce(Reduction::min, select(is_hidden, scalar_like(key, 1 << 24), key), {3}),
                     reduce(Reduction::max, select(is_also_hidden, mask, key), {3}),
                     reduce(Reduction::sum, cast(is_zero, DType::f32), {3}),
                     reduce(Reduction::min, mask, {3})},
                    3);
}

/// An index for each score, as relative positions have, would be more to read than all else.
Value AttentionLegalizer::with_short_indices(Value gather) {
  const Value sum = gather.input(1);
  if (!sum.is(Op::add) || sum.dtype() != DType::i64 || sum.rank() < 2) return gather;
  Values terms = sum.node().inputs;
  for (Value& term : terms) {
    if (term.dim(-1) == 1 || term.dim(-2) == 1 || reach_of(term) > INT16_MAX) continue;
    Value& narrow = short_indices_[term.id()];
    if (!narrow)
      narrow = term.is(Op::constant) ? folded(cast(term, DType::i16)) : cast(term, DType::i16);
    term = cast(narrow, DType::i64);
  }
  if (terms == sum.node().inputs) return gather;
  return gather.graph()
      .add(Op::gather, {gather.input(0), terms[0] + terms[1]}, gather.attributes())
      .result();
}

/// The builder keeps a bias as its small table, for the sake of the file's size.
Value AttentionLegalizer::with_folded_bias(Value mask, int depth) {
  const Node& node = mask.node();
  if (depth == 0 || !(is_elementwise(node.op) || is_view(node.op) || node.op == Op::gather))
    return mask;
  if (const auto found = masks_.find(mask.id()); found != masks_.end()) return found->second;
  if (!is_integer(mask.dtype()) && is_foldable(mask, depth) &&
      product(mask.shape()).value() <= foldable_elements_) {
    foldable_elements_ -= product(mask.shape()).value();
    return masks_[mask.id()] = folded(mask);
  }
  Values inputs;
  for (const Value input : node.inputs) inputs.push_back(with_folded_bias(input, depth - 1));
  mask.graph().set_origin(node.origin);
  const Value same =
      inputs == node.inputs ? mask : mask.graph().add(node.op, inputs, node.attributes).result();
  return masks_[mask.id()] = same.is(Op::gather) ? with_short_indices(same) : same;
}

Value AttentionLegalizer::operator()(const Node& node, Values inputs) {
  constexpr int kMostSteps = 8;
  if (mask_among(inputs)) inputs[3] = with_folded_bias(inputs[3], kMostSteps);
  inputs[0].graph().set_origin(node.origin);
  if (!has_kernel(node, inputs)) return decompose(node, inputs);
  for (size_t i = 0; i < 3; ++i) inputs[i] = pad_features(inputs[i]);
  if (inputs.size() == 4 && mask_among(inputs) && shares_mask(node)) {
    if (const Value spans = spans_of(inputs[3], inputs[0].dim(2), inputs[1].dim(2)))
      inputs.push_back(spans);
  }
  Graph& graph = inputs[0].graph();
  const Value result = graph.add(Op::attention, std::move(inputs), node.attributes).result();
  return slice_axis(result, 3, 0, node.types[0].shape[3]);
}

}  // namespace tk::cuda
