#include <array>

#include "eval/arithmetic.h"
#include "eval/loops.h"
#include "eval/primitives.h"
#include "eval/wide.h"
#include "eval/window.h"

namespace tk::host {
namespace {

template <class T>
class Total {
 public:
  Total(Reduction kind, DType type) : kind_(kind), type_(type), total_(identity<T>(kind, type)) {}

  void include(const std::byte* data, Run run) {
    for_each_block<T>(type_, data, run, [&](const T* values, int64_t, int64_t count) {
      for (int64_t i = 0; i < count; ++i) total_ = combine(kind_, total_, values[i]);
    });
    count_ += run.count;
  }
  void write(std::byte* data, int64_t index) const {
    store_one(type_, data, index, finish(kind_, total_, count_));
  }

 private:
  Reduction kind_;
  DType type_;
  T total_;
  int64_t count_ = 0;
};

template <class T>
Kernel reduce_as(const Problem& problem) {
  const Ints& shape = problem.inputs[0].shape;
  const Ints strides = dense_strides(shape);
  const Loops kept(problem.result.shape, {strides});
  Loops reduced(shape, {strides}, problem.attributes.ints("axes"));
  const int64_t cost = reduced.count();
  const Loops::Axis inner = reduced.pop();
  const int64_t runs = cost == 0 ? 0 : reduced.count();
  const Total<T> empty(problem.attributes.kind(), problem.result.dtype);

  const auto task = [=](const Call& call, int64_t index) {
    Total<T> total = empty;
    const int64_t first = kept.offset(0, index);
    for (int64_t run = 0; run < runs; ++run) {
      total.include(call.inputs[0], {first + reduced.offset(0, run), inner.size, inner.strides[0]});
    }
    total.write(call.result, index);
  };
  return {.tasks = kept.count(), .task_cost = 4 * cost + 16, .run = each_task(task)};
}

/// Includes the part of a window that `axes` span, in the slab numbered `slab` of the input.
template <class T>
void include_window(Total<T>& total, const std::byte* data, std::span<const WindowAxis> axes,
                    const int64_t* position, int64_t slab) {
  if (axes.empty()) return total.include(data, {slab});
  const WindowAxis& axis = axes.front();
  const Interval taps = axis.taps(*position);
  const auto source = [&](int64_t tap) { return slab * axis.input + axis.source(*position, tap); };
  if (axes.size() == 1) {
    return total.include(data, {source(taps.begin), taps.size(), axis.dilation});
  }
  for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
    include_window(total, data, axes.subspan(1), position + 1, source(tap));
  }
}

template <class T>
Kernel pool_as(const Problem& problem) {
  const std::vector<WindowAxis> axes =
      window_axes(problem.attributes, problem.bindings, problem.inputs[0].shape,
                  problem.result.shape, problem.attributes.ints("kernel"));
  const Total<T> empty(problem.attributes.kind(), problem.result.dtype);

  const auto task = [=](const Call& call, int64_t index) {
    std::array<int64_t, kMaxRank> position{};
    int64_t plane = index;
    for (size_t i = axes.size(); i-- > 0; plane /= axes[i].output) {
      position[i] = plane % axes[i].output;
    }
    Total<T> total = empty;
    include_window(total, call.inputs[0], axes, position.data(), plane);
    total.write(call.result, index);
  };
  return {.tasks = problem.result.size(), .task_cost = 64, .run = each_task(task)};
}

}  // namespace

Kernel reduce_kernel(const Problem& problem) {
  return with_wide_type(problem.result.dtype, [&]<class T>(T) { return reduce_as<T>(problem); });
}

Kernel pool_kernel(const Problem& problem) {
  return with_wide_type(problem.result.dtype, [&]<class T>(T) { return pool_as<T>(problem); });
}

}  // namespace tk::host
