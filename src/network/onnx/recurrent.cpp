#include <algorithm>
#include <cctype>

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

/// One step of one direction. Gates lie side by side along axis 1.
struct Step {
  const Call& c;
  Values state;      ///< The hidden state [B, H], then the cell if there is one.
  Value input;       ///< The input times its weights, plus the input's bias.
  Value recurrence;  ///< [H, gates * H]
  Value bias;        ///< Of the recurrence: [1, gates * H].
  Value peepholes;   ///< [1, 3 * H], or none.
  const Activation* activations;

  Value gates(Value x, int first, int count = 1) const {
    return slice_axis(x, 1, first * recurrence.dim(0), count * recurrence.dim(0));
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

/// A value from outside the loop. Weights are made anew inside it, so that what the step does to
/// them is done once, by the build.
Value within(const Trip& trip, Value outer) {
  Graph& graph = trip.region.graph();
  if (!outer || &outer.graph() == &graph) return outer;
  if (const Tensor* weights = outer.constant()) return constant(graph, *weights);
  Value source = outer;
  while (source.op() >= Op::reshape && source.op() <= Op::slice && constant_shape(source.shape()))
    source = source.input(0);
  if (!source.is(Op::constant)) return trip[outer];
  return graph.add(outer.op(), {within(trip, outer.input(0))}, outer.attributes()).result();
}

/// The last state, and then all hidden states [T, B, H].
Values run_direction(const Call& c, const Cell& cell, int direction, bool is_reverse,
                     const Activation* activations) {
  const bool is_batch_first = c.flag("layout");
  const Value x = move_axis(c.of_rank(0, 3), is_batch_first ? 1 : 0, 0);
  const Value recurrence = transposed(pick(c.of_rank(2, 3), 0, direction));
  const Dim width = recurrence.dim(0) * cell.gate_count;
  const auto row = [&](size_t input) { return slice_axis(c.of_rank(input, 2), 0, direction, 1); };
  const Value biases = c.has(3) ? row(3) : full(c.graph(), x.dtype(), {1, 2 * width}, 0);
  const Value peepholes = c.has(7) ? row(7) : Value();
  const Value bias = slice_axis(biases, 1, width, width);
  const auto in_order = [&](Value steps) { return is_reverse ? reverse(steps, 0) : steps; };
  const Value projected = matmul(x, transposed(pick(c.of_rank(1, 3), 0, direction)));
  const Value inputs = in_order(projected + slice_axis(biases, 1, 0, width));
  // Past the end of its sequence a state stands still, which also serves the reverse direction.
  const Value is_live =
      c.has(4) ? in_order(positions(x, 0) < placed(cast(c.of_rank(4, 1), DType::i64), 1, 3))
               : Value();

  Values start;
  const Shape shape = {x.dim(1), recurrence.dim(0)};
  for (int i = 0; i < cell.state_count; ++i) {
    const Value given = c.has(5 + i) ? pick(c[5 + i], is_batch_first ? 1 : 0, direction)  //
                                     : scalar_like(x, 0);
    start.push_back(expand(given, shape));
  }
  Values results = repeat(c.region(), x.dim(0), start, [&](const Trip& trip) {
    Values next = cell.step({c, trip.carried, trip.row(inputs), within(trip, recurrence),
                             trip[bias], trip[peepholes], activations});
    if (!is_live) return joined(next, {next[0]});
    const Value live = trip.row(is_live);
    const Value shown = select(live, next[0], 0);
    for (size_t i = 0; i < next.size(); ++i) next[i] = select(live, next[i], trip.carried[i]);
    return joined(next, {shown});
  });
  results.back() = in_order(results.back());
  return results;
}

Values lower_layer(const Call& c, const Cell& cell) {
  const std::string order = c.choice("direction", {"forward", "reverse", "bidirectional"});
  const int directions = order == "bidirectional" ? 2 : 1;
  const std::vector<Activation> activations = activations_of(c, cell.activations, directions);
  std::vector<Values> by_result(cell.state_count + 1);
  for (int direction = 0; direction < directions; ++direction) {
    const Values results = run_direction(c, cell, direction, direction == 1 || order == "reverse",
                                         &activations[direction * cell.activations.size()]);
    for (size_t i = 0; i < results.size(); ++i) by_result[i].push_back(results[i]);
  }
  const bool is_batch_first = c.flag("layout");
  const Value all = stack(by_result.back(), 1);
  Values outputs = {is_batch_first ? move_axis(all, 2, 0) : all};
  for (int i = 0; i < cell.state_count; ++i) {
    outputs.push_back(stack(by_result[i], is_batch_first ? 1 : 0));
  }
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
