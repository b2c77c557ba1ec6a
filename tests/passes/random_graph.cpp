#include "passes/random_graph.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/hash.h"
#include "base/text.h"
#include "ir/ops.h"

namespace tk {
namespace {

using enum DType;

/// The standard distributions differ between libraries, so a seed would not name one graph.
class Random {
 public:
  explicit Random(uint64_t seed) : seed_(hash_combine(seed, 1)) {}

  int64_t between(int64_t low, int64_t high) {
    const uint64_t bits = hash_combine(hash_combine(seed_, ++count_), seed_);
    return low + static_cast<int64_t>(bits % static_cast<uint64_t>(high - low + 1));
  }
  bool one_in(int64_t n) { return between(1, n) == 1; }
  template <class T>
  T among(std::initializer_list<T> items) {
    return items.begin()[between(0, std::ssize(items) - 1)];
  }

  Tensor tensor(DType dtype, const Ints& shape, double scale = 1) {
    Tensor result(dtype, shape);
    for (int64_t i = 0; i < result.size(); ++i) {
      if (is_float(dtype)) {
        result.set_real(i, static_cast<double>(between(-16, 16)) / 8 * scale);
      } else {
        result.set_integer(
            i, dtype == boolean ? between(0, 1) : between(is_unsigned(dtype) ? 0 : -4, 4));
      }
    }
    return result;
  }

 private:
  uint64_t seed_;
  uint64_t count_ = 0;
};

struct Item {
  Value value;
  /// It is a small multiple of 1/8 or an integer, and so the same in every precision.
  bool exact = false;
};

class Generator {
 public:
  Generator(uint64_t seed, const RandomGraphOptions& options)
      : random_(seed),
        options_(options),
        batch_(graph_->new_symbol("batch", {1, 3})),
        length_(graph_->new_symbol("length", {1, options.max_length})),
        past_(graph_->new_symbol("past", {0, 4})) {}

  RandomGraph generate() {
    using Step = Item (Generator::*)(Item);
    using G = Generator;
    input(boolean, {batch_, length_, past_});  // Binds every symbol.
    items_.push_back({input(float_type(), random_shape()), true});
    for (int i = 0; i < options_.steps; ++i) {
      const Step step = random_.among<Step>(
          {&G::pointwise, &G::pointwise, &G::arithmetic, &G::arithmetic,   &G::arithmetic,
           &G::choice,    &G::convert,   &G::integers,   &G::view,         &G::view,
           &G::view,      &G::join,      &G::lookup,     &G::along,        &G::positions,
           &G::linear,    &G::linear,    &G::window,     &G::spelled_gelu, &G::spelled_norm,
           &G::attend});
      const int64_t last = std::ssize(items_) - 1;
      const Item item = (this->*step)(items_[random_.one_in(4) ? random_.between(0, last) : last]);
      if (item.value && item.value.rank() <= 5 &&
          product(item.value.shape()).range().high <= 2000 * options_.max_length) {
        items_.push_back(item);
      }
    }
    for (size_t i = 1; i + 1 < items_.size(); ++i) {
      if (random_.one_in(5)) graph_->add_output(str("y{}", i), items_[i].value);
    }
    graph_->add_output("y", items_.back().value);
    return {graph_, tolerance_};
  }

 private:
  DType float_type() {
    if (options_.only_float32 || !random_.one_in(5)) return f32;
    const DType dtype = random_.among({f16, f16, bf16, f64});
    tolerance_ = std::max(tolerance_, dtype == bf16 ? 0.15 : dtype == f16 ? 0.02 : 0);
    return dtype;
  }

  Shape random_shape() {
    Shape shape(random_.among({0, 1, 2, 2, 3, 3, 3, 4, 4, 4}));
    for (Dim& dim : shape) dim = random_.among({1, 2, 3, 4, 5, 8});
    if (shape.size() > 1 && !random_.one_in(3)) shape[0] = batch_;
    if (!shape.empty() && !random_.one_in(3))
      shape[shape.size() / 2] = random_.one_in(8) ? past_ : length_;
    return shape;
  }

  Value input(DType dtype, const Shape& shape) {
    return graph_->add_input(str("x{}", graph_->inputs().size()), {dtype, shape});
  }
  Value weights(DType dtype, const Ints& shape, int64_t fan_in = 1) {
    const double scale = std::exp2(-std::ceil(std::log2(static_cast<double>(fan_in)) / 2));
    return constant(*graph_, random_.tensor(dtype, shape, scale));
  }
  int64_t any_axis(Value x) { return random_.between(0, x.rank() - 1); }

  /// A new input or constant that broadcasts to `shape`, or has been expanded to it.
  Value fresh(DType dtype, const Shape& shape, bool whole = false) {
    const bool is_input = random_.one_in(2);
    Shape small = shape;
    for (Dim& dim : small) {
      if (random_.one_in(3) || !(dim.is_constant() || (is_input && dim.symbol_id()))) dim = 1;
    }
    const Value x = is_input ? input(dtype, small) : weights(dtype, *constant_shape(small));
    return whole || random_.one_in(4) ? expand(x, shape) : x;
  }

  /// An earlier value of the same type, as a residual connection reads, or a fresh one.
  Item partner(Value x) {
    for (const Item& item : items_) {
      if (item.value.type() == x.type() && random_.one_in(2)) return item;
    }
    return {fresh(x.dtype(), x.shape()), true};
  }

  /// Integers may have wrapped around to anything, so they are brought into a small range.
  Value real(Item item) {
    const Value x = item.value;
    if (is_float(x.dtype())) return x;
    const Value small = x.dtype() == boolean ? x : binary(Op::rem, x, scalar_like(x, 3));
    return cast(small, float_type());
  }
  Value exact_real(Item item) {
    return item.exact ? real(item) : fresh(f32, item.value.shape(), true);
  }

  Item pointwise(Item item) {
    const Value x = real(item);
    const Value unit = unary(Op::tanh, x) * 0.75;
    switch (random_.between(0, 7)) {
      case 0: return {unary(random_.among({Op::neg, Op::abs}), x), item.exact};
      case 1: return {binary(Op::max, x, scalar_like(x, 0)), item.exact};
      case 2:
        return {unary(random_.among({Op::floor, Op::ceil, Op::round, Op::sign}), exact_real(item)),
                true};
      case 3:
        return {unary(random_.among({Op::log, Op::log1p, Op::sqrt, Op::acosh}),
                      unary(Op::abs, x) + 1.5)};
      case 4:
        return {unary(
            random_.among({Op::exp, Op::tan, Op::asin, Op::acos, Op::sinh, Op::cosh, Op::atanh}),
            unit)};
      case 5:
        return {binary(Op::pow, unit + 1.25,
                       scalar_like(x, random_.among({1.0, 2.0, 3.0, 0.5, -0.5, -1.0, 1.5})))};
      default:
        return {unary(random_.among({Op::erf, Op::tanh, Op::sigmoid, Op::gelu, Op::gelu_tanh,
                                     Op::sin, Op::cos, Op::atan, Op::asinh}),
                      x)};
    }
  }

  Item arithmetic(Item item) {
    const Value x = real(item);
    const Item other = partner(x);
    switch (random_.between(0, 5)) {
      case 0:
        return {binary(random_.among({Op::min, Op::max}), other.value, x),
                item.exact && other.exact};
      case 1: return {x * unary(Op::sigmoid, other.value)};
      case 2: return {x / (unary(Op::abs, other.value) + 1)};
      case 3: {
        const Op op = random_.among({Op::add, Op::sub, Op::mul});
        return {binary(op, x, scalar_like(x, random_.among({0.0, -0.0, 1.0, 0.5, -1.0})))};
      }
      default: return {binary(random_.among({Op::add, Op::add, Op::sub}), other.value, x)};
    }
  }

  Value condition(Item item) {
    const Value x = exact_real(item);
    const Op op = random_.among({Op::less, Op::less_equal, Op::equal});
    Value holds = binary(op, x, fresh(x.dtype(), x.shape()));
    if (random_.one_in(3)) holds = unary(Op::bit_not, holds);
    if (!random_.one_in(3)) return holds;
    const Op join = random_.among({Op::bit_and, Op::bit_or, Op::bit_xor});
    return binary(join, holds, fresh(boolean, x.shape()));
  }

  Item choice(Item item) {
    const Value holds = condition(item);
    if (random_.one_in(4)) return {holds, true};
    if (random_.one_in(4)) return {(1.0 - cast(holds, f32)) * -2, true};
    const Item other = partner(item.value);
    return {select(holds, item.value, other.value), item.exact && other.exact};
  }

  Item convert(Item item) {
    if (!item.exact || random_.one_in(2)) return {cast(real(item), float_type()), item.exact};
    const Value x = cast(item.value, random_.among({i64, i32, i16, i8, u8, u32, boolean}));
    return {x.dtype() == i32 && random_.one_in(3) ? bitcast(x, u32) : x, true};
  }

  Item integers(Item item) {
    const Value x = is_integer(item.value.dtype())
                        ? item.value
                        : cast(exact_real(item) * 4, random_.among({i64, i32, i8, u8}));
    const Op op =
        random_.among({Op::add, Op::sub, Op::mul, Op::div, Op::rem, Op::min, Op::max, Op::bit_and,
                       Op::bit_or, Op::bit_xor, Op::shift_left, Op::shift_right});
    return {binary(op, x, partner(x).value), true};
  }

  Item view(Item item) {
    const Value x = item.value;
    Shape shape = x.shape();
    if (x.rank() == 0) return {expand(x, random_shape()), item.exact};
    const int64_t axis = any_axis(x);
    const Dim& size = x.dim(axis);
    const auto place = shape.begin() + axis;
    switch (random_.between(0, 7)) {
      case 0:
        if (axis == 0) return {};
        shape[axis - 1] = shape[axis - 1] * size;
        shape.erase(place);
        return {reshape(x, shape), item.exact};
      case 1: {
        const int64_t inner = size % 2 == 0 ? 2 : 1;
        *place = inner;
        shape.insert(place, size / inner);
        return {reshape(x, shape), item.exact};
      }
      case 2: {
        shape.insert(place, 1);
        const Value thin = reshape(x, shape);
        shape[axis] = random_.among<Dim>({2, 3, batch_});
        return {expand(thin, shape), item.exact};
      }
      case 3: {
        const Dim start = min(size, random_.between(0, 2));
        const int64_t step = random_.between(1, 2);
        return {slice_axis(x, axis, start, ceil_div(size - start, step), step), item.exact};
      }
      case 4:
        if (size.range().low < 1) return {slice_axis(x, axis, size - 1, size, -1), item.exact};
        return {slice_axis(x, axis, random_.among<Dim>({0, size - 1}), 1), item.exact};
      default: return {move_axis(x, axis, any_axis(x)), item.exact};
    }
  }

  Item join(Item item) {
    const Value x = item.value;
    if (x.rank() == 0) return {};
    const int64_t axis = any_axis(x);
    if (random_.one_in(2)) {
      Dims before(x.rank(), 0);
      Dims after(x.rank(), 0);
      before[axis] = random_.between(0, 2);
      after[any_axis(x)] = random_.between(0, 2);
      return {pad(x, scalar_like(x, random_.one_in(2) ? 0 : 1), before, after), item.exact};
    }
    Shape shape = x.shape();
    shape[axis] = random_.among<Dim>({0, 1, 3, past_});
    Values parts = {fresh(x.dtype(), shape, true), x};
    if (random_.one_in(2)) std::swap(parts[0], parts[1]);
    if (random_.one_in(4)) parts.push_back(x);
    return {concat(parts, axis), item.exact};
  }

  Item lookup(Item item) {
    const Value x = item.value;
    if (x.rank() == 0) return {};
    const int64_t axis = any_axis(x);
    switch (random_.between(0, 4)) {
      case 0:
        return {
            gather(weights(f32, {4, 8}), input(random_.among({i64, i32}), {batch_, length_}), 0),
            true};
      case 1: return {gather(x, fresh(i64, {2, 3}), axis), item.exact};
      case 2: {
        Shape shape = x.shape();
        shape[0] = 3;
        using enum Reduction;
        const Reduction kind = x.dtype() == boolean ? none : random_.among({none, sum, min, max});
        const Value rows = input(i64, {3});
        return {scatter(kind, x, rows, fresh(x.dtype(), shape, true)),
                item.exact && (kind != sum || !is_float(x.dtype()))};
      }
      default:
        return {gather(x, position(random_.among<Shape>({{x.dim(axis)}, {2, 2}, {1}})), axis),
                item.exact};
    }
  }

  /// An integer tensor that depends on positions alone.
  Value position(const Shape& shape) {
    Value sum = scalar(*graph_, i64, static_cast<double>(random_.among({0, 0, 0, 1, -1})));
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      Shape line(shape.size(), 1);
      line[axis] = shape[axis];
      const Value ramp = iota(*graph_, random_.one_in(2) ? line : shape, axis);
      sum = sum + ramp * random_.among({1.0, 1.0, 1.0, 0.0, 2.0, -1.0});
    }
    return expand(sum, shape);
  }

  Item positions(Item item) {
    const Value x = real(item);
    Value index = position(x.shape());
    for (int64_t i = random_.between(0, 2); i > 0 && x.rank() > 0; --i) {
      if (random_.one_in(3)) {
        index = scan(Reduction::sum, index, -1);
      } else if (random_.one_in(2)) {
        index = binary(random_.among({Op::div, Op::rem, Op::min}), index, scalar_like(index, 3));
      } else {
        index = cast(cast(index, random_.among({i32, u8, boolean})), i64);
      }
    }
    const Value limit = dims_tensor(*graph_, {random_.among<Dim>({0, -1, 2, length_})}, {});
    const Value holds = binary(random_.among({Op::less, Op::less_equal, Op::equal}), index, limit);
    return {select(holds, x, scalar_like(x, 1)), item.exact};
  }

  Item along(Item item) {
    if (item.value.rank() == 0) return {};
    using enum Reduction;
    const Value x = real(item);
    const int64_t axis = any_axis(x);
    const bool filled = product(x.shape()).range().low > 0;
    const Value share =
        x * (1.0 / static_cast<double>(std::max<int64_t>(x.dim(axis).range().high, 1)));
    switch (random_.between(0, 8)) {
      case 0: return {reduce(sum, share, {axis})};
      case 1: return {filled ? reduce(mean, x, {axis, any_axis(x)}) : Value()};
      case 2: return {filled ? reduce(random_.among({min, max}), x, {axis}) : Value(), item.exact};
      case 3: return {scan(sum, share, axis)};
      case 4: {
        const Reduction kind = random_.among({min, max});
        const bool last = random_.one_in(2);
        return {arg_reduce(kind, exact_real(item), axis, last), true};
      }
      case 5: {
        const bool descending = random_.one_in(2);
        return {sort(exact_real(item), descending, tk::min(x.dim(-1), 3)), true};
      }
      case 6: return {normalize(x, 0.25, random_.one_in(2))};
      case 7: return {compact(reshape(condition(item), {product(x.shape())}), 4), true};
      default: return {softmax(x, axis)};
    }
  }

  /// Bias, batch norm and the like.
  Value per_channel(Value x, int64_t axis) {
    Ints shape(x.rank(), 1);
    shape[axis] = x.dim(axis).value();
    for (int64_t i = random_.between(0, 3); i > 0; --i) {
      const Value k = weights(x.dtype(), shape, 4);
      const Op op = random_.among({Op::add, Op::add, Op::sub, Op::mul, Op::div});
      x = op == Op::div ? x / (k + 2) : op == Op::add ? k + x : binary(op, x, k);
    }
    return x;
  }

  Value project(Value x, int64_t columns) {
    const int64_t depth = x.dim(-1).value();
    const Value w = random_.one_in(3)
                        ? transpose(weights(x.dtype(), {columns, depth}, depth), {1, 0})
                        : weights(x.dtype(), {depth, columns}, depth);
    return per_channel(matmul(x, w), x.rank() - 1);
  }

  Item linear(Item item) {
    const Value x = real(item);
    if (x.rank() < 2 || x.dim(-1) == 0) return {};
    if (!x.dim(-1).is_constant() || random_.one_in(5)) {
      const Value unit = unary(Op::tanh, x);
      const auto depth = static_cast<double>(std::max<int64_t>(x.dim(-1).range().high, 1));
      return {matmul(unit, move_axis(unit, -1, -2)) * (1 / depth)};
    }
    const int64_t columns = random_.among({1, 5, 8, 8, 16, 24});
    const Value up = project(x, columns);
    return {random_.one_in(2) ? up : up * unary(Op::sigmoid, project(x, columns))};
  }

  Item window(Item item) {
    Value x = real(item);
    if (x.rank() < 3 || !x.dim(1).is_constant() || product(x.shape()).range().low < 1) {
      x = input(x.dtype(), {batch_, random_.among({3, 4, 8}), length_, 5});
    }
    const int64_t channels = x.dim(1).value();
    const int64_t groups = random_.among<int64_t>({1, 1, channels, 2 - channels % 2});
    const int64_t outputs = random_.among({1, 2, 4});
    const int64_t kind = random_.between(0, 4);
    const bool transposed = kind == 0;
    Ints filter = transposed ? Ints{channels, outputs} : Ints{groups * outputs, channels / groups};
    Window slide;
    for (int axis = 2; axis < x.rank(); ++axis) {
      filter.push_back(random_.between(1, 3));
      slide.strides.push_back(random_.between(1, 2));
      slide.dilations.push_back(kind > 1 && random_.one_in(5) ? 2 : 1);
      const int64_t extra = (filter.back() - 1) * slide.dilations.back();
      slide.before.emplace_back(extra / 2);
      slide.after.emplace_back(extra - extra / 2);
    }
    const Ints kernel(filter.begin() + 2, filter.end());
    if (kind == 1)
      return {pool(random_.among({Reduction::max, Reduction::mean}), x, kernel, slide)};
    const Value w = weights(x.dtype(), filter, element_count(kernel) * channels / groups);
    return {per_channel((transposed ? conv_transpose : conv)(x, w, slide, groups), 1)};
  }

  Item spelled_gelu(Item item) {
    const Value x = real(item);
    const Value cube = random_.one_in(2) ? x * x * x : binary(Op::pow, x, scalar_like(x, 3));
    const Value gate = random_.one_in(2)
                           ? unary(Op::erf, x / random_.among({1.41421356, 1.41421356, 1.5}))
                           : unary(Op::tanh, (x + cube * 0.044715) * 0.79788456);
    return {random_.one_in(2) ? x * 0.5 * (gate + 1) : x * (gate + 1) * 0.5};
  }

  Item spelled_norm(Item item) {
    const Value x = real(item);
    if (x.rank() == 0) return {};
    const Ints axes = {random_.one_in(3) ? any_axis(x) : -1, random_.one_in(3) ? any_axis(x) : -1};
    const Value y = random_.one_in(3) ? x : x - reduce(Reduction::mean, x, axes);
    const Value root = unary(Op::sqrt, reduce(Reduction::mean, y * y, axes) + 0.25);
    return {random_.one_in(2) ? y / root : y * (1.0 / root)};
  }

  /// Which keys each query sees: by a causal triangle, by one that is off by one, or by padding.
  Value visibility(const Dim& batch, const Dim& queries, const Dim& keys) {
    const Value padding = fresh(boolean, {batch, 1, 1, keys});
    if (random_.one_in(3)) return padding;
    const Value offset =
        dims_tensor(*graph_, {keys - queries + random_.among({0, 0, 0, 1, -1})}, {});
    const Value row = iota(*graph_, {1, 1, queries, 1}, 2) + offset;
    const Value column = iota(*graph_, {1, 1, 1, keys}, 3);
    const Value causal = random_.one_in(2) ? binary(Op::less_equal, column, row)
                                           : unary(Op::bit_not, binary(Op::less, row, column));
    return random_.one_in(3) ? binary(Op::bit_and, causal, padding) : causal;
  }

  Item attend(Item item) {
    Value x = real(item);
    if (x.rank() != 3 || !x.dim(2).is_constant() || product(x.shape()).range().low < 1) {
      x = input(x.dtype(), {batch_, length_, 8});
    }
    const Dim batch = x.dim(0);
    const Dim queries = x.dim(1);
    const int64_t groups = random_.between(1, 2);
    const int64_t repeats = random_.between(1, 2);
    const int64_t width = random_.among({4, 8, 16});
    const Dim past = random_.among<Dim>({0, 0, past_});
    const Dim keys = past + queries;
    const auto heads = [&](int64_t count) {
      return transpose(reshape(project(x, count * width), {batch, queries, count, width}),
                       {0, 2, 1, 3});
    };
    const auto cached = [&] {
      const Value old = fresh(x.dtype(), {batch, groups, past, width}, true);
      return concat({old, heads(groups)}, 2);
    };
    const auto repeated = [&](Value part) {
      const Value copies = expand(reshape(part, {batch, groups, 1, keys, width}),
                                  {batch, groups, repeats, keys, width});
      return reshape(copies, {batch, groups * repeats, keys, width});
    };
    const Value q = heads(groups * repeats);
    const Value k = cached();
    const Value v = cached();
    const Value visible = random_.one_in(4) ? Value() : visibility(batch, queries, keys);
    // In float16 the lowest number does not absorb a score, and how they round together is free.
    const bool infinite = random_.one_in(2) || is_half(x.dtype());
    const Value fill = scalar_like(x, infinite ? -HUGE_VAL : -3e38);
    const Value mask = visible ? select(visible, scalar_like(x, 0), fill) : Value();
    const double scale = 0.5 / static_cast<double>(width);

    Value mixed;
    if (random_.one_in(3)) {
      mixed = attention(q, k, v, {mask, scale, random_.one_in(3), true});
    } else {
      const Value across = transpose(repeated(k), {0, 1, 3, 2});
      Value scores = random_.one_in(2) ? matmul(q, across) * scale
                                       : matmul(q * std::sqrt(scale), across * std::sqrt(scale));
      if (visible) scores = random_.one_in(2) ? scores + mask : select(visible, scores, fill);
      Value shares = softmax(scores);
      if (infinite) shares = select(unary(Op::is_nan, shares), scalar_like(x, 0), shares);
      mixed = matmul(shares, repeated(v));
    }
    return {reshape(transpose(mixed, {0, 2, 1, 3}), {batch, queries, groups * repeats * width})};
  }

  Random random_;
  RandomGraphOptions options_;
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  Dim batch_;
  Dim length_;
  Dim past_;
  std::vector<Item> items_;
  double tolerance_ = 1e-4;
};

}  // namespace

RandomGraph random_graph(uint64_t seed, const RandomGraphOptions& options) {
  return Generator(seed, options).generate();
}

std::vector<Tensor> random_inputs(const Graph& graph, uint64_t seed) {
  Random random(~seed);
  Bindings sizes;
  std::vector<Tensor> inputs;
  for (const Value input : graph.inputs()) {
    for (const Dim& dim : input.shape()) {
      const std::optional<int> symbol = dim.symbol_id();
      if (symbol && !sizes.find(*symbol))
        sizes.bind(*symbol, random.between(dim.range().low, dim.range().high));
    }
    inputs.push_back(random.tensor(input.dtype(), sizes.evaluate(input.shape())));
  }
  return inputs;
}

int random_graph_count(int usual) {
  const char* count = std::getenv("KILN_RANDOM_GRAPHS");  // NOLINT(concurrency-mt-unsafe)
  return count == nullptr ? usual : std::stoi(count);
}

}  // namespace tk
