// The primitives that work along the last axis.

#include <bit>
#include <cmath>
#include <optional>
#include <utility>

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
  const T* held;  ///< Its values, if it was loaded together with its neighbours.

  /// Calls `visit(values, position of the first)`.
  template <class Visit>
  void read_blocks(const Visit& visit) const {
    if (held != nullptr) return visit(std::span(held, length), 0);
    for_each_block<T>(type, call.inputs[0], {index * length, length},
                      [&](const T* values, int64_t done, int64_t count) {
                        visit(std::span(values, count), done);
                      });
  }

  /// Calls `visit(value)`.
  template <class Visit>
  void read(const Visit& visit) const {
    read_blocks([&](std::span<const T> values, int64_t) {
      for (const T value : values) visit(value);
    });
  }
};

/// Consecutive elements of the result, which are stored a block at a time.
template <class T>
class Results {
 public:
  Results(DType type, std::byte* data, int64_t first) : type_(type), data_(data), first_(first) {}

  void put(T value) {
    values_[count_++] = value;
    if (count_ == kBlock) flush();
  }

  void flush() {
    store(type_, data_, {first_, count_}, values_);
    first_ += std::exchange(count_, 0);
  }

 private:
  DType type_;
  std::byte* data_;
  int64_t first_;
  int64_t count_ = 0;
  T values_[kBlock];
};

/// Calls `function(row, results)`. Short rows share a task, a load and a store.
template <class T, class Result, class Function>
Kernel for_each_row(const Problem& problem, Function function) {
  const DType type = problem.inputs[0].dtype;
  const int64_t length = problem.inputs[0].shape.back();
  const int64_t result_length = problem.result.shape.back();
  const int64_t rows = problem.result.size() / result_length;
  const int64_t together = blocks_of(std::max<int64_t>(length, 1), kBlock / 2);
  const auto task = [=, result_type = problem.result.dtype](const Call& call, int64_t part) {
    const int64_t first = part * together;
    const int64_t count = std::min(together, rows - first);
    T values[kBlock];
    if (together > 1 && length > 0)
      load(type, call.inputs[0], {first * length, count * length}, values);
    Results<Result> results(result_type, call.result, first * result_length);
    for (int64_t i = 0; i < count; ++i) {
      function(Row<T>{call, type, first + i, length, together > 1 ? values + i * length : nullptr},
               results);
    }
    results.flush();
  };
  return {.tasks = blocks_of(together, rows),
          .task_cost = together * (8 * length + 16),
          .run = each_task(task)};
}

constexpr uint64_t kTop = uint64_t{1} << 63;

/// An unsigned number in the order of `value`, with both zeros equal and NaN the greatest.
template <class T>
uint64_t rank_of(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    // Without branches, which the signs of real data would defeat. Adding 0 turns -0 into 0.
    const auto bits = std::bit_cast<uint64_t>(value + 0.0);
    return (bits ^ (kTop | -(bits >> 63))) | -uint64_t{is_nan(value)};
  } else {
    return static_cast<uint64_t>(value) ^ (std::is_signed_v<T> ? kTop : 0);
  }
}

/// The converse.
template <class T>
T ranked(uint64_t rank) {
  if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(std::bit_cast<double>((rank & kTop) != 0 ? rank ^ kTop : ~rank));
  } else {
    return static_cast<T>(rank ^ (std::is_signed_v<T> ? kTop : 0));
  }
}

/// The lowest or the highest of some values, found with vector instructions. Nothing if one is NaN,
/// or if they are too few to be worth it.
template <class T>
std::optional<T> extreme_of(std::span<const T> values, bool lowest) {
  if (values.size() < 32) return std::nullopt;
  const T* const data = values.data();
  T low = data[0];
  T high = data[0];
  T nans = 0;
#pragma omp simd reduction(min : low) reduction(max : high) reduction(+ : nans)
  for (size_t i = 0; i < values.size(); ++i) {
    low = data[i] < low ? data[i] : low;
    high = data[i] > high ? data[i] : high;
    nans += is_nan(data[i]) ? 1 : 0;
  }
  if (nans != 0) return std::nullopt;
  return lowest ? low : high;
}

template <class T>
Kernel arg_reduce_kernel(const Problem& problem) {
  const bool lowest = problem.attributes.kind() == Reduction::min;
  const bool last = problem.attributes.flag("last");
  return for_each_row<T, int64_t>(problem, [=](const Row<T>& row, Results<int64_t>& results) {
    uint64_t best = 0;
    int64_t winner = 0;
    const auto merit_of = [=](T x) { return lowest && !is_nan(x) ? ~rank_of(x) : rank_of(x); };
    const auto wins = [&](uint64_t merit) { return last ? merit >= best : merit > best; };
    row.read_blocks([&](std::span<const T> values, int64_t first) {
      if (const std::optional<T> extreme = extreme_of(values, lowest)) {
        if (!wins(merit_of(*extreme))) return;
        best = merit_of(*extreme);
        const auto place = last ? std::find(values.rbegin(), values.rend(), *extreme).base() - 1
                                : std::find(values.begin(), values.end(), *extreme);
        winner = first + (place - values.begin());
        return;
      }
      for (const T value : values) {
        const uint64_t merit = merit_of(value);
        winner += (first - winner) * wins(merit);
        best = std::max(best, merit);
        ++first;
      }
    });
    results.put(winner);
  });
}

template <class T>
Kernel scan_kernel(const Problem& problem) {
  const bool multiplies = problem.attributes.kind() == Reduction::prod;
  return for_each_row<T, T>(problem, [=](const Row<T>& row, Results<T>& results) {
    T total = multiplies ? 1 : 0;
    row.read([&](T x) { results.put(total = multiplies ? multiply(total, x) : add(total, x)); });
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
  const int64_t room = std::min(problem.inputs[0].shape.back(), 2 * count + 8);
  Kernel kernel =
      for_each_row<T, int64_t>(problem, [=](const Row<T>& row, Results<int64_t>& results) {
        auto* const entries = reinterpret_cast<Entry*>(row.call.scratch);
        int64_t held = 0;
        std::optional<T> bar;
        const auto falls_short = [&](T x) { return bar && (descending ? x <= *bar : x >= *bar); };
        row.read_blocks([&](std::span<const T> values, int64_t first) {
          const std::optional<T> best = bar ? extreme_of(values, !descending) : std::nullopt;
          if (best && falls_short(*best)) return;
          for (int64_t i = 0; i < std::ssize(values); ++i) {
            if (falls_short(values[i])) continue;
            if (held == room) {
              std::nth_element(entries, entries + count - 1, entries + held);
              held = count;
              bar = ranked<T>(descending ? ~entries[count - 1].rank : entries[count - 1].rank);
            }
            entries[held++] = {descending ? ~rank_of(values[i]) : rank_of(values[i]), first + i};
          }
        });
        std::sort(entries, entries + held);
        for (int64_t i = 0; i < count; ++i) results.put(entries[i].position);
      });
  kernel.scratch_size = 2 * byte_size(DType::i64, room);
  return kernel;
}

void softmax(const Row<double>& row, Results<double>& results) {
  double peak = identity<double>(Reduction::max, row.type);
  row.read([&](double x) { peak = maximum(peak, x); });
  double sum = 0;
  row.read([&](double x) { sum += std::exp(x - peak); });
  row.read([&](double x) { results.put(std::exp(x - peak) / sum); });
}

Kernel normalize_kernel(const Problem& problem) {
  const double epsilon = problem.attributes.real("epsilon");
  const bool center = problem.attributes.flag("center");
  return for_each_row<double, double>(
      problem, [=](const Row<double>& row, Results<double>& results) {
        const auto length = static_cast<double>(row.length);
        double sum = 0;
        if (center) row.read([&](double x) { sum += x; });
        const double mean = sum / length;
        double squares = 0;
        row.read([&](double x) { squares += (x - mean) * (x - mean); });
        const double deviation = std::sqrt(squares / length + epsilon);
        row.read([&](double x) { results.put((x - mean) / deviation); });
      });
}

}  // namespace

Kernel row_kernel(const Problem& problem) {
  if (problem.op == Op::softmax) return for_each_row<double, double>(problem, softmax);
  if (problem.op == Op::normalize) return normalize_kernel(problem);
  const DType type = problem.inputs[0].dtype;
  if (problem.op == Op::scan)
    return with_wide_type(type, [&]<class T>(T) { return scan_kernel<T>(problem); });
  const auto compare_as = [&]<class T>(T) {
    return problem.op == Op::sort ? sort_kernel<T>(problem) : arg_reduce_kernel<T>(problem);
  };
  // Comparing is exact in any type that holds the values.
  return is_float(type) && type != DType::f64 ? compare_as(float{})
                                              : with_wide_type(type, compare_as);
}

}  // namespace tk::host
