#include "passes/optimize.h"

#include <cstdlib>

#include "base/error.h"
#include "base/file.h"
#include "ir/rewrite.h"
#include "passes/passes.h"
#include "passes/quantize_weights.h"

namespace tk {
namespace {

struct Pass {
  const char* name;
  std::function<std::shared_ptr<Graph>(const Graph&)> run;
  bool settles = false;  ///< It finds nothing more to do in its own result.
};

std::vector<Pass> pipeline(const OptimizeOptions& options, WeightQuantizer& quantizer) {
  const Pass fold = {"fold_constants", fold_constants};
  const Pass tidy = {"simplify", simplify, true};
  const Pass arrange = {"arrange_blocks", arrange_blocks};
  std::vector<Pass> passes = {fold};
  if (options.level > 0) {
    // Simplifying comes first, so that broadcasts are dropped before they can be folded.
    const DType precision = options.precision;
    const bool relaxed = is_half(precision);
    passes = {tidy,
              arrange,
              tidy,
              {"fold_constants", fold_constants_but_codes},
              {"sink_constants", sink_constants},
              tidy,
              {"recognize_gelu", recognize_gelu},
              {"recognize_normalization",
               [precision](auto& g) { return recognize_normalization(g, precision); }},
              {"recognize_attention", recognize_attention},
              tidy,
              {"narrow_to_slices", narrow_to_slices},
              {"move_scales", move_scales},
              fold,
              {"move_quantization", [relaxed](auto& g) { return move_quantization(g, relaxed); }},
              tidy,
              fold,
              {"fold_batch_norm", fold_batch_norm},
              fold,
              {"merge_matmuls", merge_matmuls},
              {"defer_contractions", defer_contractions},
              fold,
              tidy};
    if (relaxed && !options.int4)
      passes.insert(passes.end(), {{"fold_norm_scales", fold_norm_scales}, fold});
  }
  if (options.int4) {
    passes.push_back({"quantize_weights", [&quantizer](auto& g) { return quantizer.run(g); }});
    passes.push_back(arrange);
  }
  if (is_half(options.precision)) {
    const DType half = options.precision;
    passes.push_back({"lower_precision", [half](auto& g) { return lower_precision(g, half); }});
    passes.push_back(fold);
  }
  if (options.level > 0) passes.push_back({"merge_constants", merge_constants});
  return passes;
}

/// Null if nothing changes.
std::shared_ptr<Graph> run_deeply(const Pass& pass, const Graph& graph) {
  std::shared_ptr<Graph> result = pass.run(graph);
  const Graph& outer = result ? *result : graph;
  for (const Node* node : outer.nodes()) {
    if (node->op == Op::branch || node->op == Op::loop) {
      return map_subgraphs(outer, [&](const Graph& body) { return run_deeply(pass, body); });
    }
  }
  return result;
}

void dump(const Graph& graph, int step, const char* name) {
  const char* folder = std::getenv("KILN_DUMP_PASSES");  // NOLINT(concurrency-mt-unsafe)
  if (folder == nullptr || *folder == '\0') return;
  write_file(str("{}/{:02}-{}.txt", folder, step, name), to_string(graph));
}

}  // namespace

std::shared_ptr<Graph> optimize(const Graph& graph, const OptimizeOptions& options) {
  if (options.precision != DType::f32 && !is_half(options.precision)) {
    fail(Fault::invalid_argument, "cannot lower the precision to {}; choose float16 or bfloat16",
         options.precision);
  }
  WeightQuantizer quantizer(options.precision, options.log);
  const std::vector<Pass> passes = pipeline(options, quantizer);
  const int total = static_cast<int>(passes.size());
  dump(graph, 0, "input");
  // Only the latest graph is held, so that the weights a pass replaces are freed at once.
  std::shared_ptr<Graph> latest;
  std::string_view made_by;
  for (int step = 0; step < total; ++step) {
    if (options.progress) options.progress("Optimizing", step, total);
    const Pass& pass = passes[step];
    const bool is_settled = pass.settles && made_by == pass.name;
    if (auto changed = is_settled ? nullptr : run_deeply(pass, latest ? *latest : graph)) {
      latest = std::move(changed);
      made_by = pass.name;
    }
    dump(latest ? *latest : graph, step + 1, pass.name);
  }
  if (!latest) latest = rewrite(graph, [](const Node&, Rewriter&) { return Value(); });
  if (options.progress) options.progress("Optimizing", total, total);
  if (options.int4) quantizer.report();
  options.log(Severity::verbose,
              str("optimized {} primitives into {}", graph.nodes().size(), latest->nodes().size()));
  return latest;
}

}  // namespace tk
