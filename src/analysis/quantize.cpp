#include "analysis/quantize.h"

#include <algorithm>
#include <cmath>

#include "analysis/difference.h"
#include "ir/ops.h"
#include "network/onnx/quantization.h"
#include "passes/optimize.h"
#include "passes/patterns.h"
#include "passes/quantized.h"

namespace tk::analysis {
namespace {

/// Stands in for the scale of what is all zeros. `as_quantization` still accepts it.
constexpr double kLeastScale = 0x1p-39;
/// A feature that the samples leave quieter than this fraction of the loudest is not amplified any
/// further, since other inputs may wake it.
constexpr float kQuietest = 1.0F / 64;

/// By node id: whether it is computed from constants alone, none of them quantized.
std::vector<bool> find_plain_weights(const Graph& graph) {
  std::vector<bool> is_plain(graph.nodes().size());
  for (const Node* node : graph.nodes()) {
    const auto plain = [&](Value x) { return is_plain[x.node().id] && !is_code(x.dtype()); };
    const bool is_computed = is_elementwise(node->op) || is_movement(node->op) ||
                             node->op == Op::reduce || node->op == Op::matmul;
    is_plain[node->id] = node->op == Op::constant || (is_computed && !has_symbols(*node) &&
                                                      std::ranges::all_of(node->inputs, plain));
  }
  return is_plain;
}

Value vector_constant(Graph& graph, const std::vector<float>& values) {
  const Bytes bytes = Bytes::copy(values.data(), values.size() * sizeof(float));
  return constant(graph, Tensor(DType::f32, {std::ssize(values)}, bytes));
}

class Quantizer {
 public:
  Quantizer(const Graph& graph, const std::vector<Site>& sites, DType codes)
      : codes_(codes), by_reader_(graph.nodes().size()), by_image_(graph.value_count()) {
    for (const Site& site : sites) {
      for (const Node* reader : site.readers) by_reader_[reader->id] = &site;
      if (site.readers[0]->op == Op::conv) by_image_[site.data.id()] = &site;
    }
  }

  Value rewrite(const Node& old, const Rewriter& into) {
    if (old.op == Op::add) return with_quantized_shortcut(old, into);
    const Site* site = by_reader_[old.id];
    if (site == nullptr) return {};
    const Value product = with_inputs(old.result(), {data(*site, into), weights(old, *site, into)});
    return cast(product, old.types[0].dtype);
  }

 private:
  Value through_codes(Value x, Value scale) const {
    return dequantize(quantize(x, scale, {}, codes_), scale, {});
  }

  Value data(const Site& site, const Rewriter& into) {
    Value& made = data_[&site];
    if (made) return made;
    Value x = cast(into[site.data], DType::f32);
    if (!site.smoothing.empty()) x = x * (1 / vector_constant(x.graph(), site.smoothing));
    return made = through_codes(x, scalar_like(x, std::max<double>(site.scale, kLeastScale)));
  }

  /// The scales are computed in the graph, and folded, so that they follow refitted weights.
  Value weights(const Node& reader, const Site& site, const Rewriter& into) const {
    Value w = cast(into[reader.inputs[1]], DType::f32);
    if (!site.smoothing.empty()) {
      w = w * reshape(vector_constant(w.graph(), site.smoothing), {w.dim(-2), 1});
    }
    Ints axes;
    for (int axis = 0; axis < w.rank(); ++axis) {
      if (axis != (reader.op == Op::conv ? 0 : w.rank() - 1)) axes.push_back(axis);
    }
    const Value scale = reduce(Reduction::max, unary(Op::abs, w), axes) / largest_code(codes_);
    return through_codes(w, binary(Op::max, scale, scalar_like(scale, kLeastScale)));
  }

  /// A residual sum reads the codes that a convolution has read, so no float copy need be stored.
  Value with_quantized_shortcut(const Node& sum, const Rewriter& into) {
    for (const size_t i : {0, 1}) {
      const Site* site = by_image_[sum.inputs[i].id()];
      if (site == nullptr || !data_.contains(site)) continue;
      Values inputs = into.inputs(sum);
      inputs[i] = cast(data_.at(site), sum.types[0].dtype);
      return with_inputs(sum.result(), inputs);
    }
    return {};
  }

  DType codes_;
  std::vector<const Site*> by_reader_;
  std::vector<const Site*> by_image_;
  std::map<const Site*, Value> data_;
};

/// Raises each of `peaks` to the largest finite magnitude of its feature, along the last axis.
void include_peaks(const Tensor& tensor, std::vector<float>& peaks) {
  const Tensor floats = as_floats(tensor);
  const float* value = floats.data<float>();
  for (const float* const end = value + floats.size(); value != end;) {
    for (float& peak : peaks) {
      if (std::isfinite(*value)) peak = std::max(peak, std::abs(*value));
      ++value;
    }
  }
}

}  // namespace

std::vector<Site> find_sites(const Graph& graph, DType codes) {
  const std::vector<bool> is_weight = find_plain_weights(graph);
  const std::shared_ptr<Graph> scratch = graph.relative();
  const auto codes_like = [&](Value x) {
    return expand(with_rank(scalar(*scratch, codes, 0), x.rank()), x.shape());
  };
  std::vector<Site> sites;
  std::map<std::pair<int, Op>, size_t> known;
  for (const Node* node : graph.nodes()) {
    if ((node->op != Op::matmul && node->op != Op::conv) || !is_real(node->types[0].dtype))
      continue;
    const Value data = node->inputs[0];
    const Value weights = node->inputs[1];
    if (is_weight[data.node().id] || !is_weight[weights.node().id]) continue;
    if (product(weights.shape()) == 0) continue;
    if (!suits_codes(node->result(), codes_like(data), codes_like(weights))) continue;
    if (std::ranges::any_of(node->origin, &Source::keeps_precision)) continue;
    const auto [entry, is_new] = known.try_emplace({data.id(), node->op}, sites.size());
    if (is_new) sites.push_back({.data = data});
    sites[entry->second].readers.push_back(node);
  }
  return sites;
}

std::shared_ptr<Graph> quantize_sites(const Graph& graph, const std::vector<Site>& sites,
                                      DType codes) {
  Quantizer quantizer(graph, sites, codes);
  return rewrite(graph,
                 [&](const Node& old, Rewriter& into) { return quantizer.rewrite(old, into); });
}

void calibrate(const Graph& graph, std::vector<Site>& sites, DType codes, const Loader& load,
               const Samples& samples, const Progress& progress) {
  Values values;
  std::vector<std::vector<float>> peaks;
  for (const Site& site : sites) {
    // Floats keep their relative precision at every size, so only integers gain by smoothing.
    const Node& reader = *site.readers[0];
    const bool smooths = is_integer(codes) && reader.op == Op::matmul;
    values.push_back(site.data);
    peaks.emplace_back(smooths ? reader.inputs[1].dim(-2).value() : 1);
  }
  observe(
      {optimized_probes(graph, values, load)}, samples, progress,
      [&](size_t i, const Sample&, const Tensors& sides) { include_peaks(sides[0], peaks[i]); });

  for (size_t i = 0; i < sites.size(); ++i) {
    const float loudest = std::ranges::max(peaks[i]);
    sites[i].scale = loudest / largest_code(codes);
    if (peaks[i].size() == 1 || loudest == 0) continue;
    // A few features of a transformer are far louder than the rest, and would leave those only a
    // few codes. The square root shares that unevenness equally between the data and the weights.
    for (const float peak : peaks[i]) {
      sites[i].smoothing.push_back(std::sqrt(std::max(peak / loudest, kQuietest)));
    }
  }
}

Probes optimized_probes(const Graph& graph, const Values& values, const Loader& load) {
  Probes probes{load, optimize(*with_outputs(graph, values), {}), {}};
  for (const Output& output : probes.graph->outputs()) probes.values.push_back(output.value);
  return probes;
}

}  // namespace tk::analysis
