#include "api/kiln/generation/sampler.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "boundary/tensor.h"
#include "ir/ops.h"
#include "session/model_source.h"
#include "session/session.h"

namespace tk::generation {
namespace {

/// For each row, how many of the running sums pass `test` against `share` of their `total`.
Value count_sums(Value sums, Op test, Value share, Value total) {
  const Value bound = cast(share * cast(total, DType::f64), DType::i64);
  return reduce(Reduction::sum, cast(binary(test, sums, bound), DType::i64), {1});
}

/// x[row, positions[row, i]].
Value pick(Value x, Value positions) {
  const Value starts = iota(x.graph(), {x.dim(0), 1}, 0) * static_cast<double>(x.dim(1).value());
  return gather(reshape(x, {product(x.shape())}), starts + positions, 0);
}

std::shared_ptr<Graph> sampling_graph(const Sampler::Form& form) {
  // Weights are summed as integers, which loses no small one and is the same in any order.
  constexpr double kWeightOfPeak = 0x1p36;
  auto graph = std::make_shared<Graph>();
  const Dim rows = graph->new_symbol("rows");
  Value logits = graph->add_input("logits", {DType::f32, {rows, form.vocabulary}});
  const Value draws = graph->add_input("draws", {DType::f64, {rows, 1}});
  const Value settings = graph->add_input("settings", {DType::f64, {2}});
  const Value temperature = cast(slice_axis(settings, 0, 0, 1), DType::f32);
  const Value top_p = slice_axis(settings, 0, 1, 1);

  const Value order = form.ranked > 0 ? sort(logits, true, form.ranked) : Value();
  if (order) logits = pick(logits, order);
  const Value peak = order ? slice_axis(logits, 1, 0, 1) : reduce(Reduction::max, logits, {1});
  const Value weights = unary(Op::exp, (logits - peak) / temperature) * kWeightOfPeak;
  const Value sums = scan(Reduction::sum, cast(weights, DType::i64), 1);
  const Dim last = sums.dim(1) - 1;
  Value total = slice_axis(sums, 1, last, 1);
  if (order) total = pick(sums, count_sums(sums, Op::less, top_p, total));

  Value token = binary(Op::min, count_sums(sums, Op::less_equal, draws, total),
                       dims_tensor(*graph, {last}, {}));
  if (order) token = pick(order, token);
  graph->add_output("token", token);
  graph->add_output("id", cast(token, api::from_public(form.id_type)));
  return graph;
}

kiln::Session open_sampler(const Sampler::Form& form, const kiln::Session& decoder) {
  const auto rows_of = [](int64_t width) {
    return Bounds{{0, width}, {1, width}, {Range::kUnbounded, width}};
  };
  const Profile profile = {.shapes = {{"logits", rows_of(form.vocabulary)},
                                      {"draws", rows_of(1)},
                                      {"settings", {{2}, {2}, {2}}}}};
  const Bytes engine = write_engine({.graph = sampling_graph(form), .profiles = {profile}});
  kiln::Options options = kiln::SessionState::of(decoder).options;
  const std::optional<int> gpu = kiln::gpu_of(decoder);
  options.device = gpu ? str("cuda:{}", *gpu) : "cpu";
  options.refit = options.strip = options.weight_streaming = false;
  options.weight_budget.clear();
  return kiln::SessionState::open(api::ModelSource(engine), options);
}

}  // namespace

void check_sampling(const kiln::GenerationOptions& options) {
  if (!std::isfinite(options.temperature) || options.temperature < 0) {
    fail(Fault::invalid_argument, "temperature is {}, but must be 0 or more", options.temperature);
  }
  if (options.top_k < 0) {
    fail(Fault::invalid_argument, "top_k is {}, but must be 0 or more", options.top_k);
  }
  if (!(options.top_p > 0 && options.top_p <= 1)) {
    fail(Fault::invalid_argument, "top_p is {}, but must be over 0 and at most 1", options.top_p);
  }
}

Draws::Draws(const kiln::GenerationOptions& options, size_t sequence) {
  const uint64_t seed = options.seed ? *options.seed : std::random_device()();
  std::seed_seq words{seed, seed >> 32, uint64_t{sequence}};
  random_.seed(words);
}

Sampler::Form Sampler::form_for(const kiln::GenerationOptions& options, int64_t vocabulary,
                                kiln::DataType id_type) {
  if (options.top_k > 0 && options.top_k < vocabulary) return {vocabulary, options.top_k, id_type};
  return {vocabulary, options.top_p < 1 ? vocabulary : 0, id_type};
}

Sampler::Sampler(const Form& form, const kiln::Session& decoder, Stream stream)
    : form_(form),
      session_(open_sampler(form, decoder)),
      lanes_{{{session_, stream}, {session_, stream}}} {}

void Sampler::configure(const kiln::GenerationOptions& options) {
  // It stays finite and above 0 in float32.
  const double temperature = std::clamp(options.temperature, 1e-30, 1e30);
  settings_ = lanes_[0].stage({"settings", {{2}, std::vector{temperature, options.top_p}}});
}

void Sampler::enqueue(size_t lane, const void* logits, const std::vector<double>& draws,
                      Targets targets) {
  const int64_t rows = std::ssize(draws);
  const std::vector<kiln::InputView> inputs = {
      {"logits", kiln::DataType::float32, {rows, form_.vocabulary}, logits, settings_.on_gpu},
      lanes_.at(lane).share({"draws", {{rows, 1}, draws}}),
      settings_};
  lanes_.at(lane).enqueue(inputs, [=](size_t output, const kiln::Shape&) {
    return output == 0 ? targets.tokens : targets.ids;
  });
}

}  // namespace tk::generation
