// Half precision starts at contractions and embedding tables, and spreads forward for as long as
// nothing calls for float32. Each lowered value also has a float32 form, a cast, which stays in the
// graph only if something reads it: so casts appear at the borders of half regions and nowhere
// else.
//
// What only the data can show is left to the run. The float16 nodes that are made here have the
// attribute "lowered", by which the runtime tells them from those that the model declares, and
// watches them for overflow (`runtime/fault_sites.h`).

#include <algorithm>
#include <cmath>

#include "eval/eval.h"
#include "ir/derivation.h"
#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/quantized.h"

namespace tk {
namespace {

/// How much a float32 value needs its type, in ascending order.
enum class Need : uint8_t {
  none,      ///< It is computed in half.
  epilogue,  ///< It follows a quantized contraction, in float32. Half spreads from where that ends.
  either,    ///< It is computed in float32, and any reader may round it.
  faint,     ///< A tensor below half's normal range: harmless as a term, ruinous as a factor.
  digits,    ///< Only a contraction may round it.
  integers,  ///< It holds converted integers, whose products and sums are meant to be exact.
  range,     ///< It may lie past half's range.
};

/// A scalar further from 1 than this is an epsilon, a mask or a change of units.
constexpr double kModerateScalar = 1024;
constexpr double kLargestF16 = 65504;
/// Float16 rounds a bias this large by 1/128 at most, which changes a key's weight by under 1%.
constexpr double kLargestBias = 32;
/// A matmul this shallow that feeds a sine is an outer product of positions and frequencies.
constexpr int64_t kOuterProductDepth = 4;

bool is_contraction(Op op) {
  return op == Op::matmul || op == Op::conv || op == Op::conv_transpose || op == Op::attention;
}

/// The inputs that share the result's type. An attention mask keeps its own, and so stays finite.
Values operands(const Node& node) {
  Values found = node.inputs;
  if (node.op == Op::attention) found.resize(3);
  std::erase_if(found, [](Value x) { return x.dtype() != DType::f32; });
  return found;
}

bool is_weight(Value x) { return under_views(x).is(Op::constant); }

/// Whether `node` is a sum of so few terms that it grows no more than the additions would.
bool adds_few(const Node& node) {
  constexpr int64_t kMostTerms = 4;
  if (node.op != Op::reduce || node.attributes.kind() != Reduction::sum) return false;
  Dim terms = 1;
  for (const int64_t axis : node.attributes.ints("axes")) terms = terms * node.inputs[0].dim(axis);
  return terms.range().high <= kMostTerms;
}

/// The scalar constant `x`, unless a refit may change it. This only steers a precision, so it does
/// not `fix` the value.
std::optional<double> magnitude_of(Value x) {
  const Tensor* tensor = under_views(x).constant();
  if (!is_uniform(x) || !may_read(*tensor)) return std::nullopt;
  return std::abs(tensor->real(0));
}

/// Whether `x` is a product or a quotient that makes its other operand far larger.
bool magnifies(Value x) {
  if (x.is(Op::div)) return magnitude_of(x.input(1)).value_or(1) < 1 / kModerateScalar;
  return std::ranges::any_of(x.node().inputs, [](Value factor) {
    return magnitude_of(factor).value_or(1) > kModerateScalar;
  });
}

/// Whether `x` is the middle term of |a|^2 - 2 a.b + |b|^2: within a few steps it is added to a sum
/// along an axis, or to a constant that float16 cannot hold.
bool is_in_distance(Value x, const Uses& uses, int steps = 3) {
  const auto is_square = [](Value term) {
    const Tensor* tensor = under_views(term).constant();
    return tensor == nullptr ? under_views(term).is(Op::reduce)
                             : may_read(*tensor) && largest_magnitude(*tensor) > kLargestF16;
  };
  return steps > 0 && std::ranges::any_of(uses.readers(x), [&](const Node* reader) {
           const bool adds = reader->op == Op::add || reader->op == Op::sub;
           if (adds && std::ranges::any_of(reader->inputs, is_square)) return true;
           return (adds || reader->op == Op::mul) &&
                  is_in_distance(reader->result(), uses, steps - 1);
         });
}

/// Whether `depth` products of these weights with data of their own size, as a distance has, add up
/// to more than float16 holds.
bool products_overflow(const Tensor& weights, int64_t depth) {
  if (!may_read(weights) || weights.dtype() != DType::f32) return false;
  const auto overflows = [&](double square) {
    return square * static_cast<double>(depth) > kLargestF16;
  };
  const double largest = largest_magnitude(weights);
  if (!overflows(largest * largest)) return false;
  double sum = 0;
  for (int64_t i = 0; i < weights.size(); ++i) sum += weights.real(i) * weights.real(i);
  return overflows(sum / static_cast<double>(weights.size()));
}

/// For each value id, whether it goes into a running sum that becomes the argument of a periodic
/// function. Such a phase reaches thousands of turns, so no error before it is small.
std::vector<bool> find_phase_sources(const Graph& graph) {
  std::vector<bool> is_angle(graph.value_count());
  std::vector<bool> is_source(graph.value_count());
  for (size_t i = graph.nodes().size(); i-- > 0;) {
    const Node& node = *graph.nodes()[i];
    if (is_host_step(node.op)) continue;
    const int result = node.result().id();
    const bool is_periodic = node.op == Op::sin || node.op == Op::cos || node.op == Op::tan;
    const bool passes_on = is_angle[result] && (is_elementwise(node.op) || is_movement(node.op));
    const bool accumulates = is_source[result] || (is_angle[result] && node.op == Op::scan);
    for (const Value input : operands(node)) {
      if (is_periodic || passes_on) is_angle[input.id()] = true;
      if (accumulates) is_source[input.id()] = true;
    }
  }
  return is_source;
}

/// Whether `x` is codes times constant scales that half precision holds, as it does their products.
bool dequantizes_within(Value x, DType half) {
  const std::optional<Dequantization> real = as_dequantization(x);
  if (!real || !real->scale) return false;
  const Value source = under_views_and_casts(real->scale);
  const Tensor* scales = (source.is(Op::gather) ? under_views(source.input(0)) : source).constant();
  if (scales == nullptr) return false;
  if (half == DType::bf16 || scales->dtype() == half || !may_read(*scales)) return true;
  const float largest = scales->dtype() == DType::f32 ? largest_magnitude(*scales) : 0;
  return largest >= 0x1p-14 && largest <= 0x1p7;
}

class Analysis {
 public:
  Analysis(const Graph& graph, DType half)
      : half_(half),
        uses_(graph),
        sensitive_(find_error_sensitive(graph, false)),
        feeds_contraction_(graph.value_count()),
        is_score_(graph.value_count()),
        is_mask_(graph.value_count()),
        needs_(graph.value_count(), Need::either) {
    for (size_t i = graph.nodes().size(); i-- > 0;) {
      const Node& node = *graph.nodes()[i];
      if (is_host_step(node.op)) continue;
      const bool passes_scores = node.op == Op::add || node.op == Op::select || is_view(node.op);
      if (node.op == Op::softmax || (passes_scores && is_score_[node.result().id()])) {
        for (const Value input : node.inputs) is_score_[input.id()] = true;
      }
      if (node.op == Op::attention && node.inputs.size() > 3) is_mask_[node.inputs[3].id()] = true;
      if (passes_scores && is_mask_[node.result().id()]) {
        for (const Value input : node.inputs) is_mask_[input.id()] = true;
      }
      if (!is_contraction(node.op) && !feeds_contraction_[node.result().id()]) continue;
      for (const Value input : operands(node)) feeds_contraction_[input.id()] = true;
      for (const Value input : node.inputs) {
        if (is_code(input.dtype())) feeds_contraction_[input.id()] = true;
      }
    }
    const std::vector<bool> feeds_phase = find_phase_sources(graph);
    for (const Node* node : graph.nodes()) {
      if (node->op == Op::input || is_host_step(node->op)) continue;
      if (node->types[0].dtype != DType::f32) continue;
      const bool is_kept = keeps_precision(*node) || feeds_phase[node->result().id()];
      const Need least = is_kept ? Need::either : Need::none;
      needs_[node->result().id()] = std::max(classify(*node), least);
    }
  }

  Need need(Value x) const { return needs_[x.id()]; }

 private:
  Need classify(const Node& node) const {
    if (node.op == Op::constant) return of_constant(*node.result().constant());
    if (node.op == Op::cast || node.op == Op::bitcast) {
      const DType from = node.inputs[0].dtype();
      if (from == DType::f32) return std::max(need(node.inputs[0]), Need::either);
      if (from == DType::boolean) return Need::either;
      return is_integer(from) ? Need::integers : Need::digits;
    }
    const Value result = node.result();
    if (is_quantized_contraction(result)) return Need::range;
    if (is_contraction(node.op)) return of_contraction(node);
    if (node.op == Op::mul && is_quantized_contraction(result.input(0))) return Need::epilogue;
    if (dequantizes_within(result, half_)) return Need::either;
    const bool scales = node.op == Op::mul || node.op == Op::div;
    if (scales && half_ == DType::f16 && magnifies(result)) return Need::range;
    const Need inherited = inherit(node);
    switch (node.op) {
      case Op::erf:
      case Op::tanh:
      case Op::sigmoid:
      case Op::sin:
      case Op::cos:
      case Op::softmax:
      case Op::normalize: return std::min(inherited, Need::either);
      case Op::exp:
      case Op::sinh:
      case Op::cosh:
      case Op::tan:
      case Op::pow:
      case Op::scan: return Need::range;
      case Op::sqrt:
      case Op::log:
      case Op::log1p: return Need::digits;
      case Op::mul: return result.input(0) == result.input(1) ? Need::range : inherited;
      case Op::div:
        if (is_uniform(result.input(1))) return inherited;
        return need(result.input(1)) == Need::range ? Need::digits
                                                    : std::max(inherited, Need::digits);
      case Op::reduce:
      case Op::scatter: {
        if (adds_few(node)) return inherited;
        const Reduction kind = node.attributes.kind();
        return kind == Reduction::sum || kind == Reduction::prod ? Need::range : inherited;
      }
      case Op::update: return std::max(inherited, Need::either);  // So that it stays in place.
      case Op::gather: return is_embedding(node) || is_bias(result) ? Need::none : inherited;
      default: return inherited;
    }
  }

  Need of_constant(const Tensor& tensor) const {
    const bool f16 = half_ == DType::f16;
    const double largest = largest_magnitude(tensor);
    // Even of weights that a refit may change: float32 is right for whatever they become.
    if (largest > (f16 ? kLargestF16 : 0x1.fep127)) return Need::range;
    if (largest == 0 || !may_read(tensor)) return Need::either;
    if (tensor.size() == 1 && (largest > kModerateScalar || largest < 1 / kModerateScalar)) {
      return Need::digits;
    }
    return f16 && largest < 0x1p-14 ? Need::faint : Need::either;
  }

  Need of_contraction(const Node& node) const {
    // Rounding a cache would read its unused slots, and take what lies there for an overflow.
    if (node.op == Op::attention && lengths_among(node.inputs) &&
        std::max(need(node.inputs[1]), need(node.inputs[2])) != Need::none) {
      return Need::digits;
    }
    for (const Value input : operands(node)) {
      // Attention has taken the scales of such queries and keys, and its scores are float32.
      if (node.op == Op::attention && is_decoding(under_views(input))) continue;
      if (need(input) > (is_weight(input) ? Need::either : Need::digits)) return Need::digits;
    }
    const Dim& depth = node.inputs[0].dim(-1);
    if (node.op == Op::matmul && half_ == DType::f16 && depth.is_constant() &&
        is_in_distance(node.result(), uses_)) {
      for (const Value input : node.inputs) {
        const Tensor* weights = under_views(input).constant();
        if (weights != nullptr && products_overflow(*weights, depth.value())) return Need::range;
      }
    }
    const bool outer_product =
        node.op == Op::matmul && depth.is_constant() && depth.value() <= kOuterProductDepth;
    return outer_product && sensitive_[node.result().id()] ? Need::digits : Need::none;
  }

  bool is_embedding(const Node& node) const {
    const Value table = node.inputs[0];
    const int result = node.result().id();
    return is_weight(table) && table.rank() >= 2 && need(table) == Need::either &&
           feeds_contraction_[result] && !sensitive_[result];
  }

  /// Attention takes longer to read a float32 bias for each score than to do all else.
  bool is_bias(Value x) const {
    if (half_ != DType::f16 || !x.is(Op::gather) || !is_mask_[x.id()]) return false;
    const Tensor* table = under_views(x.input(0)).constant();
    return table != nullptr && !sensitive_[x.id()] && may_read(*table) &&
           largest_magnitude(*table) <= kLargestBias;
  }

  /// What the result needs because its operands do.
  Need inherit(const Node& node) const {
    Need most = Need::none;
    bool reads_half = false;
    bool reads_epilogue = false;
    bool reads_full = false;
    bool reads_bias = false;
    for (const Value input : operands(node)) {
      most = std::max(most, need(input));
      reads_half = reads_half || need(input) == Need::none;
      reads_bias = reads_bias || is_bias(under_views(input));
      reads_epilogue = reads_epilogue || need(input) == Need::epilogue;
      reads_full = reads_full || (need(input) > Need::epilogue && !is_weight(input));
    }
    if (most == Need::integers) {
      const bool still_whole = is_movement(node.op) || node.op == Op::add || node.op == Op::sub;
      return still_whole && !reads_half ? Need::integers : Need::digits;
    }
    if (most > Need::faint || (most == Need::faint && is_view(node.op))) return most;
    if (most == Need::faint && node.op == Op::mul) return Need::either;
    const int result = node.result().id();
    const bool combines = node.op == Op::add || node.op == Op::select;
    if (reads_bias && combines) return Need::either;  // With what may be any mask.
    if (reads_epilogue && !reads_half && is_elementwise(node.op)) return Need::epilogue;
    if (!(reads_half || reads_epilogue) || sensitive_[result]) return Need::either;
    // Data that is only moved, as a key-value cache is, stays exact; so does what is added to a
    // result after the last contraction, and to scores: that is a mask, and may be float32's
    // lowest.
    const bool is_masking = half_ == DType::f16 && is_score_[result] && combines;
    const bool rounds_data = is_elementwise(node.op) && feeds_contraction_[result] && !is_masking;
    return reads_full && !rounds_data ? Need::either : Need::none;
  }

  DType half_;
  Uses uses_;
  std::vector<bool> sensitive_;
  std::vector<bool> feeds_contraction_;
  std::vector<bool> is_score_;  ///< It reaches a softmax through sums, choices and views alone.
  std::vector<bool> is_mask_;   ///< It reaches attention's mask in that way.
  std::vector<Need> needs_;
};

class Lowering {
 public:
  Lowering(const Graph& graph, DType half)
      : analysis_(graph, half), half_(half), halves_(graph.value_count()) {}

  Value lower(const Node& old, const Rewriter& into) {
    if (old.op == Op::cast && old.types[0].dtype == half_ && is_packed_weight(old.inputs[0])) {
      return as_half(old.inputs[0], into);
    }
    if (analysis_.need(old.result()) != Need::none) return {};
    Values inputs = into.inputs(old);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Value input = old.inputs[i];
      const bool keeps_type = old.op == Op::attention && i == 3 && !halves_[input.id()];
      if (input.dtype() == DType::f32 && !keeps_type) inputs[i] = as_half(input, into);
    }
    const Value result = add_lowered(old.op, std::move(inputs), old.attributes);
    halves_[old.result().id()] = reshape(result, old.types[0].shape);
    return cast(result, DType::f32);
  }

 private:
  Value add_lowered(Op op, Values inputs, Attributes attributes) const {
    if (half_ == DType::f16 && !is_movement(op)) attributes.set("lowered", int64_t{1});
    Graph& graph = inputs.at(0).graph();
    return graph.add(op, std::move(inputs), std::move(attributes)).result();
  }

  bool is_packed_weight(Value x) const {
    x = under_views(x);
    const std::optional<Dequantization> real = as_dequantization(x);
    return real && is_weight(real->codes()) && dequantizes_within(x, half_);
  }

  Value as_half(Value old, const Rewriter& into) {
    if (!halves_[old.id()]) halves_[old.id()] = rounded(old, into);
    return halves_[old.id()];
  }

  Value rounded(Value old, const Rewriter& into) {
    const bool packed = is_packed_weight(old);
    // A weight is rounded under its views, so that all its readers share one copy.
    if (is_view(old.op()) && (packed || is_weight(old))) {
      return with_views(old, as_half(under_views(old), into));
    }
    // Half precision holds every code, so a packed weight never needs float32.
    if (const auto real = packed ? as_dequantization(old) : std::nullopt) {
      const Value codes = as_half(real->decoded, into);
      const Value centered = real->zero_point ? codes - as_half(real->zero_point, into) : codes;
      return centered * as_half(real->scale, into);
    }
    const bool widens = is_decoding(old) || is_real_cast(old);
    const Value source = into[widens ? old.input(0) : old];
    if (source.dtype() == half_) return source;
    return add_lowered(Op::cast, {source},
                       {{"dtype", std::string(to_string(half_))}, {"saturate", int64_t{1}}});
  }

  Analysis analysis_;
  DType half_;
  Values halves_;
};

}  // namespace

std::shared_ptr<Graph> lower_precision(const Graph& graph, DType half) {
  Lowering lowering(graph, half);
  return rewrite_if_needed(
      graph, [&](const Node& old, Rewriter& into) { return lowering.lower(old, into); });
}

}  // namespace tk
