// The primitives that work along the last axis.

#include <bit>
#include <cmath>
#include <optional>

#include "eval/arithmetic.h"
#include "eval/primitives.h"
#include "eval/wide.h"

namespace tk::host {
namespace {

/// One row of the input. It is read a block at a time, so its length is not limited by memory.
template <class T>
struct Row {
  const Call& call;
  DType type;
  int64_t index;
  int64_t length;

  /// Calls `visit(value, position)`.
  template <class Visit>
  void read(const Visit& visit) const {
    for_each_block<T>(type, call.inputs[0], {index * length, length},
                      [&](const T* values, int64_t done, int64_t count) {
                        for (int64_t i = 0; i < count; ++i) visit(values[i], done + i);
                      });
  }

  /// Writes `function(value)` for each element, in order, to the same row of the result.
  template <class Function>
  void write(const Function& function) const {
    for_each_block<T>(type, call.inputs[0], {index * length, length},
                      [&](T* values, int64_t done, int64_t count) {
                        for (int64_t i = 0; i < count; ++i) values[i] = function(values[i]);
                        store(type, call.result, {index * length + done, count}, values);
                      });
  }
};

template <class T, class Function>
Kernel for_each_row(const Problem& problem, Function function) {
  const auto& [type, shape] = problem.inputs[0];
  const auto task = [function, type = type, length = shape.back()](const Call& call,
                                                                   int64_t index) {
    function(Row<T>{call, type, index, length});
  };
  return {.tasks = problem.result.size() / problem.result.shape.back(),
          .task_cost = 8 * shape.back() + 16,
          .run = each_task(task)};
}

constexpr uint64_t kTop = uint64_t{1} << 63;

/// An unsigned number in the order of `value`, with both zeros equal and NaN the greatest.
template <class T>
uint64_t rank_of(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    if (is_nan(value)) return ~uint64_t{0};
    const auto bits = std::bit_cast<uint64_t>(value == 0 ? 0.0 : value);
    return (bits & kTop) != 0 ? ~bits : bits | kTop;
  } else {
    return static_cast<uint64_t>(value) ^ (std::is_signed_v<T> ? kTop : 0);
  }
}

/// The converse.
template <class T>
T ranked(uint64_t rank) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::bit_cast<T>((rank & kTop) != 0 ? rank ^ kTop : ~rank);
  } else {
    return static_cast<T>(rank ^ (std::is_signed_v<T> ? kTop : 0));
  }
}

template <class T>
Kernel arg_reduce_kernel(const Problem& problem) {
  const bool lowest = problem.attributes.kind() == Reduction::min;
  const bool last = problem.attributes.flag("last");
  return for_each_row<T>(problem, [=](const Row<T>& row) {
    uint64_t best = 0;
    int64_t winner = 0;
    row.read([&](T value, int64_t position) {
      const uint64_t merit = lowest && !is_nan(value) ? ~rank_of(value) : rank_of(value);
      if (merit > best || (last && merit == best)) {
        best = merit;
        winner = position;
      }
    });
    store_one(DType::i64, row.call.result, row.index, winner);
  });
}

template <class T>
Kernel scan_kernel(const Problem& problem) {
  return for_each_row<T>(problem, [kind = problem.attributes.kind()](const Row<T>& row) {
    T total = identity<T>(kind, row.type);
    row.write([&](T value) { return total = combine(kind, total, value); });
  });
}

struct Entry {
  uint64_t rank;
  int64_t position;
  auto operator<=>(const Entry&) const = default;
};

/// Gathers entries in twice the room that the first `count` need. When that is full the worse half
/// goes, and the last that stays turns away most of the rest of the row by one comparison.
template <class T>
Kernel sort_kernel(const Problem& problem) {
  const bool descending = problem.attributes.flag("descending");
  const int64_t count = problem.result.shape.back();
  const int64_t room = std::min(problem.inputs[0].shape.back(), 2 * count + 64);
  Kernel kernel = for_each_row<T>(problem, [=](const Row<T>& row) {
    auto* const entries = reinterpret_cast<Entry*>(row.call.scratch);
    int64_t held = 0;
    std::optional<T> bar;
    const auto keep_first = [&] {
      std::nth_element(entries, entries + count - 1, entries + held);
      held = count;
    };
    row.read([&](T value, int64_t position) {
      if (bar && (descending ? value <= *bar : value >= *bar)) return;
      if (held == room) {
        keep_first();
        const uint64_t rank = entries[count - 1].rank;
        bar = ranked<T>(descending ? ~rank : rank);
      }
      entries[held++] = {descending ? ~rank_of(value) : rank_of(value), position};
    });
    keep_first();
    std::sort(entries, entries + count);
    for (int64_t i = 0; i < count; ++i)
      store_one(DType::i64, row.call.result, row.index * count + i, entries[i].position);
  });
  kernel.scratch_size = 2 * byte_size(DType::i64, room);
  return kernel;
}

void softmax(const Row<double>& row) {
  double peak = identity<double>(Reduction::max, row.type);
  row.read([&](double x, int64_t) { peak = maximum(peak, x); });
  double sum = 0;
  row.read([&](double x, int64_t) { sum += std::exp(x - peak); });
  row.write([&](double x) { return std::exp(x - peak) / sum; });
}

Kernel normalize_kernel(const Problem& problem) {
  const double epsilon = problem.attributes.real("epsilon");
  const bool center = problem.attributes.flag("center");
  return for_each_row<double>(problem, [=](const Row<double>& row) {
    const auto length = static_cast<double>(row.length);
    double sum = 0;
    if (center) row.read([&](double x, int64_t) { sum += x; });
    const double mean = sum / length;
    double squares = 0;
    row.read([&](double x, int64_t) { squares += (x - mean) * (x - mean); });
    const double deviation = std::sqrt(squares / length + epsilon);
    row.write([&](double x) { return (x - mean) / deviation; });
  });
}

}  // namespace

Kernel row_kernel(const Problem& problem) {
  if (problem.op == Op::softmax) return for_each_row<double>(problem, softmax);
  if (problem.op == Op::normalize) return normalize_kernel(problem);
  return with_wide_type(problem.inputs[0].dtype, [&]<class T>(T) {
    if (problem.op == Op::arg_reduce) return arg_reduce_kernel<T>(problem);
    return problem.op == Op::scan ? scan_kernel<T>(problem) : sort_kernel<T>(problem);
  });
}

}  // namespace tk::host
