// Convolutions of quantized models. Their float32 operands hold 8-bit integers, of which a vector
// unit multiplies two to four times as many at once.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/vectorized.h"
#include "cpu/kernels.h"
#include "cpu/threads.h"
#include "eval/loops.h"
#include "ir/derivation.h"

namespace tk::cpu {
namespace {

/// With fewer terms in a sum the conversions cost more than is saved, and more could overflow.
constexpr int64_t kLeastDepth = 128;
constexpr int64_t kMostDepth = 65536;
constexpr int64_t kLeastChannels = 16;

/// The byte that stands for 0, if adding it makes every element of `x` a byte.
std::optional<int> zero_byte(Value x) {
  double zero = 0;
  if (x.is(Op::sub)) {
    const Tensor* point = x.input(1).constant();
    if (point == nullptr || point->size() != 1 || is_refittable(*point)) return std::nullopt;
    zero = point->real(0);
    x = x.input(0);
  }
  if (!x.is(Op::cast)) return std::nullopt;
  const DType type = x.input(0).dtype();
  if (type == DType::i8) zero += 128;
  const bool is_byte = zero >= 0 && zero <= 255 && zero == std::floor(zero);
  if (!is_byte || (type != DType::i8 && type != DType::u8)) return std::nullopt;
  return static_cast<int>(zero);
}

/// A packing that has the int32 sum of each filter, unless a weight is no int8.
struct FilterSums {
  bool are_bytes;
  int largest;  ///< The greatest magnitude of a weight.
};

Weights::Packing sum_filters(const Tensor& plain) {
  const int64_t filters = plain.shape()[0];
  const int64_t depth = plain.size() / filters;
  const Bytes sums = Bytes::zeros(filters * sizeof(int32_t));
  int largest = 0;
  for (int64_t i = 0; i < plain.size(); ++i) {
    const float weight = floats(plain.bytes().data())[i];
    if (weight != std::floor(weight) || weight < -128 || weight > 127) return {FilterSums{}};
    largest = std::max(largest, std::abs(static_cast<int>(weight)));
    elements<int32_t>(sums.mutable_data())[i / depth] += static_cast<int32_t>(weight);
  }
  return {FilterSums{true, largest}, sums};
}

KILN_VECTORIZED void to_bytes(const float* x, int zero, uint8_t* result, int64_t count) {
  fill(result, count,
       [=](int64_t i) { return static_cast<uint8_t>(static_cast<int>(x[i]) + zero); });
}

/// Takes what the zero byte added out of int32 sums, and leaves float32 in their place.
KILN_VECTORIZED void to_reals(std::byte* data, int zero, const int32_t* filter_sums,
                              const float* bias, int64_t count) {
  const auto real = [=](int64_t i) {
    int32_t sum = 0;
    std::memcpy(&sum, data + i * sizeof sum, sizeof sum);
    return static_cast<float>(sum - zero * filter_sums[i]);
  };
  if (bias == nullptr) return fill(floats(data), count, real);
  fill(floats(data), count, [=](int64_t i) { return real(i) + bias[i]; });
}

/// Writes the input as bytes inside an array of shape `padded`, a line of pixels at a time.
host::Kernel bytes_kernel(const Operand& x, const Ints& padded, const Ints& before, int zero) {
  const int64_t channels = x.shape[1];
  Ints strides(padded.size());
  int64_t first = 0;
  int64_t stride = channels;
  for (size_t axis = padded.size(); axis-- > 2; stride *= padded[axis]) {
    strides[axis] = stride;
    first += before[axis - 2] * stride;
  }
  strides[0] = stride;
  Ints outer = host::all_axes(padded.size() - 1);
  outer.erase(outer.begin() + 1);
  const host::Loops lines(x.shape, {x.strides, strides}, outer);
  const int64_t length = x.shape.back() * channels;
  return {.tasks = lines.count(),
          .task_cost = length,
          .run = host::each_task([=](const host::Call& call, int64_t line) {
            to_bytes(floats(call.inputs[0]) + lines.offset(0, line), zero,
                     elements<uint8_t>(call.result) + first + lines.offset(1, line), length);
          })};
}

host::Kernel reals_kernel(const Operand& y, const Bytes& filter_sums, int zero) {
  const int64_t filters = y.shape[1];
  return {.tasks = element_count(y.shape) / filters,
          .task_cost = filters,
          .run = host::each_task([=](const host::Call& call, int64_t pixel) {
            to_reals(call.result + pixel * filters * sizeof(float), zero,
                     elements<int32_t>(filter_sums.data()),
                     call.inputs.size() > 1 ? floats(call.inputs[1]) : nullptr, filters);
          })};
}

}  // namespace

std::optional<Tactic> integer_conv_tactic(const Problem& problem) {
  const Node& node = problem.node();
  if (node.op != Op::conv || problem.step.weights->is_refittable()) return std::nullopt;
  const std::optional<int> zero = zero_byte(node.inputs[0]);
  if (!zero) return std::nullopt;
  const Operand& x = problem.inputs[0];
  const Ints filter = problem.bindings.evaluate(node.inputs[1].shape());
  const int64_t depth = element_count(filter) / filter[0];
  if (node.attributes.integer("groups") != 1 || filter[1] < kLeastChannels || depth < kLeastDepth ||
      depth > kMostDepth || element_count(x.shape) == 0) {
    return std::nullopt;
  }

  // The padding is written out, since its zero is not the byte 0.
  const Window window = Window::of(node.attributes);
  const Ints before = problem.bindings.evaluate(window.before);
  const Ints after = problem.bindings.evaluate(window.after);
  Ints padded = x.shape;
  for (size_t i = 0; i < before.size(); ++i) {
    if (before[i] < 0 || after[i] < 0) return std::nullopt;
    padded[i + 2] += before[i] + after[i];
  }

  const Weights::Packing sums = problem.step.weights->packed(
      [](const Weights::Packing& packing) { return packing.layout.type() == typeid(FilterSums); },
      sum_filters);
  const auto [are_bytes, largest] = std::any_cast<FilterSums>(sums.layout);
  if (!are_bytes) return std::nullopt;
  std::optional<Tactic> tactic = onednn_integer_tactic(problem, padded, largest);
  if (!tactic) return std::nullopt;

  // One task that starts threads for each phase, so that they all share its scratch memory.
  const host::Kernel product = std::move(tactic->kernels.front());
  const size_t size = host::blocks_of(64, element_count(padded)) * 64;
  const auto run = [=, is_padded = padded != x.shape,
                    narrow = bytes_kernel(x, padded, before, *zero),
                    widen = reals_kernel(problem.result, sums.data, *zero)](const host::Call& call,
                                                                            int64_t, int64_t) {
    const std::byte* const bytes = call.scratch;
    if (is_padded) std::memset(call.scratch, *zero, size);
    run_kernel(narrow, {call.inputs, call.scratch}, thread_count(0));
    product.run({{&bytes, 1}, call.result, call.scratch + size}, 0, 1);
    run_kernel(widen, {call.inputs, call.result}, thread_count(0));
  };
  tactic->kernels = {{.scratch_size = size + product.scratch_size, .run = run}};
  return tactic;
}

}  // namespace tk::cpu
