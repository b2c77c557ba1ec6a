#include "cuda/compile/interleave_gates.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "cuda/compile/folded.h"
#include "ir/ops.h"
#include "plan/block_quantized.h"

namespace tk::cuda {
namespace {

constexpr int64_t kMostGates = 4;

/// An epilogue combines a power of two of columns, so three gates get a fourth that is not read.
int64_t pitch_of(int64_t count) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(count)); }

/// Of how many equal parts of its input's last axis the node is one, or 0.
int64_t part_count(const Node& node) {
  if (node.op != Op::slice) return 0;
  const Value whole = node.inputs[0];
  const Dim& width = node.types[0].shape.back();
  if (!width.is_constant() || width == 0 || width % 8 != 0) return 0;
  const int64_t count = whole.dim(-1).value() / width.value();
  Shape shape = node.types[0].shape;
  shape.back() = width * count;
  const bool is_part = shape == whole.shape() &&
                       node.attributes.dims("starts").back() % width == 0 &&
                       node.attributes.dims("starts").back().is_constant() &&
                       node.attributes.ints("steps") == Ints(shape.size(), 1);
  return is_part ? count : 0;
}

}  // namespace

GateInterleaver::GateInterleaver(const Graph& graph) {
  const Uses uses(graph);
  const auto is_arithmetic = [](const Node* reader) { return is_elementwise(reader->op); };
  for (const Node* node : graph.nodes()) {
    if (node->op != Op::matmul) continue;
    const bool is_plain = node->inputs[1].is(Op::constant);
    if (!is_plain && !as_block_quantized(node->inputs[1])) continue;
    Values chain = {node->result()};
    auto readers = uses.readers(chain.back());
    while (uses.count(chain.back()) == 1 && readers.size() == 1 && is_arithmetic(readers[0]) &&
           readers[0]->types[0].shape == chain[0].shape()) {
      chain.push_back(readers[0]->result());
      readers = uses.readers(chain.back());
    }
    const int64_t count = readers.size() < 2 ? 0 : part_count(*readers[0]);
    const auto is_gate = [&](const Node* reader) {
      return part_count(*reader) == count && !uses.is_output(reader->result()) &&
             std::ranges::all_of(uses.readers(reader->result()), is_arithmetic);
    };
    // Of two products that are added, the later has the other in its epilogue.
    if (count >= 2 && count <= (is_plain ? kMostGates : 2) && !uses.is_output(chain.back()) &&
        std::ranges::all_of(readers, is_gate)) {
      gates_[chain.back().id()] = {chain, count};
    }
  }
}

/// The result is a view, so that the weights are rearranged as they are uploaded.
Value GateInterleaver::interleaved_weights(Value weights, int64_t count) {
  Value& known = weights_[{weights.id(), count}];
  if (known) return known;
  const int rank = weights.rank();
  const Dim width = weights.dim(-1) / count;
  Shape shape = weights.shape();
  shape.back() = count;
  shape.push_back(width);
  Dims after(rank + 1, 0);
  after[rank - 1] = pitch_of(count) - count;
  Value apart = reshape(weights, shape);
  if (weights.is(Op::constant))  // Quantized weights stay as they are, and are only two.
    apart = folded(pad(apart, scalar_like(weights, 0), Dims(rank + 1, 0), after));
  shape.pop_back();
  shape.back() = width * pitch_of(count);
  return known = reshape(move_axis(apart, rank - 1, rank), shape);
}

Value GateInterleaver::operator()(const Node& slice, const Rewriter& into) {
  const auto found = gates_.find(slice.inputs[0].id());
  if (found == gates_.end()) return {};
  auto& [chain, count, product] = found->second;
  Graph& graph = into.graph();
  if (!product) {
    const Node& old = chain[0].node();
    graph.set_origin(old.origin);
    const Values operands = {into[old.inputs[0]], interleaved_weights(into[old.inputs[1]], count)};
    product = graph.add(Op::matmul, operands, old.attributes).result();
  }
  const Dim& start = slice.attributes.dims("starts").back();
  const Dim& width = slice.types[0].shape.back();
  const auto part_of = [&](Value side) {
    if (side.dim(-1) == 1) return side;
    // An open size may turn out to be 1.
    Shape whole = side.shape();
    whole.back() = slice.inputs[0].dim(-1);
    return slice_axis(expand(side, whole), -1, start, width);
  };
  Value gate = slice_axis(product, -1, start / width, width, pitch_of(count));
  for (size_t i = 1; i < chain.size(); ++i) {
    const Node& step = chain[i].node();
    graph.set_origin(step.origin);
    Values inputs;
    for (const Value input : step.inputs)
      inputs.push_back(input == chain[i - 1] ? gate : part_of(into[input]));
    gate = graph.add(step.op, inputs, step.attributes).result();
  }
  return gate;
}

}  // namespace tk::cuda
