#include <cstring>

#include "eval/copy.h"
#include "eval/loops.h"
#include "eval/primitives.h"
#include "eval/wide.h"

namespace tk::host {
namespace {

Placement dense(const Ints& shape) { return {0, dense_strides(shape)}; }

Placement starting_at(Placement placement, const Ints& position) {
  for (size_t i = 0; i < position.size(); ++i) {
    placement.offset += position[i] * placement.strides[i];
  }
  return placement;
}

/// Where each element of the result lies in the input.
Placement view(const Problem& problem) {
  const Ints& shape = problem.result.shape;
  const Placement input = dense(problem.inputs[0].shape);
  Placement from = input;
  switch (problem.op) {
    case Op::transpose:
      for (size_t i = 0; i < shape.size(); ++i) {
        from.strides[i] = input.strides[problem.attributes.ints("order")[i]];
      }
      return from;
    case Op::slice:
      from = starting_at(input, problem.sizes("starts"));
      for (size_t i = 0; i < shape.size(); ++i) {
        // A step that is never taken may be large enough to overflow.
        from.strides[i] *= shape[i] == 1 ? 0 : problem.attributes.ints("steps")[i];
      }
      return from;
    case Op::expand: return from;
    default: return dense(shape);
  }
}

Kernels concat_kernels(const Problem& problem) {
  const int64_t axis = problem.attributes.integer("axis");
  Kernels kernels;
  Placement to = dense(problem.result.shape);
  for (size_t i = 0; i < problem.inputs.size(); ++i) {
    const auto& [type, shape] = problem.inputs[i];
    kernels.push_back(copy_kernel(type, shape, i, dense(shape), to));
    to.offset += shape[axis] * to.strides[axis];
  }
  return kernels;
}

Kernels pad_kernels(const Problem& problem) {
  const auto& [type, shape] = problem.result;
  const Ints& inner = problem.inputs[0].shape;
  return {copy_kernel(type, shape, 1, {0, Ints(shape.size())}, dense(shape)),
          copy_kernel(type, inner, 0, dense(inner),
                      starting_at(dense(shape), problem.sizes("before")))};
}

Kernel iota_kernel(const Problem& problem) {
  const Ints& shape = problem.result.shape;
  const int64_t axis = problem.attributes.integer("axis");
  const int64_t size = problem.result.size();
  const int64_t repeats = element_count(std::span(shape).subspan(axis + 1));
  const auto task = [=, period = shape[axis]](const Call& call, int64_t block) {
    int64_t values[kBlock];
    const Run run{block * kBlock, std::min(kBlock, size - block * kBlock)};
    for (int64_t i = 0; i < run.count; ++i) values[i] = (run.first + i) / repeats % period;
    store(DType::i64, call.result, run, values);
  };
  return {.tasks = blocks_of(kBlock, size), .task_cost = 4 * kBlock, .run = each_task(task)};
}

}  // namespace

Kernel source_kernel(const Problem& problem) {
  if (problem.op == Op::iota) return iota_kernel(problem);
  const Tensor value =
      problem.op == Op::constant
          ? problem.attributes.tensor("value")
          : Tensor::of_integers(DType::i64, problem.result.shape, problem.sizes("values"));
  return {.run = [bytes = value.bytes()](const Call& call, int64_t, int64_t) {
    std::memcpy(call.result, bytes.data(), bytes.size());
  }};
}

Kernels movement_kernels(const Problem& problem) {
  const auto& [type, shape] = problem.result;
  if (problem.op == Op::concat) return concat_kernels(problem);
  if (problem.op == Op::pad) return pad_kernels(problem);
  return {copy_kernel(type, shape, 0, view(problem), dense(shape))};
}

Kernel update_kernel(const Problem& problem) {
  const Ints& shape = problem.result.shape;
  const int64_t axis = problem.attributes.integer("axis");
  const int64_t lines = element_count(std::span(shape).first(axis));
  const int64_t lines_per_start = lines / problem.inputs[2].size();
  const int64_t slot =
      byte_size(problem.result.dtype, element_count(std::span(shape).subspan(axis + 1)));
  const int64_t size = shape[axis];
  const int64_t old_size = problem.inputs[0].shape[axis];
  const int64_t count = problem.inputs[1].shape[axis];
  const auto task = [=](const Call& call, int64_t line) {
    std::byte* const to = call.result + line * size * slot;
    if (call.result != call.inputs[0])
      std::copy_n(call.inputs[0] + line * old_size * slot, old_size * slot, to);
    std::fill(to + old_size * slot, to + size * slot, std::byte{0});
    const int64_t start = std::clamp(
        load_one<int64_t>(DType::i64, call.inputs[2], line / lines_per_start), -count, size);
    const int64_t first = std::max<int64_t>(start, 0);
    const int64_t end = std::min(start + count, size);
    std::copy_n(call.inputs[1] + (line * count + first - start) * slot, (end - first) * slot,
                to + first * slot);
  };
  return {.tasks = lines, .task_cost = size * slot / 8 + 16, .run = each_task(task)};
}

}  // namespace tk::host
