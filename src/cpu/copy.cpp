// Copies between views. What `eval` does in tiles is fast enough, but for the cases here.

#include "eval/copy.h"

#include <algorithm>
#include <cstring>

#include "cpu/kernels.h"
#include "cpu/vectorized.h"
#include "eval/loops.h"

namespace tk::cpu {
namespace {

constexpr int64_t kLineBytes = 64;
constexpr int64_t kMostRepeats = 8;

template <class T, class Times>
[[gnu::always_inline]] inline void repeat_each(const T* from, T* to, int64_t count, Times times) {
  const int64_t length = times;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const T value = from[i];
#pragma GCC unroll 4
    for (int64_t k = 0; k < length; ++k) to[i * length + k] = value;
  }
}

KILN_VECTORIZED void repeat_words(const uint32_t* from, uint32_t* to, int64_t count,
                                  int64_t times) {
  if (times == 2) return repeat_each(from, to, count, std::integral_constant<int64_t, 2>{});
  if (times == 4) return repeat_each(from, to, count, std::integral_constant<int64_t, 4>{});
  repeat_each(from, to, count, times);
}

/// Rows of consecutive elements, each written `times` times, as in enlarging an image.
host::Kernel repeat_kernel(const host::Loops& outer, int64_t length, int64_t times) {
  const auto run = [=](const host::Call& call, int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t row = begin / length;
      const int64_t first = begin % length;
      const int64_t count = std::min(length - first, end - begin);
      repeat_words(elements<uint32_t>(call.inputs[0]) + outer.offset(0, row) + first,
                   elements<uint32_t>(call.result) + outer.offset(1, row) + first * times, count,
                   times);
      begin += count;
    }
  };
  return {.tasks = outer.count() * length, .task_cost = times, .run = run};
}

}  // namespace

host::Kernel copy_kernel(const Operand& from, const Operand& to) {
  const int width = bit_width(to.dtype);
  Ints order = host::all_axes(to.shape.size());
  std::ranges::sort(order, [&](int64_t a, int64_t b) { return to.strides[a] > to.strides[b]; });
  host::Loops outer(to.shape, {from.strides, to.strides}, order);
  const host::Loops::Axis columns = outer.pop();

  // The C library moves one long stretch faster than many short ones. Packed elements are dense.
  if (width < 8 || (outer.axes.empty() && columns.strides == Ints{1, 1})) {
    const int64_t size = byte_size(to.dtype, element_count(to.shape));
    return {.tasks = host::blocks_of(kLineBytes, size),
            .task_cost = kLineBytes / 4,
            .run = [size](const host::Call& call, int64_t begin, int64_t end) {
              const int64_t first = begin * kLineBytes;
              std::memcpy(call.result + first, call.inputs[0] + first,
                          std::min(size, end * kLineBytes) - first);
            }};
  }
  const host::Loops::Axis rows = outer.pop();
  if (width == 32 && columns.size <= kMostRepeats && columns.strides == Ints{0, 1} &&
      rows.strides == Ints{1, columns.size}) {
    return repeat_kernel(outer, rows.size, columns.size);
  }
  return host::copy_kernel(to.dtype, to.shape, 0, {0, from.strides}, {0, to.strides});
}

}  // namespace tk::cpu
