#include "ir/derivation.h"
#include "network/operators.h"

namespace tk {
namespace {

Value mean(Value x, const Ints& axes) { return reduce(Reduction::mean, x, axes); }
Value square(Value x) { return x * x; }
Value variance(Value x, const Ints& axes) { return mean(square(x - mean(x, axes)), axes); }
double epsilon_of(const Call& c) { return c.real("epsilon", 1e-5); }

/// Over all the axes from `axis` on.
Value normalize_from(Value x, int64_t axis, double epsilon, bool center = true) {
  return reshape(normalize(merge_axes(x, axis, x.rank()), epsilon, center), x.shape());
}

/// Whether `x` has `value` for each channel, and keeps it.
bool is_always(Value x, double value, const Dim& channels) {
  const Tensor* tensor = x.constant();
  if (tensor == nullptr || is_refittable(*tensor) || x.shape() != Shape{channels}) return false;
  for (int64_t i = 0; i < tensor->size(); ++i) {
    if (tensor->real(i) != value) return false;
  }
  return true;
}

/// Scales and shifts by inputs 1 and 2, which run along axis 1. For a norm without weights, and
/// for a group norm, PyTorch exports ones and zeros.
Value channel_affine(const Call& c, Value x) {
  if (is_always(c[1], 1, x.dim(1)) && is_always(c[2], 0, x.dim(1))) return x;
  const Value scaled = x * placed(cast(c[1], x.dtype()), 1, x.rank());
  return scaled + placed(cast(c[2], x.dtype()), 1, x.rank());
}

Values lower_layer_norm(const Call& c) {
  const Value x = c[0];
  const int64_t axis = c.axis(x.rank(), -1);
  Value y = normalize_from(x, axis, epsilon_of(c)) * cast(c[1], x.dtype());
  if (c.has(2)) y = y + cast(c[2], x.dtype());
  if (!c.wants(1) && !c.wants(2)) return {y};
  const DType dtype = c.dtype("stash_type", DType::f32);
  const Ints axes = axes_between(axis, x.rank());
  const Value deviation = unary(Op::sqrt, variance(widened(x), axes) + epsilon_of(c));
  return {y, cast(mean(widened(x), axes), dtype), cast(1.0 / deviation, dtype)};
}

Values lower_rms_norm(const Call& c) {
  const Value x = c[0];
  const int64_t axis = c.axis(x.rank(), -1);
  const Value y = cast(normalize_from(x, axis, epsilon_of(c), false), c[1].dtype()) * c[1];
  if (!c.wants(1)) return {y};
  const Value power = mean(square(widened(x)), axes_between(axis, x.rank()));
  return {y, 1.0 / unary(Op::sqrt, power + epsilon_of(c))};
}

Values lower_batch_norm(const Call& c) {
  const Value x = c.of_rank_from(0, 2);
  const DType dtype = widened(x).dtype();
  // Without `spatial`, each place of a channel has statistics of its own.
  const bool is_per_place = !c.flag("spatial", true) && product(c[3].shape()) != x.dim(1);
  const auto parameter = [&](Value y) {
    return cast(is_per_place ? reshape(y, sizes_between(x, 1, x.rank())) : y, dtype);
  };
  Value center = parameter(c[3]);
  Value spread = parameter(c[4]);
  Values results(3);
  if (c.flag("training_mode") || (c.opset() < 14 && !c.flag("is_test") && c.wants(1))) {
    Ints axes = axes_between(1, is_per_place ? 2 : x.rank());
    axes[0] = 0;
    const double momentum = c.real("momentum", 0.9);
    const auto blend = [&](Value running, Value current, size_t input) {
      return cast(running * momentum + current * (1 - momentum), c[input].dtype());
    };
    const Value batch_center = reshape(mean(widened(x), axes), center.shape());
    const Value batch_spread = reshape(variance(widened(x), axes), spread.shape());
    results = {Value(), blend(center, batch_center, 3), blend(spread, batch_spread, 4),
               batch_center, batch_spread};
    center = batch_center;
    spread = batch_spread;
  }
  const Value scale = parameter(c[1]) / unary(Op::sqrt, spread + epsilon_of(c));
  const Value shift = parameter(c[2]) - center * scale;
  const Value scaled = x * placed(cast(scale, x.dtype()), 1, x.rank());
  results[0] = scaled + placed(cast(shift, x.dtype()), 1, x.rank());
  return results;
}

Value lower_group_norm(const Call& c) {
  const Value x = c.of_rank_from(0, 2);
  const int64_t groups = c.count("num_groups");
  const Value grouped =
      normalize_from(split_axis(x, 1, {groups, x.dim(1) / groups}), 2, epsilon_of(c));
  // Opset 18 scales each group, and opset 21 each channel.
  if (c.of_rank(1, 1).dim(0) == groups) return reshape(channel_affine(c, grouped), x.shape());
  return channel_affine(c, reshape(grouped, x.shape()));
}

Value lower_lp_norm(const Call& c) {
  const Value x = widened(c[0]);
  const Ints axes = {c.axis(x.rank(), -1)};
  const int64_t p = c.integer("p", 2);
  expect(p == 1 || p == 2, "attribute 'p' is {}, but must be 1 or 2", p);
  const Value norm = p == 1 ? reduce(Reduction::sum, unary(Op::abs, x), axes)
                            : unary(Op::sqrt, reduce(Reduction::sum, square(x), axes));
  return cast(select(~equals(norm, 0), x / norm, 0), c[0].dtype());
}

Value lower_mean_variance_norm(const Call& c) {
  const Value x = widened(c[0]);
  Ints axes = c.ints("axes", Ints{0, 2, 3});
  // `across_channels` and `normalize_variance` are from before opset 9.
  if (axes.empty() || c.flag("across_channels")) axes = axes_between(0, x.rank());
  const Value centered = x - mean(x, axes);
  if (!c.flag("normalize_variance", true)) return cast(centered, c[0].dtype());
  const Value deviation = unary(Op::sqrt, mean(square(centered), axes));
  return cast(centered / (deviation + c.real("epsilon", 1e-9)), c[0].dtype());
}

Value lower_lrn(const Call& c) {
  const Value x = widened(c.of_rank_from(0, 2));
  const int64_t size = c.count("size");
  const Value planes = reshape(square(x), {x.dim(0), 1, x.dim(1), volume_between(x, 2, x.rank())});
  const Value padded = pad_axis(planes, 2, (size - 1) / 2, size / 2);
  const Value local = pool(Reduction::mean, padded, {size, 1}, {{1, 1}, {1, 1}, {0, 0}, {0, 0}});
  const Value base = reshape(local, x.shape()) * c.real("alpha", 1e-4) + c.real("bias", 1);
  return cast(x / binary(Op::pow, base, scalar_like(x, c.real("beta", 0.75))), c[0].dtype());
}

}  // namespace

OperatorGroup normalization_operators() {
  std::vector<Operator> rows = {
      {"BatchNormalization", lower_batch_norm},
      {"GroupNormalization", lower_group_norm},
      {"InstanceNormalization",
       [](const Call& c) { return channel_affine(c, normalize_from(c[0], 2, epsilon_of(c))); }},
      {"LRN", lower_lrn},
      {"LayerNormalization", lower_layer_norm},
      {"LpNormalization", lower_lp_norm},
      {"MeanVarianceNormalization", lower_mean_variance_norm},
      {"RMSNormalization", lower_rms_norm},
      {"SimplifiedLayerNormalization", lower_rms_norm, "ONNX Runtime's name for RMSNormalization."},
  };
  return {"Normalization", "", std::move(rows)};
}

}  // namespace tk
