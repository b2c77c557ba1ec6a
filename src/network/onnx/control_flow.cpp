#include <algorithm>

#include "network/assumption.h"
#include "network/operators.h"

namespace tk {
namespace {

/// The tensors that stand for operands at the edge of a subgraph: two for each sequence.
Values to_tensors(Graph& graph, const Operands& operands) {
  Values values;
  for (const Operand& operand : operands) {
    if (const auto* value = std::get_if<Value>(&operand)) {
      values.push_back(*value);
    } else if (!std::holds_alternative<std::monostate>(operand)) {
      const PackedSequence packed = pack(graph, operand);
      values.insert(values.end(), {packed.elements, packed.shapes});
    }
  }
  return values;
}

/// The reverse: operands of the same kinds as `models`, whose sequences are packed, and then the
/// remaining tensors.
Operands from_tensors(const Values& values, Operands models) {
  auto next = values.begin();
  for (Operand& operand : models) {
    if (auto* value = std::get_if<Value>(&operand)) *value = *next++;
    if (auto* packed = std::get_if<PackedSequence>(&operand)) {
      packed->elements = *next++;
      packed->shapes = *next++;
    }
  }
  models.insert(models.end(), next, values.end());
  return models;
}

Operands packed(Graph& graph, Operands operands) {
  for (Operand& operand : operands) {
    if (std::holds_alternative<Sequence>(operand)) operand = pack(graph, operand);
  }
  return operands;
}

bool have_one_rank(const Operand& first, const Operand& second) {
  const auto* a = std::get_if<Value>(&first);
  const auto* b = std::get_if<Value>(&second);
  return first.index() == second.index() && (a == nullptr || a->rank() == b->rank());
}

/// Lets `operand` also stand for `other`, and tells whether that changed it.
bool generalize(Operand& operand, const Operand& other) {
  if (!have_one_rank(operand, other)) {
    fail(Fault::unsupported,
         "a result is {} or {} depending on what happens inside a loop or a branch, where a rank "
         "cannot change",
         describe(operand), describe(other));
  }
  auto* sequence = std::get_if<PackedSequence>(&operand);
  if (sequence == nullptr) return false;
  const std::optional<Ints> before = sequence->sizes;
  sequence->sizes = common_sizes(before, std::get<PackedSequence>(other).sizes);
  return sequence->sizes != before;
}

/// Names the sizes of the results of a branch or a loop.
class OuterSizes {
 public:
  explicit OuterSizes(const Call& c) : c_(c), first_inner_(c.graph().symbols().size()) {}

  Dim fresh(Range range = {}) const {
    return c_.graph().new_symbol(str("{}#{}", c_.node().name, c_.graph().symbols().size()), range);
  }

  /// A size that is either of two.
  Dim either(const Dim& a, const Dim& b) const {
    bool is_inner = false;
    for_each_variable(a, [&](const Atom& symbol) {
      is_inner = is_inner || static_cast<size_t>(symbol.id) >= first_inner_;
    });
    if (a == b && !is_inner) return a;
    return fresh({0, std::max<int64_t>({a.range().high, b.range().high, 0})});
  }

 private:
  const Call& c_;
  size_t first_inner_;
};

void add_outputs(Graph& graph, const Values& values) {
  for (const Value value : values)
    graph.add_output(str("result {}", graph.outputs().size()), value);
}

Value tensor_of(const Operand& operand) {
  const auto* value = std::get_if<Value>(&operand);
  expect(value != nullptr, "its body gives {} where a tensor is needed", describe(operand));
  return *value;
}

Operands inline_branch(const Call& c, bool which) {
  return c.scope().lower_inner(c.block(which ? "then_branch" : "else_branch"), c.region(), {});
}

/// One branch alone, for runs in which the condition chooses it. Other runs fail with `otherwise`.
Operands assume_branch(const Call& c, bool which, std::string otherwise) {
  const Dim is_other = which ? 1 - c.dim(0) : c.dim(0);
  c.graph().require(1 - is_other, std::move(otherwise));
  // A requirement alone does not keep the condition in the graph, so each result is a view at an
  // offset that depends on it, and is 0.
  Operands results = packed(c.graph(), inline_branch(c, which));
  Values values = to_tensors(c.graph(), results);
  for (Value& value : values) {
    value = pick(unsqueeze(value, 0), 0, is_other);
  }
  return from_tensors(values, results);
}

/// One side of an If, as a subgraph.
struct Branch {
  Region region;
  Operands results;
  /// Why it cannot run with these shapes. That is an error only in a run that takes it.
  std::optional<Error> flaw;

  explicit Branch(const Call& c) : region(&c.region()) {}

  void lower(const Call& c, const char* attribute) {
    const Block& block = c.block(attribute);
    try {
      results = packed(region.graph(), c.scope().lower_inner(block, region, {}));
    } catch (const Error& error) {
      if (error.fault() != Fault::invalid_model) throw;
      flaw = error;
    }
  }
};

Operands add_branch(const Call& c, const OuterSizes& sizes, Branch& first, Branch& second) {
  for (size_t i = 0; i < first.results.size(); ++i) generalize(first.results[i], second.results[i]);
  const Values a = to_tensors(first.region.graph(), first.results);
  const Values b = to_tensors(second.region.graph(), second.results);
  add_outputs(first.region.graph(), a);
  add_outputs(second.region.graph(), b);
  Dims shapes;
  for (size_t i = 0; i < a.size(); ++i) {
    for (int axis = 0; axis < a[i].rank(); ++axis) {
      shapes.push_back(sizes.either(a[i].dim(axis), b[i].dim(axis)));
    }
  }
  const Node& node = c.graph().add(Op::branch, joined({c.scalar(0)}, first.region.arguments()),
                                   {{"then", first.region.shared_graph()},
                                    {"else", second.region.shared_graph()},
                                    {"shapes", shapes}});
  return from_tensors(node.results(), first.results);
}

Operands lower_if(const Call& c) {
  const std::optional<Dims> test = c.region().arithmetic().find(c.scalar(0));
  if (test && test->front().is_constant()) return inline_branch(c, test->front() != 0);

  // Both branches take the same arguments in the same order.
  const OuterSizes sizes(c);
  Branch first(c);
  Branch second(c);
  first.lower(c, "then_branch");
  for (const Value argument : first.region.arguments()) second.region.take_argument(argument);
  second.lower(c, "else_branch");
  for (const Value argument : second.region.arguments()) first.region.take_argument(argument);

  if (first.flaw && second.flaw) throw Error(*first.flaw);
  if (first.flaw || second.flaw) {
    const Error& flaw = first.flaw ? *first.flaw : *second.flaw;
    return assume_branch(c, !first.flaw,
                         str("the branch that these inputs take cannot run: {}", flaw.what()));
  }
  const Operands& a = first.results;
  const Operands& b = second.results;
  expect(a.size() == b.size(), "the branches give {} and {} results", a.size(), b.size());
  if (!std::equal(a.begin(), a.end(), b.begin(), have_one_rank)) {
    if (const auto taken = c.region().decide(c.dim(0))) return inline_branch(c, *taken);
    // PyTorch exports squeeze(axis) so: the first branch is for the size of 1 that was meant.
    if (test) {
      require_for_rank(c.graph(), c.dim(0),
                       "its branches give different ranks, and here only the first can be taken; "
                       "see the limits in docs/operators.md");
      return inline_branch(c, true);
    }
  }
  return add_branch(c, sizes, first, second);
}

/// Lowers a loop's body with the carried shapes of the first trip, and again with a symbol for each
/// size that turns out to change, until none does. Trips that change a rank are spelled out first.
class LoopLowering {
 public:
  explicit LoopLowering(const Call& c)
      : c_(c),
        sizes_(c),
        limit_(c.has(0) ? c.scalar(0) : index_scalar(c.graph(), Range::kUnbounded)),
        proceed_(c.has(1) ? c.scalar(1) : scalar(c.graph(), DType::boolean, 1)) {
    const size_t first = std::min<size_t>(2, c.operands().size());
    start_from({c.operands().begin() + first, c.operands().end()});
  }

  Operands run() {
    while (true) {
      Region body(&c_.region());
      const Operands results = try_body(body);
      if (!std::equal(carried_.begin(), carried_.end(), results.begin() + 1, have_one_rank)) {
        if (!takes_next_trip()) return after_spelled_trips(without_trips(results));
        spell_trip();
      } else if (!widen(results, body.graph())) {
        return after_spelled_trips(add_loop(body, results));
      }
    }
  }

 private:
  void start_from(Operands carried) {
    carried_ = packed(c_.graph(), std::move(carried));
    initial_ = to_tensors(c_.graph(), carried_);
    varies_.clear();
    for (const Value value : initial_) varies_.emplace_back(value.rank(), false);
  }

  /// Whether to go on as a scalar, the carried values, and the values to stack.
  Operands lower_trip(Region& region, Value trip, Operands arguments) const {
    const Block& body = c_.block("body");
    const Value always = scalar(region.graph(), DType::boolean, 1);
    const auto as_declared = [&](size_t input, Value x) {
      const bool is_vector = input < body.inputs.size() && body.inputs[input]->shape &&
                             body.inputs[input]->shape->size() == 1;
      return is_vector ? with_rank(x, 1) : x;
    };
    arguments.insert(arguments.begin(), {as_declared(0, trip), as_declared(1, always)});
    Operands results = packed(region.graph(), c_.scope().lower_inner(body, region, arguments));
    expect(results.size() > carried_.size(), "its body gives too few results");
    for (size_t i = carried_.size() + 1; i < results.size(); ++i) tensor_of(results[i]);
    results[0] = c_.has(1) ? reshape(tensor_of(results[0]), {}) : always;
    return results;
  }

  bool takes_next_trip() const {
    if (spelled_.size() > kMaxRank) {
      fail(Fault::unsupported, "a carried value still changes its rank or kind after {} trips",
           kMaxRank);
    }
    const Value done = index_scalar(c_.graph(), std::ssize(spelled_));
    const Dim is_taken = c_.read(proceed_ & (done < limit_))[0];
    if (const std::optional<bool> known = c_.region().decide(is_taken)) return *known;
    require_for_rank(c_.graph(), is_taken,
                     "a carried value changes its rank in a trip, so inside another loop or a "
                     "branch that trip must be taken");
    return true;
  }

  void spell_trip() {
    const Value trip = index_scalar(c_.graph(), std::ssize(spelled_));
    const Operands results = lower_trip(c_.region(), trip, carried_);
    const auto stacked = results.begin() + 1 + std::ssize(carried_);
    proceed_ = tensor_of(results[0]);
    spelled_.push_back(to_tensors(c_.graph(), {stacked, results.end()}));
    start_from({results.begin() + 1, stacked});
  }

  /// The results of a loop that ends before a trip which would give `of_trip`.
  Operands without_trips(const Operands& of_trip) const {
    Operands results = carried_;
    for (size_t i = carried_.size() + 1; i < of_trip.size(); ++i) {
      const Value row = tensor_of(of_trip[i]);
      Shape shape = {0};
      for (const Dim& size : row.shape()) shape.push_back(size.is_constant() ? size : 0);
      results.emplace_back(full(c_.graph(), row.dtype(), shape, 0));
    }
    return results;
  }

  Operands after_spelled_trips(Operands results) const {
    for (size_t i = carried_.size(); i < results.size() && !spelled_.empty(); ++i) {
      Values rows;
      for (const Values& trip : spelled_) rows.push_back(unsqueeze(trip[i - carried_.size()], 0));
      const Value rest = tensor_of(results[i]);
      rows.push_back(reshape(rest, with_size(rows[0].shape(), 0, rest.dim(0))));
      results[i] = concat(rows, 0);
    }
    return results;
  }

  Operands try_body(Region& body) const {
    Graph& graph = body.graph();
    const Value trip = graph.add_input("trip", {DType::i64});
    Values inputs;
    for (size_t i = 0; i < initial_.size(); ++i) {
      Type type = initial_[i].type();
      for (size_t axis = 0; axis < type.shape.size(); ++axis) {
        if (varies_[i][axis]) type.shape[axis] = sizes_.fresh();
      }
      inputs.push_back(graph.add_input(str("carried {}", i), type));
    }
    return lower_trip(body, trip + Dim(std::ssize(spelled_)), from_tensors(inputs, carried_));
  }

  /// Lets what is assumed about the carried values cover `results`. False if it already did.
  bool widen(const Operands& results, Graph& body) {
    bool is_widened = false;
    for (size_t i = 0; i < carried_.size(); ++i) {
      is_widened = generalize(carried_[i], results[i + 1]) || is_widened;
    }
    const Values outputs = to_tensors(body, results);
    for (size_t i = 0; i < initial_.size(); ++i) {
      for (int axis = 0; axis < initial_[i].rank(); ++axis) {
        if (varies_[i][axis] || initial_[i].dim(axis) == outputs[i + 1].dim(axis)) continue;
        varies_[i][axis] = is_widened = true;
      }
    }
    return is_widened;
  }

  /// An expression if only the limit can end the loop and it follows from sizes.
  Dim trip_count(Region& body, Value limit, Value proceeds_again) const {
    const Dims yes = {1};
    ShapeArithmetic& outer = c_.region().arithmetic();
    const std::optional<Dims> most = c_.has(0) ? outer.find(limit) : std::nullopt;
    if (!most) return sizes_.fresh();
    const Dim count = max(most->front(), 0);
    const bool is_counted =
        outer.find(proceed_) == yes && body.arithmetic().find(proceeds_again) == yes;
    return is_counted ? count : sizes_.fresh({0, count.range().high});
  }

  Operands add_loop(Region& body, const Operands& results) const {
    Graph& graph = c_.graph();
    const Value limit = limit_ - Dim(std::ssize(spelled_));
    const Values outputs = to_tensors(body.graph(), results);
    add_outputs(body.graph(), outputs);
    Dims shapes;
    for (size_t i = 0; i < initial_.size(); ++i) {
      for (int axis = 0; axis < initial_[i].rank(); ++axis) {
        shapes.push_back(varies_[i][axis] ? sizes_.fresh() : initial_[i].dim(axis));
      }
    }
    for (size_t i = initial_.size() + 1; i < outputs.size(); ++i) {
      shapes.push_back(trip_count(body, limit, outputs[0]));
      for (const Dim& size : outputs[i].shape()) shapes.push_back(sizes_.either(size, size));
    }
    const Node& node = graph.add(
        Op::loop, joined(joined({limit, proceed_}, initial_), body.arguments()),
        {{"body", body.shared_graph()}, {"carried", std::ssize(initial_)}, {"shapes", shapes}});
    return from_tensors(node.results(), carried_);
  }

  const Call& c_;
  OuterSizes sizes_;
  Value limit_;
  Value proceed_;
  std::vector<Values> spelled_;  ///< For each trip that is spelled out, its values to stack.
  Operands carried_;
  Values initial_;
  std::vector<std::vector<bool>> varies_;
};

/// Scans `sequences` along their first axes.
Values scan_forward(const Call& c, Region& region, const Values& states, const Values& sequences) {
  const Dim length = sequences[0].dim(0);
  for (const Value sequence : sequences) {
    region.graph().require(equal(sequence.dim(0), length), "scanned inputs have lengths {} and {}",
                           {length, sequence.dim(0)});
  }
  return repeat(region, length, states, [&](const Trip& trip) {
    Operands arguments(trip.carried.begin(), trip.carried.end());
    for (const Value sequence : sequences) arguments.emplace_back(trip.row(sequence));
    Values results;
    for (const Operand& result : c.scope().lower_inner(c.block("body"), trip.region, arguments)) {
      results.push_back(tensor_of(result));
    }
    expect(results.size() >= states.size(), "its body gives too few results");
    return results;
  });
}

/// Opset 8 scans axis 1, once for each element of a batch along axis 0. Past an element's own
/// length, the stacked results are zeros.
Values scan_batch(const Call& c, const Values& states, const Values& sequences) {
  const Ints is_backward = c.ints("directions", sequences.size(), 0);
  const Dim longest = sequences[0].dim(1);
  return repeat(c.region(), sequences[0].dim(0), {}, [&](const Trip& trip) {
    const Dim length =
        c.has(0) ? trip.region.arithmetic().read(trip.row(c.of_rank(0, 1)))[0] : longest;
    Values own_states;
    for (const Value state : states) own_states.push_back(trip.row(state));
    Values own_sequences;
    for (size_t i = 0; i < sequences.size(); ++i) {
      Value own = trip.row(sequences[i]);
      if (c.has(0)) own = slice_axis(own, 0, 0, length);
      own_sequences.push_back(is_backward[i] != 0 ? reverse(own, 0) : own);
    }
    Values results = scan_forward(c, trip.region, own_states, own_sequences);
    for (size_t i = states.size(); i < results.size(); ++i) {
      const Value padded = pad_axis(results[i], 0, 0, longest - results[i].dim(0));
      results[i] = reshape(padded, with_size(padded.shape(), 0, longest));
    }
    return results;
  });
}

Values lower_scan(const Call& c) {
  const bool is_batched = c.opset() < 9;
  const Values inputs = c.tensors(is_batched ? 1 : 0);
  const int64_t count = c.count("num_scan_inputs");
  expect(count <= std::ssize(inputs), "it has fewer than {} inputs to scan", count);
  const Values states(inputs.begin(), inputs.end() - count);
  Values sequences(inputs.end() - count, inputs.end());
  if (is_batched) return scan_batch(c, states, sequences);

  const Ints axes = c.ints("scan_input_axes", count, 0);
  const Ints is_backward = c.ints("scan_input_directions", count, 0);
  for (int64_t i = 0; i < count; ++i) {
    sequences[i] = move_axis(sequences[i], axes[i], 0);
    if (is_backward[i] != 0) sequences[i] = reverse(sequences[i], 0);
  }
  Values results = scan_forward(c, c.region(), states, sequences);
  const size_t stacked = results.size() - states.size();
  const Ints output_axes = c.ints("scan_output_axes", stacked, 0);
  const Ints is_prepended = c.ints("scan_output_directions", stacked, 0);
  for (size_t i = 0; i < stacked; ++i) {
    Value& result = results[states.size() + i];
    result = move_axis(is_prepended[i] != 0 ? reverse(result, 0) : result, 0, output_axes[i]);
  }
  return results;
}

}  // namespace

OperatorGroup control_flow_operators() {
  std::vector<Operator> rows = {
      {"If", lower_if, "The branches may give different sizes and ranks."},
      {"Loop", [](const Call& c) { return LoopLowering(c).run(); },
       "Carried values may change their sizes in any trip, and their ranks in the first 16."},
      {"Scan", lower_scan},
  };
  return {"Control flow", "", std::move(rows)};
}

}  // namespace tk
