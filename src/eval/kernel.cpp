#include "eval/kernel.h"

#include <algorithm>

#include "base/error.h"
#include "base/parts.h"
#include "eval/primitives.h"

namespace tk::host {
namespace {

Kernels choose_kernels(const Problem& problem) {
  switch (problem.op) {
    case Op::constant:
    case Op::dims:
    case Op::iota: return {source_kernel(problem)};
    case Op::bitcast:
    case Op::reshape:
    case Op::transpose:
    case Op::expand:
    case Op::slice:
    case Op::concat:
    case Op::pad: return movement_kernels(problem);
    case Op::gather: return {gather_kernel(problem)};
    case Op::update: return {update_kernel(problem)};
    case Op::reduce: return {reduce_kernel(problem)};
    case Op::arg_reduce:
    case Op::scan:
    case Op::softmax:
    case Op::normalize:
    case Op::sort: return {row_kernel(problem)};
    case Op::scatter: return scatter_kernels(problem);
    case Op::compact: return {compact_kernel(problem)};
    case Op::suppress: return {suppress_kernel(problem)};
    case Op::matmul:
    case Op::conv:
    case Op::conv_transpose: return {product_kernel(problem)};
    case Op::pool: return {pool_kernel(problem)};
    case Op::attention: return {attention_kernel(problem)};
    default: return {elementwise_kernel(problem)};
  }
}

}  // namespace

Kernels prepare(const Node& node, const Bindings& bindings) {
  if (node.op == Op::input || is_host_step(node.op)) {
    fail(Fault::internal, "the primitive {} has no host kernel", node.op);
  }
  const auto array_of = [&](const Type& type) {
    return Array{type.dtype, bindings.evaluate(type.shape)};
  };
  Problem problem{node.op, node.attributes, bindings, {}, array_of(node.types[0])};
  const int64_t size = problem.result.size();
  if (size == 0) return {};
  for (const Value input : node.inputs) problem.inputs.push_back(array_of(input.type()));

  Kernels kernels =
      node.op == Op::check_index ? check_kernels(problem, node.origin) : choose_kernels(problem);
  std::erase_if(kernels, [](const Kernel& kernel) { return kernel.tasks == 0; });
  if (bit_width(problem.result.dtype) < 8) {
    // Elements are merged into bytes, and the last byte may have bits that none of them sets.
    const int64_t last = byte_size(problem.result.dtype, size) - 1;
    kernels.insert(kernels.begin(), Kernel{.run = [last](const Call& call, int64_t, int64_t) {
                     call.result[last] = std::byte{0};
                   }});
  }
  return kernels;
}

void run(const Kernels& kernels, std::span<const std::byte* const> inputs, std::byte* result) {
  constexpr int64_t kLeastCost = 1 << 19;
  for (const Kernel& kernel : kernels) {
    const int64_t fewest = blocks_of(std::max<int64_t>(kernel.task_cost, 1), kLeastCost);
    in_parts(kernel.tasks, fewest, [&](int64_t begin, int64_t end) {
      const Bytes scratch =
          kernel.scratch_size == 0 ? Bytes() : Bytes::allocate(kernel.scratch_size);
      kernel.run({inputs, result, scratch.mutable_data()}, begin, end);
    });
  }
}

}  // namespace tk::host
