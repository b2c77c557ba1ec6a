#include <random>

#include "eval/eval.h"
#include "ir/rewrite.h"
#include "passes/random_graph.h"
#include "runtime/harness.h"

namespace tk {
namespace {

/// `x` again, from a host step that gives each of its sizes a fresh symbol.
Value detour(Value x, std::mt19937& random) {
  Graph& graph = x.graph();
  Dims fresh;
  for (const Dim& dim : x.shape()) fresh.push_back(graph.new_symbol("fresh", dim.range()));
  const auto kind = random() % 3;
  if (kind == 0)
    return reshape(x, read_dims(dims_tensor(graph, x.shape(), {x.rank()}), "read", {}));

  const Value yes = scalar(graph, DType::boolean, 1);
  const auto inner = graph.relative();
  if (kind == 2) {
    inner->add_input("trip", {DType::i64, {}});
    inner->add_output("proceed", scalar(*inner, DType::boolean, 1));
  }
  inner->add_output("x", inner->add_input("x", x.type()));
  const std::shared_ptr<const Graph> body = inner;
  if (kind == 1) {
    return graph.add(Op::branch, {yes, x}, {{"then", body}, {"else", body}, {"shapes", fresh}})
        .result();
  }
  const Value trips = scalar(graph, DType::i64, static_cast<double>(random() % 3));
  return graph
      .add(Op::loop, {trips, yes, x}, {{"body", body}, {"carried", int64_t{1}}, {"shapes", fresh}})
      .result();
}

using RandomGraphs = RuntimeTest;

TEST_F(RandomGraphs, GiveTheSameResultsWhereverTheyAreCut) {
  for (int seed = 0; seed < random_graph_count(200); ++seed) {
    const RandomGraph whole = random_graph(seed);
    std::mt19937 random(seed);
    graph = rewrite(*whole.graph, [&](const Node& old, Rewriter& into) {
      if (random() % 6 != 0) return Value();
      return detour(into.graph().add(old.op, into.inputs(old), old.attributes).result(), random);
    });
    Context context(load());
    for (int attempt = 0; attempt < 3; ++attempt) {
      const std::vector<Tensor> inputs = random_inputs(*whole.graph, 3 * seed + attempt);
      ASSERT_EQ(mismatch(evaluate(*whole.graph, inputs), run(context, inputs), whole.tolerance), "")
          << "seed " << seed << "\n"
          << to_string(*graph);
    }
  }
}

}  // namespace
}  // namespace tk
