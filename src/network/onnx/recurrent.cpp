#include <algorithm>
#include <cctype>

#include "ir/index_check.h"
#include "network/onnx/activations.h"
#include "network/onnx/matrices.h"
#include "network/operators.h"

namespace tk {
namespace {

struct Activation {
  std::string_view name;
  Value (*apply)(Value x, double alpha, double beta);
  /// The defaults of the parameters that it takes.
  std::optional<double> alpha;
  std::optional<double> beta;

  Value operator()(Value x) const { return apply(x, alpha.value_or(0), beta.value_or(0)); }
  bool operator==(const Activation&) const = default;
};

Activation find_activation(std::string name) {
  static const std::vector<Activation> known = {
      {"relu", [](Value x, double, double) { return relu(x); }},
      {"tanh", [](Value x, double, double) { return unary(Op::tanh, x); }},
      {"sigmoid", [](Value x, double, double) { return unary(Op::sigmoid, x); }},
      {"softsign", [](Value x, double, double) { return softsign(x); }},
      {"softplus", [](Value x, double, double) { return softplus(x); }},
      {"leakyrelu", [](Value x, double a, double) { return leaky_relu(x, a); }, 0.01},
      {"thresholdedrelu", [](Value x, double a, double) { return select(a < x, x, 0); }, 1},
      {"elu", [](Value x, double a, double) { return elu(x, a); }, 1},
      {"affine", [](Value x, double a, double b) { return x * a + b; }, 1, 0},
      {"scaledtanh", [](Value x, double a, double b) { return unary(Op::tanh, x * b) * a; }, 1, 1},
      {"hardsigmoid", hard_sigmoid, 0.2, 0.5},
  };
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  for (const Activation& activation : known) {
    if (activation.name == name) return activation;
  }
  fail(Fault::invalid_model, "there is no activation '{}'", name);
}

/// For all directions. The listed parameters go, in order, to the activations that take one.
std::vector<Activation> activations_of(const Call& c, const std::vector<std::string>& defaults,
                                       size_t directions) {
  std::vector<std::string> names = c.texts("activations");
  if (names.empty()) names = defaults;
  expect(names.size() % defaults.size() == 0, "each direction needs {} activations",
         defaults.size());
  const std::vector<double> alphas = c.reals("activation_alpha");
  const std::vector<double> betas = c.reals("activation_beta");
  auto alpha = alphas.begin();
  auto beta = betas.begin();
  std::vector<Activation> all;
  for (size_t i = 0; i < defaults.size() * directions; ++i) {
    Activation& activation = all.emplace_back(find_activation(names[i % names.size()]));
    if (activation.alpha && alpha != alphas.end()) activation.alpha = *alpha++;
    if (activation.beta && beta != betas.end()) activation.beta = *beta++;
  }
  return all;
}

/// One step of D directions. Gates lie side by side along the last axis.
struct Step {
  const Call& c;
  Values state;      ///< The hidden state [D, B, H], then the cell if there is one.
  Value input;       ///< The input times its weights, plus the input's bias.
  Value recurrence;  ///< [D, H, gates * H]
  Value bias;        ///< Of the recurrence: [D, 1, gates * H].
  Value peepholes;   ///< [D, 1, 3 * H], or none.
  const Activation* activations;

  Value gates(Value x, int first, int count = 1) const {
    return slice_axis(x, 2, first * recurrence.dim(1), count * recurrence.dim(1));
  }
  Value recur(Value hidden, int first, int count) const {
    return matmul(hidden, gates(recurrence, first, count)) + gates(bias, first, count);
  }
  Value activate(int which, Value x) const {
    if (c.has_attribute("clip")) x = clamp(x, -c.real("clip"), c.real("clip"));
    return activations[which](x);
  }
};

Values rnn_step(const Step& s) { return {s.activate(0, s.input + s.recur(s.state[0], 0, 1))}; }

Values gru_step(const Step& s) {
  const Value hidden = s.state[0];
  const bool resets_after = s.c.flag("linear_before_reset");
  const Value recurred = s.recur(hidden, 0, resets_after ? 3 : 2);
  const Value update = s.activate(0, s.gates(s.input, 0) + s.gates(recurred, 0));
  const Value reset = s.activate(0, s.gates(s.input, 1) + s.gates(recurred, 1));
  const Value memory = resets_after ? reset * s.gates(recurred, 2) : s.recur(reset * hidden, 2, 1);
  const Value candidate = s.activate(1, s.gates(s.input, 2) + memory);
  return {(1.0 - update) * candidate + update * hidden};
}

Values lstm_step(const Step& s) {
  enum : uint8_t { kInput, kOutput, kForget, kCell };
  const Value sums = s.input + s.recur(s.state[0], 0, 4);
  const auto gate = [&](int which, Value cell) {
    const Value sum = s.gates(sums, which);
    return s.activate(0, s.peepholes ? sum + s.gates(s.peepholes, which) * cell : sum);
  };
  const Value input = gate(kInput, s.state[1]);
  const Value forget = s.c.flag("input_forget") ? 1.0 - input : gate(kForget, s.state[1]);
  const Value kept = forget * s.state[1];
  const Value cell = kept + input * s.activate(1, s.gates(sums, kCell));
  const Value output = gate(kOutput, cell);
  return {output * s.activations[2](cell), cell};
}

struct Cell {
  int gate_count;
  int state_count;
  std::vector<std::string> activations;
  Values (*step)(const Step&);
};

/// Directions that take their steps together, so that a GPU has half as many to wait for.
struct Directions {
  int first;
  int count;
  std::optional<int> reversed;  ///< Counted from the first.
  const Activation* activations;

  Value of(Value x, int64_t axis = 0) const { return slice_axis(x, axis, first, count); }

  /// For each direction its own steps [T, ...] in the order that it takes them, as [T, D, ...].
  Value in_order(const std::function<Value(int direction)>& steps_of) const {
    Values all;
    for (int i = 0; i < count; ++i)
      all.push_back(i == reversed ? reverse(steps_of(i), 0) : steps_of(i));
    return stack(all, 1);
  }
};

/// The last state [D, B, H], and then all hidden states [T, D, B, H].
Values run_directions(const Call& c, const Cell& cell, const Directions& directions) {
  const int64_t state_axis = c.flag("layout") ? 1 : 0;
  const Value x = move_axis(c.of_rank(0, 3), state_axis, 0);
  const Value recurrence = transposed(directions.of(c.of_rank(2, 3)));
  const Dim width = recurrence.dim(1) * cell.gate_count;
  const auto rows = [&](size_t input) { return unsqueeze(directions.of(c.of_rank(input, 2)), 1); };
  const Value biases =
      c.has(3) ? rows(3) : full(c.graph(), x.dtype(), {directions.count, 1, 2 * width}, 0);
  const Value peepholes = c.has(7) ? rows(7) : Value();
  const Value bias = slice_axis(biases, 2, width, width);
  const Value inputs = directions.in_order([&](int i) {
    const Value weights = pick(c.of_rank(1, 3), 0, directions.first + i);
    return matmul(x, transposed(weights)) + slice_axis(pick(biases, 0, i), 1, 0, width);
  });
  // Past the end of its sequence a state stands still, which also serves the reverse direction.
  const auto are_live = [&](int /*direction*/) {
    const Value lengths =
        check_index(cast(c.of_rank(4, 1), DType::i64), x.dim(0) + 1, Negative::refused, "a length");
    return positions(x, 0) < placed(lengths, 1, 3);
  };
  const Value is_live = c.has(4) ? directions.in_order(are_live) : Value();

  Values start;
  for (int i = 0; i < cell.state_count; ++i) {
    const Value given = c.has(5 + i) ? directions.of(move_axis(c.of_rank(5 + i, 3), state_axis, 0))
                                     : scalar_like(x, 0);
    start.push_back(expand(given, {directions.count, x.dim(1), recurrence.dim(1)}));
  }
  Values results = repeat(c.region(), x.dim(0), start, [&](const Trip& trip) {
    Values next = cell.step({c, trip.carried, trip.row(inputs), trip[recurrence], trip[bias],
                             trip[peepholes], directions.activations});
    if (!is_live) return joined(next, {next[0]});
    const Value live = trip.row(is_live);
    const Value shown = select(live, next[0], 0);
    for (size_t i = 0; i < next.size(); ++i) next[i] = select(live, next[i], trip.carried[i]);
    return joined(next, {shown});
  });
  results.back() = directions.in_order([all = results.back()](int i) { return pick(all, 1, i); });
  return results;
}

Values lower_layer(const Call& c, const Cell& cell) {
  const std::string order = c.choice("direction", {"forward", "reverse", "bidirectional"});
  const bool is_both = order == "bidirectional";
  const std::vector<Activation> activations = activations_of(c, cell.activations, is_both ? 2 : 1);
  const Activation* first = activations.data();
  const Activation* second = first + cell.activations.size();
  Values results;
  if (!is_both) {
    results = run_directions(c, cell,
                             {0, 1, order == "reverse" ? std::optional(0) : std::nullopt, first});
  } else if (std::equal(first, second, second)) {
    results = run_directions(c, cell, {0, 2, 1, first});
  } else {
    results = run_directions(c, cell, {0, 1, std::nullopt, first});
    const Values reversed = run_directions(c, cell, {1, 1, 0, second});
    for (size_t i = 0; i < results.size(); ++i) results[i] = concat({results[i], reversed[i]}, -3);
  }
  const bool is_batch_first = c.flag("layout");
  Values outputs = {is_batch_first ? move_axis(results.back(), 2, 0) : results.back()};
  for (int i = 0; i < cell.state_count; ++i)
    outputs.push_back(move_axis(results[i], 0, is_batch_first ? 1 : 0));
  return outputs;
}

Values lower_rnn(const Call& c) { return lower_layer(c, {1, 1, {"Tanh"}, rnn_step}); }
Values lower_gru(const Call& c) { return lower_layer(c, {3, 1, {"Sigmoid", "Tanh"}, gru_step}); }
Values lower_lstm(const Call& c) {
  return lower_layer(c, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step});
}

}  // namespace

OperatorGroup recurrent_operators() {
  return {"Recurrent layers", "", {{"GRU", lower_gru}, {"LSTM", lower_lstm}, {"RNN", lower_rnn}}};
}

}  // namespace tk
