// Scans along an axis that is not the innermost in memory, with a row in each lane.

#include "cpu/lanes.h"
#include "cpu/vectorized.h"
#include "eval/arithmetic.h"

namespace tk::cpu {
namespace {

constexpr int64_t kMostLanes = 2048;
/// Longer sums of floats are kept in double, so that their error does not grow.
constexpr int64_t kLongestInFloat = 1024;

struct Scan {
  DType type;
  bool multiplies;
  int64_t length;
  int64_t from_step;  ///< Along a row.
  int64_t to_step;
};

template <class T, class Total>
[[gnu::always_inline]] inline void scan_as(const Scan& scan, const host::Call& call,
                                           const Lanes::Block& block) {
  const int64_t count = block.count;
  Total totals[kMostLanes];
  const auto accumulate = [&](Total start, auto combine) {
    std::fill_n(totals, count, start);
    for (int64_t step = 0; step < scan.length; ++step) {
      const T* const x = elements<T>(call.inputs[0]) + block.from + step * scan.from_step;
      fill(elements<T>(call.result) + block.to + step * scan.to_step, count,
           [&](int64_t i) { return static_cast<T>(totals[i] = combine(totals[i], x[i])); });
    }
  };
  if (scan.multiplies) return accumulate(1, [](Total a, Total b) { return host::multiply(a, b); });
  accumulate(0, [](Total a, Total b) { return host::add(a, b); });
}

/// The result of each step is the total for the next.
[[gnu::always_inline]] inline void sum_floats(const Scan& scan, const host::Call& call,
                                              const Lanes::Block& block) {
  const float* x = floats(call.inputs[0]) + block.from;
  float* totals = floats(call.result) + block.to;
  fill(totals, block.count, [=](int64_t i) { return x[i]; });
  for (int64_t step = 1; step < scan.length; ++step, totals += scan.to_step) {
    x += scan.from_step;
    fill(totals + scan.to_step, block.count, [=](int64_t i) { return totals[i] + x[i]; });
  }
}

KILN_VECTORIZED void scan_block(const Scan& scan, const host::Call& call,
                                const Lanes::Block& block) {
  if (scan.type == DType::f32 && !scan.multiplies && scan.length <= kLongestInFloat)
    return sum_floats(scan, call, block);
  if (scan.type == DType::f32) return scan_as<float, double>(scan, call, block);
  if (scan.type == DType::i32) return scan_as<int32_t, int32_t>(scan, call, block);
  scan_as<int64_t, int64_t>(scan, call, block);
}

}  // namespace

host::Kernel scan_kernel(const Problem& problem) {
  const Operand& x = problem.inputs[0];
  const Lanes lanes(problem, kMostLanes);
  const Scan scan{x.dtype, problem.node().attributes.kind() == Reduction::prod, x.shape.back(),
                  x.strides.back(), problem.result.strides.back()};
  // At some sizes the axes inside the scanned one have one element, and the next lanes lie apart.
  const bool adjacent = lanes.from_stride() == 1 && lanes.to_stride() == 1;
  const Lanes blocks = adjacent ? lanes : Lanes(problem, 1);
  return {.tasks = blocks.blocks(),
          .task_cost = blocks.width() * scan.length,
          .run = host::each_task([=](const host::Call& call, int64_t index) {
            scan_block(scan, call, blocks[index]);
          })};
}

}  // namespace tk::cpu
