#include "network/cases.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "network/assumption.h"
#include "network/composites.h"
#include "network/model_limits.h"
#include "network/onnx/axes.h"
#include "network/schedule.h"

namespace tk {
namespace {

/// What all cases of one model share. A position counts in `nodes`.
class Course {
 public:
  Course(const Block& block, const NetworkTensors& wanted, const Graph& graph)
      : nodes(schedule(block, wanted)), input_symbols(graph.symbols().size()), wanted_(wanted) {}

  bool is_read_after(const NetworkTensor* tensor, size_t position) {
    if (last_reads_.empty()) {
      for (size_t i = 0; i < nodes.size(); ++i) {
        for (const NetworkTensor* read : reads_of(*nodes[i])) last_reads_[read] = i;
      }
    }
    const auto last = last_reads_.find(tensor);
    return last != last_reads_.end() && last->second > position;
  }

  bool is_wanted(const NetworkTensor* tensor) const {
    return std::ranges::find(wanted_, tensor) != wanted_.end();
  }

  const std::vector<const NetworkNode*> nodes;
  const size_t input_symbols;
  int open_splits = 0;

 private:
  const NetworkTensors& wanted_;
  std::unordered_map<const NetworkTensor*, size_t> last_reads_;
};

bool has_symbol_from(const Dim& dim, size_t first) {
  bool found = false;
  for_each_variable(
      dim, [&](const Atom& symbol) { found = found || static_cast<size_t>(symbol.id) >= first; });
  return found;
}

/// Whether later nodes lose nothing when they read either of two tensors as one. They would lose a
/// constant size, or the elements of what may be a list of sizes.
bool can_merge(const Operand& first, const Operand& second) {
  const auto* a = std::get_if<Value>(&first);
  const auto* b = std::get_if<Value>(&second);
  if (a == nullptr || b == nullptr || a->rank() != b->rank()) return false;
  if (a->rank() <= 1 && !is_float(a->dtype()) && constant_shape(a->shape())) return false;
  return std::ranges::equal(a->shape(), b->shape(), [](const Dim& x, const Dim& y) {
    return x == y || !x.is_constant() || !y.is_constant();
  });
}

struct Split;

/// The model under some assumptions. It is given the nodes in order, and passes those that follow
/// from an undecided rank on to the two cases of its split.
class Case {
 public:
  Case(Course& course, Scope& scope);
  Case(const Case&) = delete;
  Case& operator=(const Case&) = delete;
  ~Case();

  void lower(size_t position, std::vector<bool> answers = {});
  /// Gives the tensors as the results of this case, which ends here.
  std::vector<Output> finish(const NetworkTensors& tensors);
  bool is_split() const { return split_ != nullptr; }

 private:
  void open(Undecided question, size_t position);
  void pass_on(size_t position);
  void drop_side(int side, const Error& flaw);
  NetworkTensors live_after(size_t position) const;
  void merge();

  Course& course_;
  Scope& scope_;
  Decisions decisions_;
  std::unique_ptr<Split> split_;
  std::unordered_map<const NetworkTensor*, Dim> ranks_;  ///< Those that differ between cases.
};

/// One of the two cases of a split, as a subgraph.
struct Side {
  Side(Course& course, Scope& outer)
      : region(&outer.region()), scope(outer.nested(region)), inner(course, scope) {}

  Region region;
  Scope scope;
  Case inner;
};

struct Split {
  Split(Course& shared, Scope& outer, Undecided asked)
      : course(shared),
        question(std::move(asked)),
        origin(outer.region().graph().origin()),
        outer_symbols(outer.region().graph().symbols().size()),
        sides{Side(shared, outer), Side(shared, outer)} {
    ++course.open_splits;
  }
  Split(const Split&) = delete;
  Split& operator=(const Split&) = delete;
  ~Split() { --course.open_splits; }

  /// For the node at `position`, in the case where the condition is `side`.
  std::vector<bool> answers(size_t position, int side) const {
    if (position != positions.front()) return {};
    std::vector<bool> all = question.answers;
    all.push_back(side == 1);
    return all;
  }

  /// Both sides of a branch take the same arguments in the same order.
  void share_arguments_of(int side) {
    for (const Value argument : sides[side].region.arguments()) {
      sides[1 - side].region.take_argument(argument);
    }
  }

  /// A size that is `no` on one side and `yes` on the other. An expression lets the caller know it
  /// before a run.
  Dim either(Graph& graph, const Dim& no, const Dim& yes) const {
    constexpr int kMaxComplexity = 64;
    if (!has_symbol_from(no, outer_symbols) && !has_symbol_from(yes, outer_symbols) &&
        complexity(no) + complexity(yes) <= kMaxComplexity) {
      return choose_size(question.condition, yes, no);
    }
    const int64_t highest = std::max<int64_t>({no.range().high, yes.range().high, 0});
    return graph.new_symbol(str("size#{}", graph.symbols().size()), {0, highest});
  }

  Course& course;
  const Undecided question;
  const Origin origin;
  const size_t outer_symbols;
  std::array<Side, 2> sides;      ///< By the condition's value.
  std::vector<size_t> positions;  ///< Of its nodes. The first asked the question.
  NetworkTensors results;         ///< Of those nodes, less the ones that are read no more.
};

Case::Case(Course& course, Scope& scope) : course_(course), scope_(scope) {
  scope_.region().set_decisions(&decisions_);
}

Case::~Case() { scope_.region().set_decisions(nullptr); }

void Case::lower(size_t position, std::vector<bool> answers) {
  const NetworkNode& node = *course_.nodes[position];
  if (split_ && std::ranges::any_of(reads_of(node), [&](const NetworkTensor* read) {
        return std::ranges::find(split_->results, read) != split_->results.end();
      })) {
    return pass_on(position);
  }
  try {
    decisions_.start_node(std::move(answers), course_.open_splits < kMaxOpenSplits);
    scope_.lower_node(node);
  } catch (Undecided& question) {
    // A second question joins the open split, whose sides ask it again.
    split_ ? pass_on(position) : open(std::move(question), position);
  }
}

void Case::open(Undecided question, size_t position) {
  split_ = std::make_unique<Split>(course_, scope_, std::move(question));
  for (const int side : {0, 1}) {
    Decisions& inner = split_->sides[side].inner.decisions_;
    inner = decisions_;
    inner.assume(split_->question.condition, side == 1);
  }
  pass_on(position);
}

void Case::pass_on(size_t position) {
  split_->positions.push_back(position);
  for (const int side : {0, 1}) {
    try {
      split_->sides[side].inner.lower(position, split_->answers(position, side));
    } catch (const Error& flaw) {
      if (flaw.fault() != Fault::invalid_model && flaw.fault() != Fault::unsupported) throw;
      return drop_side(side, flaw);
    }
    split_->share_arguments_of(side);
  }
  split_->results = live_after(position);

  const Side &no = split_->sides[0], &yes = split_->sides[1];
  const auto needs_no_split = [&](const NetworkTensor* tensor) {
    if (!course_.is_read_after(tensor, position)) return true;
    return !no.inner.is_split() && !yes.inner.is_split() &&
           can_merge(no.scope.find(tensor), yes.scope.find(tensor));
  };
  if (std::ranges::all_of(split_->results, needs_no_split)) merge();
}

/// Lowers the split's nodes here instead, as its other side.
void Case::drop_side(int side, const Error& flaw) {
  const Dim condition = split_->question.condition;
  const Dim holds = side == 1 ? 1 - condition : condition;
  const std::vector<size_t> positions = split_->positions;
  std::vector<bool> answers = split_->answers(positions.front(), 1 - side);
  Graph& graph = scope_.region().graph();
  graph.set_origin(split_->origin);
  split_.reset();

  std::string message =
      str("these inputs give a rank that the model cannot run with: {}", flaw.what());
  if (has_symbol_from(holds, course_.input_symbols)) {
    require_for_rank(graph, holds, std::move(message));
  } else {
    graph.require(holds, std::move(message));
  }
  decisions_.assume(condition, side == 0);
  for (const size_t position : positions) lower(position, std::exchange(answers, {}));
}

NetworkTensors Case::live_after(size_t position) const {
  const NetworkTensors& outputs = course_.nodes[position]->outputs;
  NetworkTensors live = split_->results;
  live.insert(live.end(), outputs.begin(), outputs.end());
  std::erase_if(live, [&](const NetworkTensor* tensor) {
    return tensor == nullptr ||
           !(course_.is_read_after(tensor, position) || course_.is_wanted(tensor));
  });
  return live;
}

/// Ends the split with a branch that gives its results. One whose rank differs between the sides is
/// padded, and is followed by an empty tensor whose length is its rank.
void Case::merge() {
  Split& split = *split_;
  const NetworkTensors& tensors = split.results;
  const Dim& condition = split.question.condition;
  std::array<std::vector<Output>, 2> given;
  for (const int side : {0, 1}) {
    given[side] = split.sides[side].inner.finish(tensors);
    split.share_arguments_of(side);
  }
  Graph& graph = scope_.region().graph();
  graph.set_origin(split.origin);

  Dims shapes;
  const auto add_result = [&](const std::array<Value, 2>& values) {
    for (const Value value : values) {
      value.graph().add_output(str("result {}", value.graph().outputs().size()), value);
    }
    for (int axis = 0; axis < values[0].rank(); ++axis) {
      shapes.push_back(split.either(graph, values[0].dim(axis), values[1].dim(axis)));
    }
  };
  const auto rank_marker = [](const Output& output) {
    const Value zero = scalar(output.value.graph(), DType::f32, 0);
    return expand(with_rank(zero, 2), {output.rank.value_or(output.value.rank()), 0});
  };
  std::vector<bool> has_marker;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Output &no = given[0][i], &yes = given[1][i];
    const int rank = std::max(no.value.rank(), yes.value.rank());
    add_result({with_rank(no.value, rank), with_rank(yes.value, rank)});
    has_marker.push_back(no.rank || yes.rank || no.value.rank() != yes.value.rank());
    if (has_marker.back()) add_result({rank_marker(no), rank_marker(yes)});
  }

  const Value test = cast(dims_tensor(graph, {condition}, {}), DType::boolean);
  const Node& branch = graph.add(Op::branch, joined({test}, split.sides[0].region.arguments()),
                                 {{"then", split.sides[1].region.shared_graph()},
                                  {"else", split.sides[0].region.shared_graph()},
                                  {"shapes", shapes}});
  int port = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    scope_.define(*tensors[i], branch.result(port++));
    if (has_marker[i]) ranks_[tensors[i]] = branch.result(port++).dim(0);
  }
  split_.reset();
}

std::vector<Output> Case::finish(const NetworkTensors& tensors) {
  if (split_) merge();
  std::vector<Output> outputs;
  for (const NetworkTensor* tensor : tensors) {
    const Operand operand = scope_.find(tensor);
    const auto* value = std::get_if<Value>(&operand);
    if (value == nullptr) {
      fail(Fault::unsupported, "'{}' is not a tensor but {}, and only tensors can be outputs",
           tensor->name, describe(operand));
    }
    outputs.push_back({tensor->name, *value});
    if (const auto rank = ranks_.find(tensor); rank != ranks_.end())
      outputs.back().rank = rank->second;
  }
  return outputs;
}

}  // namespace

std::vector<Output> lower_by_cases(Scope& scope, const Block& block, const Operands& arguments,
                                   const NetworkTensors& wanted) {
  Graph& graph = scope.region().graph();
  for (size_t i = 0; i < arguments.size(); ++i) scope.define(*block.inputs[i], arguments[i]);
  Course course(block, wanted, graph);
  Case whole(course, scope);
  for (size_t position = 0; position < course.nodes.size(); ++position) whole.lower(position);
  graph.set_origin({});
  std::vector<Output> outputs = whole.finish(wanted);
  graph.set_origin({});
  return outputs;
}

}  // namespace tk
