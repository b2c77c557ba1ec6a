#include "analysis/sampled_build.h"

#include <algorithm>

#include "analysis/quantize.h"
#include "analysis/regions.h"
#include "base/error.h"
#include "passes/optimize.h"

namespace tk::analysis {
namespace {

/// The samples may use this much of the tolerance. The rest is left for other inputs.
constexpr double kSamplesShare = 0.75;

/// Makes the choices for one lowered graph.
class Chooser {
 public:
  Chooser(const Graph& graph, const BuildConfig& config, const SampledConfig& sampled,
          const Reference& reference)
      : graph_(graph), config_(config), sampled_(sampled), reference_(reference) {}

  /// `optimized` is the graph in float32.
  void choose_float32_regions(const std::shared_ptr<const Graph>& optimized, double tolerance) {
    const DType half = config_.settings.precision;
    if (half == DType::f16) {
      float32_ = find_large_regions(optimized, sampled_.reference, samples(), config_.progress);
    }
    const std::vector<Stretch> stretches = find_stretches(*optimized, samples());
    std::vector<double> work;
    for (const Stretch& stretch : stretches) work.push_back(stretch.work);
    const auto candidate = [&](const std::vector<bool>& is_reduced) {
      std::vector<KeptRegion> kept = float32_;
      for (size_t i = 0; i < stretches.size(); ++i) {
        if (!is_reduced[i]) kept.push_back({stretches[i].nodes});
      }
      return load(*keep_precision(graph_, kept));
    };
    for (const KeptPart& kept : search(work, candidate, tolerance)) {
      float32_.push_back({stretches[kept.part].nodes, explain(kept, half)});
    }
  }

  void choose_sites(std::vector<Site> sites, double tolerance) {
    const DType codes = *sampled_.codes;
    calibrate(graph_, sites, codes, sampled_.reference, samples(), config_.progress);
    const WorkMeter meter(graph_, samples());
    std::vector<double> work(sites.size());
    for (size_t i = 0; i < sites.size(); ++i) {
      for (const Node* reader : sites[i].readers) work[i] += meter.of(*reader);
    }
    const auto choose = [&](const std::vector<bool>& is_reduced) {
      quantized_.clear();
      for (size_t i = 0; i < sites.size(); ++i) {
        if (is_reduced[i]) quantized_.push_back(sites[i]);
      }
    };
    const auto candidate = [&](const std::vector<bool>& is_reduced) {
      choose(is_reduced);
      return load(*chosen_graph());
    };
    std::vector<bool> is_reduced(sites.size(), true);
    for (const KeptPart& kept : search(work, candidate, tolerance)) {
      is_reduced[kept.part] = false;
      Origin& nodes = unquantized_.emplace_back(KeptRegion{{}, explain(kept, codes)}).nodes;
      for (const Node* reader : sites[kept.part].readers) {
        nodes.insert(nodes.end(), reader->origin.begin(), reader->origin.end());
      }
    }
    choose(is_reduced);
  }

  std::shared_ptr<Graph> chosen_graph() const {
    if (quantized_.empty()) return keep_precision(graph_, float32_);
    return keep_precision(*quantize_sites(graph_, quantized_, *sampled_.codes), float32_);
  }
  const std::vector<KeptRegion>& float32_regions() const { return float32_; }
  const std::vector<KeptRegion>& unquantized_regions() const { return unquantized_; }
  /// Whether anything was kept for its error, rather than for its range.
  bool needs_digits() const { return needs_digits_; }

 private:
  const Samples& samples() const { return reference_.samples(); }

  Runner load(const Graph& candidate) const {
    OptimizeOptions options;
    options.precision = config_.settings.precision;
    options.level = config_.settings.optimization_level;
    EngineFile file = engine_of(optimize(candidate, options));
    file.settings.tf32 = false;  // Its error would be blamed on whichever part is reduced.
    return sampled_.tested(std::move(file));
  }

  std::vector<KeptPart> search(const std::vector<double>& work, const Candidate& candidate,
                               double tolerance) {
    std::vector<KeptPart> kept =
        choose_kept_parts(work, candidate, reference_, kSamplesShare * tolerance, config_.progress);
    needs_digits_ |= !kept.empty();
    return kept;
  }

  const Graph& graph_;
  const BuildConfig& config_;
  const SampledConfig& sampled_;
  const Reference& reference_;
  std::vector<KeptRegion> float32_;
  std::vector<Site> quantized_;
  std::vector<KeptRegion> unquantized_;
  bool needs_digits_ = false;
};

/// Names the first products that a rank which depends on the inputs hides. Empty if there are none.
std::string explain_hidden_products(const Graph& graph) {
  std::string text;
  const Node* outer = nullptr;
  auto next = graph.nodes().begin();
  for_each_node(graph, [&](const Node& node) {
    if (next != graph.nodes().end() && *next == &node) outer = *next++;
    if (!text.empty() || !is_contraction(node.op) || !holds_rank_cases(*outer)) return;
    text =
        str("the nodes from {} on whose rank depends on the inputs cannot be quantized; if sizes "
            "decide that rank, fix them (--shape)",
            to_string(outer->origin));
  });
  return text;
}

std::vector<Site> required_sites(const Graph& graph, DType codes, const Log& log) {
  std::vector<Site> sites = find_sites(graph, codes);
  if (const std::string hidden = explain_hidden_products(graph); !hidden.empty()) {
    if (sites.empty()) fail(Fault::unsupported, "{}", hidden);
    log(Severity::warning, hidden);
  }
  if (sites.empty()) {
    fail(Fault::unsupported,
         "nothing in the model can be quantized to {}: that takes a matrix product or an ungrouped "
         "convolution, outside any loop or branch, with float weights and with input features "
         "that are a multiple of 16",
         codes);
  }
  return sites;
}

}  // namespace

double default_tolerance(DType precision) {
  if (bit_width(precision) == 8) return 1e-1;
  return precision == DType::bf16 ? 5e-2 : 1e-2;
}

SampledBuild build_from_samples(const Network& network, BuildConfig config, const Samples& samples,
                                const SampledConfig& sampled) {
  SampledBuild built;
  std::optional<Reference> reference;
  bool needs_digits = false;
  config.adapt = [&](const Graph& graph, const LoweredTensors&) {
    std::vector<Site> sites;
    if (sampled.codes) sites = required_sites(graph, *sampled.codes, config.log);
    OptimizeOptions in_float32;
    in_float32.level = config.settings.optimization_level;
    const std::shared_ptr<const Graph> optimized = optimize(graph, in_float32);
    const SampleUse use = sampled.codes ? SampleUse::calibration : SampleUse::measurement;
    reference.emplace(sampled.reference, engine_of(optimized), samples, use, config.log,
                      config.progress);

    Chooser chooser(graph, config, sampled, *reference);
    if (const DType half = config.settings.precision; is_half(half)) {
      // Beside quantization, half precision must leave most of the tolerance to that.
      const double part = std::min(default_tolerance(half), sampled.tolerance / 2);
      chooser.choose_float32_regions(optimized, sampled.codes ? part : sampled.tolerance);
    }
    if (sampled.codes) chooser.choose_sites(std::move(sites), sampled.tolerance);
    built.float32_regions = chooser.float32_regions();
    built.unquantized_regions = chooser.unquantized_regions();
    needs_digits = chooser.needs_digits();
    return chooser.chosen_graph();
  };
  built.engine = build_engine(network, config);

  EngineFile file = read_engine(built.engine);
  built.shares = work_shares(*file.graph, samples);
  built.output_names = reference->output_names();
  built.errors = reference->errors(sampled.tested(file));

  // TF32 has the digits of float16, so on a GPU it would undo the choices.
  const auto is_past = [&](const Difference& error) { return error.relative > sampled.tolerance; };
  if (file.settings.tf32 && (needs_digits || std::ranges::any_of(built.errors, is_past))) {
    file.settings.tf32 = false;
    built.errors = reference->errors(sampled.tested(file));
    built.engine = write_engine(std::move(file));
  }
  return built;
}

}  // namespace tk::analysis
