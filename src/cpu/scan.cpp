// Scans along an axis that is not the innermost in memory, with a row in each lane.

#include "base/vectorized.h"
#include "cpu/lanes.h"
#include "eval/arithmetic.h"

namespace tk::cpu {
namespace {

constexpr int64_t kMostLanes = 2048;

struct Scan {
  DType type;
  bool multiplies;
  int64_t length;
  int64_t from_step;  ///< Along a row.
  int64_t to_step;
};

/// Takes `kSteps` steps in each lane with the total in a register.
template <int kSteps, class T, class Total, class Start, class Combine>
[[gnu::always_inline]] inline void advance(const Scan& scan, const T* x, T* result, int64_t lanes,
                                           Total* totals, Start start, Combine combine) {
  const int64_t from_step = scan.from_step;
  const int64_t to_step = scan.to_step;
  fill(totals, lanes, [=](int64_t i) {
    Total total = start(i);
#pragma GCC unroll 4
    for (int step = 0; step < kSteps; ++step) {
      total = combine(total, x[step * from_step + i]);
      result[step * to_step + i] = static_cast<T>(total);
    }
    return total;
  });
}

template <class T, class Total, class Combine>
[[gnu::always_inline]] inline void accumulate(const Scan& scan, const T* x, T* result,
                                              int64_t lanes, Total identity, Combine combine) {
  Total totals[kMostLanes];
  const auto first = [=](int64_t) { return identity; };
  const auto later = [&](int64_t i) { return totals[i]; };
  int64_t step = scan.length < 3 ? 1 : 3;
  step == 1 ? advance<1>(scan, x, result, lanes, totals, first, combine)
            : advance<3>(scan, x, result, lanes, totals, first, combine);
  for (; step < scan.length; ++step) {
    advance<1>(scan, x + step * scan.from_step, result + step * scan.to_step, lanes, totals, later,
               combine);
  }
}

/// Floats have totals in double, since the error of a running sum would grow with its length.
template <class T, class Total>
[[gnu::always_inline]] inline void scan_as(const Scan& scan, const host::Call& call,
                                           const Lanes::Block& block) {
  const T* const x = elements<T>(call.inputs[0]) + block.from;
  T* const y = elements<T>(call.result) + block.to;
  if (scan.multiplies) {
    return accumulate(scan, x, y, block.count, Total{1},
                      [](Total a, Total b) { return host::multiply(a, b); });
  }
  accumulate(scan, x, y, block.count, Total{0}, [](Total a, Total b) { return host::add(a, b); });
}

KILN_VECTORIZED void scan_block(const Scan& scan, const host::Call& call,
                                const Lanes::Block& block) {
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
