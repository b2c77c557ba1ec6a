#include "cuda/compile/plan_handovers.h"

#include <algorithm>
#include <utility>

#include "cuda/tactics/contraction.h"
#include "cuda/tactics/handover.h"
#include "cuda/tactics/tactics.h"
#include "eval/eval.h"
#include "ir/ops.h"

namespace tk::cuda {
namespace {

using Operand = Contraction::Operand;

/// Each tile of a product repeats a loop's work for its rows, and waits for it at every step.
constexpr int64_t kDeepestAfterLoop = 256;
constexpr int64_t kMostColumnsAfterLoop = 512;
/// Beside a wider product a norm takes less time than a library might save.
constexpr int64_t kMostColumnsAfterNorm = 8192;
constexpr int64_t kLongestNorm = 2048;

bool is_product(const Group& group) {
  return (group.root().is(Op::matmul) ||
          (group.root().is(Op::conv) && !is_depthwise(group.root().node()))) &&
         group.prologue.empty();
}

bool has_side_input(const Group& group, const std::function<bool(Value)>& is_wanted) {
  return std::any_of(group.members.begin() + 1, group.members.end(), [&](Value member) {
    return std::ranges::any_of(member.node().inputs, is_wanted);
  });
}

/// `Handover::chain`, or nothing if the loop is not so simple.
Values elementwise_chain(const GroupContext& loop) {
  constexpr size_t kMostSteps = 8;
  const Value result = loop.plan.buffers[loop.group.writes[0]].value;
  Values chain = {Value()};
  const std::function<bool(Value)> visit = [&](Value value) {
    if (loop.shape(value) != loop.shape(result) || std::ranges::count(chain, value) > 0)
      return true;
    if (!is_elementwise(value.op()) || loop.plan.buffer_read(loop.group, value))
      return !std::exchange(chain[0], value);
    if (!std::ranges::all_of(value.node().inputs, visit)) return false;
    chain.push_back(value);
    return chain.size() <= 1 + kMostSteps;
  };
  const auto follows_input = [&](Value step) {
    return std::ranges::find_first_of(chain, step.node().inputs) != chain.end();
  };
  const bool is_chain = visit(result) && chain[0] && chain.size() > 1 &&
                        std::all_of(chain.begin() + 1, chain.end(), follows_input);
  return is_chain ? chain : Values();
}

/// Of views of a constant.
std::optional<Tensor> weights_of(Value value) {
  if (value.is(Op::constant)) return *value.constant();
  const std::optional<Tensor> inner =
      is_rearrangement(value.op()) ? weights_of(value.input(0)) : std::nullopt;
  return inner ? std::optional(evaluate(value.node(), {&*inner, 1})) : std::nullopt;
}

Tensor column_sums(const Tensor& weights) {
  Graph graph;
  const Shape shape(weights.shape().begin(), weights.shape().end());
  const Value matrix = cast(graph.add_input("weights", {weights.dtype(), shape}), DType::f32);
  const Shape row = {1, matrix.dim(-2)};
  const Value sums = matmul(expand(reshape(scalar(graph, DType::f32, 1), {1, 1}), row),
                            reshape(matrix, {matrix.dim(-2), matrix.dim(-1)}));
  graph.add_output("sums", sums);
  return evaluate(graph, {&weights, 1})[0];
}

class Planner {
 public:
  Planner(Plan& plan, const TacticOptions& options)
      : plan_(plan), options_(options), readers_(plan.buffers.size()) {
    for (int step = 0; step < std::ssize(plan.groups); ++step) {
      for (const int buffer : plan.groups[step].reads) readers_[buffer].push_back(step);
    }
  }

  void consider(int taker) {
    const GroupContext context = context_of(taker);
    if (!is_product(context.group) || !is_half(context.group.root().dtype())) return;
    const Contraction problem(context);
    const std::optional<int> result = dense_rows(problem);
    if (!result || is_read_beside(context.group, *result)) return;
    Handover handover{.giver = plan_.buffers[*result].first, .taker = taker, .result = *result};
    const Group& giver = plan_.groups[handover.giver];
    if (giver.writes.size() != 1 || !giver.prologue.empty()) return;
    if (giver.heavy ? add_norm(handover, problem) : add_loop(handover, problem)) settle(handover);
  }

 private:
  GroupContext context_of(int step) const { return {plan_, plan_.groups[step], options_}; }

  bool is_plain(int buffer) const {
    return plan_.buffers[buffer].home == Buffer::Home::arena && plan_.buffers[buffer].parts.empty();
  }

  int end_of_wave(int step) const {
    const std::optional<int> wave = plan_.groups[step].wave;
    while (wave && step + 1 < std::ssize(plan_.groups) && plan_.groups[step + 1].wave == wave)
      ++step;
    return step;
  }

  /// The buffer that is the left operand, row after row.
  std::optional<int> dense_rows(const Contraction& problem) const {
    const auto a = problem.strided(Operand::a);
    const bool is_dense =
        a && problem.batch == 1 && problem.k.is_constant() && problem.columns.is_constant() &&
        a->k_stride == 1 && a->line_stride == problem.k && a->offset == 0 && is_plain(a->buffer) &&
        options_.indexer.count(plan_.buffers[a->buffer].value) == problem.rows * problem.k;
    return is_dense ? std::optional(a->buffer) : std::nullopt;
  }

  /// Whether the group reads the buffer to compute `value`.
  bool reaches(const Group& group, Value value, int buffer) const {
    if (const auto read = plan_.buffer_read(group, value)) return *read == buffer;
    const auto further = [&](Value input) { return reaches(group, input, buffer); };
    return !group.has(value) && std::ranges::any_of(value.node().inputs, further);
  }

  /// Whether a product reads the buffer for more than its left operand.
  bool is_read_beside(const Group& group, int buffer) const {
    const auto reads = [&](Value value) { return reaches(group, value, buffer); };
    return reads(group.root().input(1)) || has_side_input(group, reads);
  }

  /// Whether a product reads it in its epilogue alone, and through nothing but views and
  /// arithmetic.
  bool can_repeat(int step, int buffer) const {
    const GroupContext context = context_of(step);
    const Group& group = context.group;
    const auto reads = [&](Value value) { return reaches(group, value, buffer); };
    const std::function<bool(Value)> hides = [&](Value value) {
      if (group.has(value) || plan_.buffer_read(group, value)) return false;
      if (is_elementwise(value.op())) return std::ranges::any_of(value.node().inputs, hides);
      const Index index = variables(options_.indexer.shape(value));
      return !locate(plan_, group, options_.indexer, value, index) && reads(value);
    };
    const auto repeats = [](const Handover& other) { return other.repeater >= 0; };
    return is_product(group) && Contraction(context).in_stored_types().strided(Operand::b) &&
           std::ranges::none_of(group.root().node().inputs, reads) &&
           !has_side_input(group, hides) && std::ranges::none_of(group.handovers, repeats);
  }

  /// Takes the buffer of `value` as the input, if that lies as the giver's result does.
  bool find_input(Handover& handover, Value value) const {
    const Group& giver = plan_.groups[handover.giver];
    const Value result = plan_.buffers[handover.result].value;
    const Index index = variables(options_.indexer.shape(result));
    const auto location = locate(plan_, giver, options_.indexer, value, index);
    if (!location || !is_plain(location->buffer) || value.dtype() != result.dtype() ||
        options_.indexer.count(plan_.buffers[location->buffer].value) !=
            options_.indexer.count(value) ||
        location->position != plan_.element(handover.result, options_.indexer, index).position) {
      return false;
    }
    handover.input = location->buffer;
    return true;
  }

  bool add_loop(Handover& handover, const Contraction& problem) const {
    const Values& chain = handover.chain = elementwise_chain(context_of(handover.giver));
    return !chain.empty() && problem.value(Operand::a) == chain.back() &&
           problem.k.value() <= kDeepestAfterLoop &&
           problem.columns.value() <= kMostColumnsAfterLoop &&
           readers_[handover.result].size() == 1 && find_input(handover, chain.front());
  }

  bool add_norm(Handover& handover, const Contraction& problem) {
    const Value norm = plan_.buffers[handover.result].value;
    const int64_t length = problem.k.value();
    if (!norm.is(Op::normalize) || !problem.context().group.root().is(Op::matmul) ||
        norm.dim(-1) != length || length % kMeasuredColumns != 0 || length > kLongestNorm ||
        problem.columns % 8 != 0 || problem.columns.value() > kMostColumnsAfterNorm ||
        plan_.buffers[handover.result].order != row_major(norm.rank()) ||
        !find_input(handover, norm.input(0))) {
      return false;
    }
    const int end = end_of_wave(handover.taker);
    const std::vector<int>& readers = readers_[handover.result];
    if (readers[0] != handover.taker || (readers.size() > 1 && readers[1] <= end)) return false;
    if (readers.size() == 2 && can_repeat(readers[1], handover.result))
      handover.repeater = readers[1];
    handover.is_result_stored = readers.size() > 1 && handover.repeater < 0;

    handover.source = plan_.buffers[handover.input].first;
    const GroupContext source = context_of(handover.source);
    const auto measures = [&](const Handover& other) { return other.source == handover.source; };
    if (Coordinates at; !is_product(source.group) ||
                        std::ranges::any_of(source.group.handovers, measures) ||
                        !measured_row(Contraction(source), handover, at)) {
      return false;
    }

    if (norm.attributes().flag("center")) {
      const std::optional<Tensor> weights = weights_of(problem.value(Operand::b));
      if (!weights) return false;
      const Value sums = constant(*plan_.own_weights, column_sums(*weights));
      handover.column_sums = add({sums, row_major(sums.rank()), Buffer::Home::weight});
    }
    const Type moments{DType::f32, {kFirstMoment + 2 * length / kMeasuredColumns * problem.rows}};
    handover.moments = add({norm, {0}, Buffer::Home::arena, 0, handover.source, end, moments});
    if (handover.repeater >= 0) {
      const Type statistics{DType::f32, {2 * problem.rows}};
      handover.statistics = add({norm,
                                 {0},
                                 Buffer::Home::arena,
                                 0,
                                 handover.taker,
                                 end_of_wave(handover.repeater),
                                 statistics});
    }
    return true;
  }

  int add(Buffer buffer) {
    plan_.buffers.push_back(std::move(buffer));
    return static_cast<int>(plan_.buffers.size()) - 1;
  }

  void settle(const Handover& handover) {
    for (const int buffer : plan_.groups[handover.giver].reads) {
      Buffer& memory = plan_.buffers[plan_.memory_of(buffer)];
      memory.last = std::max(memory.last, end_of_wave(std::max(handover.taker, handover.repeater)));
    }
    for (const int step : {handover.source, handover.giver, handover.taker, handover.repeater}) {
      if (step >= 0) plan_.groups[step].handovers.push_back(handover);
    }
  }

  Plan& plan_;
  const TacticOptions& options_;
  std::vector<std::vector<int>> readers_;  ///< By buffer, in order.
};

}  // namespace

void plan_handovers(Plan& plan, const TacticOptions& options) {
  Planner planner(plan, options);
  for (int step = 0; step < std::ssize(plan.groups); ++step) planner.consider(step);
}

}  // namespace tk::cuda
