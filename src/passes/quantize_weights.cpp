#include "passes/quantize_weights.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "eval/eval.h"
#include "ir/ops.h"
#include "passes/patterns.h"
#include "passes/quantized.h"

namespace tk {
namespace {

/// Smaller matrices take no time to read, and average their errors over too few terms.
constexpr int64_t kShortestSide = 64;
constexpr int64_t kFewestWeights = 1 << 14;
/// A shorter table is of positions or of types, which are added to every token.
constexpr int64_t kSmallestVocabulary = 4096;
/// A product with no more columns, whose results are ranked, chooses among experts.
constexpr int64_t kMostExperts = 1024;
/// Twice that of normally distributed weights. It takes values that a scale's type cannot hold.
constexpr double kLargestError = 0.16;

double relative_error(double squared_error, double squared_norm) {
  return squared_error == 0 ? 0 : std::sqrt(squared_error / squared_norm);
}

/// Whether `x` reaches a node that `is_goal` within a few nodes that `pass`.
bool reaches(Value x, const Uses& uses, bool (*pass)(const Node&), bool (*is_goal)(const Node&),
             int steps = 8) {
  return steps > 0 && std::ranges::any_of(uses.readers(x), [&](const Node* reader) {
           return is_goal(*reader) ||
                  (pass(*reader) && reaches(reader->result(), uses, pass, is_goal, steps - 1));
         });
}

/// Whether `x` views a float constant as one matrix that is large enough, in blocks along `axis`.
bool is_large_matrix(Value x, int axis) {
  const Tensor* tensor = under_views(x).constant();
  const std::optional<Ints> shape = constant_shape(x.shape());
  if (tensor == nullptr || !shape || !is_real(x.dtype()) || x.rank() < 2) return false;
  for (Value view = x; !view.is(Op::constant); view = view.input(0)) {
    if (has_symbols(view.node())) return false;
  }
  const int64_t size = element_count(*shape);
  return std::min(shape->end()[-2], shape->back()) >= kShortestSide && size >= kFewestWeights &&
         size == shape->end()[-2] * shape->back() && size <= tensor->size() &&
         shape->end()[axis] % kInt4Block == 0;
}

bool is_router(Value product, const Uses& uses) {
  const auto keeps_order = [](const Node& node) {
    return is_elementwise(node.op) || is_view(node.op) || node.op == Op::softmax;
  };
  return product.dim(-1).value() <= kMostExperts &&
         reaches(product, uses, keeps_order, [](const Node& node) { return node.op == Op::sort; });
}

/// Whether the rows start the sum that layers read. Those of rotary tables are factors instead.
bool is_embedding(Value rows, const Uses& uses) {
  const auto keeps_terms = [](const Node& node) {
    return is_view(node.op) || node.op == Op::add || node.op == Op::cast ||
           (node.op == Op::mul && is_uniform(node.inputs[1]));
  };
  return reaches(rows, uses, keeps_terms, [](const Node& node) {
    return node.op == Op::normalize || node.op == Op::matmul;
  });
}

Tensor evaluate_views(Value x) {
  if (const Tensor* tensor = x.constant()) return *tensor;
  return evaluate(x.node(), std::array{evaluate_views(x.input(0))});
}

/// The matrix that `x` views, with a row for each of its columns.
Tensor columns_of(Value x) {
  Graph scratch;
  const Value matrix = reshape(constant(scratch, evaluate_views(x)), {x.dim(-2), x.dim(-1)});
  return evaluate_views(transpose(matrix, {1, 0}));
}

Value dequantized(Graph& graph, const FittedBlocks& fitted) {
  const Value codes = constant(graph, fitted.codes);
  const auto per_weight = [&](const Tensor& per_block) {
    const Value x = constant(graph, per_block);
    return cast(reshape(expand(x, {x.dim(0), x.dim(1), kInt4Block}), codes.shape()), DType::f32);
  };
  // One at a time, since the order of the nodes decides the engine's bytes.
  const Value decoded = cast(codes, DType::f32);
  const Value centered = decoded - per_weight(fitted.zeros);
  return centered * per_weight(fitted.scales);
}

}  // namespace

const FittedBlocks* WeightQuantizer::fit(const Tensor& matrix, const Origin& reader,
                                         bool only_known) {
  const Contents contents = {digest(matrix.bytes().view()), matrix.shape()};
  if (const auto known = fitted_.find(contents); known != fitted_.end()) {
    return known->second ? &*known->second : nullptr;
  }
  if (only_known) return nullptr;

  FittedBlocks fitted = fit_blocks(matrix, is_half(matrix.dtype()) ? matrix.dtype() : precision_);
  const double error = relative_error(fitted.squared_error, fitted.squared_norm);
  const bool holds = error <= kLargestError;
  log_(Severity::verbose,
       str("the weights {} of {} {} an error of {:.3f} in 4 bits", matrix.shape(), reader,
           holds ? "have" : "stay as they are, for", error));
  std::optional<FittedBlocks>& entry = fitted_[contents];
  if (!holds) return nullptr;
  float_bytes_ += matrix.bytes().size();
  if (error >= worst_error_) {
    worst_error_ = error;
    worst_reader_ = reader;
  }
  return &entry.emplace(std::move(fitted));
}

std::shared_ptr<Graph> WeightQuantizer::run(const Graph& graph) {
  const Uses uses(graph);
  const std::vector<bool> sensitive = find_error_sensitive(graph, false);
  std::vector<const FittedBlocks*> chosen(graph.nodes().size());
  // Products come first, so that a table of any length follows the product that it is tied to.
  for (const Node* node : graph.nodes()) {
    if (node->op != Op::matmul || !is_large_matrix(node->inputs[1], -2)) continue;
    const Value product = node->result();
    if (keeps_precision(*node) || sensitive[product.id()] || is_router(product, uses)) continue;
    chosen[node->id] = fit(columns_of(node->inputs[1]), node->origin, false);
  }
  for (const Node* node : graph.nodes()) {
    if (node->op != Op::gather || node->attributes.integer("axis") != 0) continue;
    const Value table = node->inputs[0];
    if (table.rank() != 2 || !is_large_matrix(table, -1) || keeps_precision(*node)) continue;
    const bool is_vocabulary =
        table.dim(0).value() >= kSmallestVocabulary && is_embedding(node->result(), uses);
    chosen[node->id] = fit(evaluate_views(table), node->origin, !is_vocabulary);
  }

  std::map<const FittedBlocks*, Value> added;
  return rewrite_if_needed(graph, [&](const Node& old, Rewriter& into) {
    const FittedBlocks* fitted = chosen[old.id];
    if (fitted == nullptr) return Value();
    Value& rows = added[fitted];
    if (!rows) rows = cast(dequantized(into.graph(), *fitted), old.types[0].dtype);
    Values inputs = into.inputs(old);
    if (old.op == Op::gather) inputs[0] = rows;
    if (old.op == Op::matmul) inputs[1] = reshape(transpose(rows, {1, 0}), inputs[1].shape());
    return with_inputs(old.result(), std::move(inputs));
  });
}

void WeightQuantizer::report() const {
  int matrices = 0;
  size_t bytes = 0;
  double squared_error = 0;
  double squared_norm = 0;
  for (const auto& [contents, fitted] : fitted_) {
    if (!fitted) continue;
    ++matrices;
    for (const Tensor* part : {&fitted->codes, &fitted->zeros, &fitted->scales}) {
      bytes += part->bytes().size();
    }
    squared_error += fitted->squared_error;
    squared_norm += fitted->squared_norm;
  }
  if (matrices == 0) {
    return log_(Severity::warning,
                str("int4 changes nothing: it takes a matrix product or an embedding with at least "
                    "{} float weights, whose input features are a multiple of {}",
                    kFewestWeights, kInt4Block));
  }
  constexpr double kMebibyte = 1 << 20;
  log_(Severity::info,
       str("Quantized {} {} to 4 bits, from {:.1f} to {:.1f} MiB. The weights' relative error is "
           "{:.3f}, and at most {:.3f}, in {}",
           matrices, matrices == 1 ? "matrix" : "matrices",
           static_cast<double>(float_bytes_) / kMebibyte, static_cast<double>(bytes) / kMebibyte,
           relative_error(squared_error, squared_norm), worst_error_, worst_reader_));
}

}  // namespace tk
