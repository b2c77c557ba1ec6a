// The primitives whose data decides what is read or written.

#include <cstring>
#include <optional>

#include "base/element.h"
#include "eval/arithmetic.h"
#include "eval/copy.h"
#include "eval/primitives.h"
#include "eval/wide.h"
#include "ir/index_check.h"

namespace tk::host {
namespace {

/// Counts a negative index from the end. Nothing if it is outside.
std::optional<int64_t> resolve(int64_t index, int64_t size) {
  if (index < -size || index >= size) return std::nullopt;
  return index < 0 ? index + size : index;
}

/// Arrays seen as rows of `length` elements of `width` bits.
struct Rows {
  int width;
  int64_t length;

  bool whole_bytes() const { return width * length % 8 == 0; }
  int64_t bytes() const { return width * length / 8; }

  /// Clears the row if there is no source.
  void copy(const std::byte* from, std::optional<int64_t> source, std::byte* to,
            int64_t target) const {
    if (!whole_bytes()) {
      for (int64_t i = 0; i < length; ++i) {
        const uint64_t bits = source ? read_bits(from, width, *source * length + i) : 0;
        write_bits(to, width, target * length + i, bits);
      }
    } else if (source && bytes() == 4) {
      std::memcpy(to + target * 4, from + *source * 4, 4);  // Common enough to save the call.
    } else if (source) {
      std::memcpy(to + target * bytes(), from + *source * bytes(), bytes());
    } else {
      std::memset(to + target * bytes(), 0, bytes());
    }
  }
};

template <class T>
Kernel combine_kernel(const Problem& problem) {
  const DType type = problem.result.dtype;
  const Reduction kind = problem.attributes.kind();
  const int64_t size = problem.result.shape[0];
  const Rows rows{bit_width(type), problem.result.size() / size};

  const auto update = [=](const Call& call, int64_t source, int64_t target) {
    if (kind == Reduction::none) return rows.copy(call.inputs[2], source, call.result, target);
    for_each_block<T>(type, call.inputs[2], {source * rows.length, rows.length},
                      [&](const T* updates, int64_t done, int64_t count) {
                        T values[kBlock];
                        const Run run{target * rows.length + done, count};
                        load(type, call.result, run, values);
                        for (int64_t i = 0; i < count; ++i) {
                          values[i] = combine(kind, values[i], updates[i]);
                        }
                        store(type, call.result, run, values);
                      });
  };
  return {.run = [=, count = problem.inputs[1].size()](const Call& call, int64_t, int64_t) {
    for (int64_t i = 0; i < count; ++i) {
      const auto target = resolve(load_one<int64_t>(DType::i64, call.inputs[1], i), size);
      if (target) update(call, i, *target);
    }
  }};
}

struct Box {
  float y1, x1, y2, x2;

  float area() const { return (y2 - y1) * (x2 - x1); }
  bool misses(const Box& other) const {
    return std::max({y1 - other.y2, other.y1 - y2, x1 - other.x2, other.x1 - x2}) >= 0;
  }
};

float intersection_over_union(const Box& a, const Box& b) {
  const float height = std::max(std::min(a.y2, b.y2) - std::max(a.y1, b.y1), 0.0F);
  const float width = std::max(std::min(a.x2, b.x2) - std::max(a.x1, b.x1), 0.0F);
  return height * width / (a.area() + b.area() - height * width);
}

}  // namespace

Kernels check_kernels(const Problem& problem, const Origin& origin) {
  const DType type = problem.result.dtype;
  const int64_t count = problem.result.size();
  // One task, which no device hands to another thread.
  const auto verify = [=, check = problem.attributes](const Call& call, int64_t, int64_t) {
    const auto size = load_one<int64_t>(DType::i64, call.inputs[1], 0);
    const int64_t lowest = check.flag("from_end") ? -std::max<int64_t>(size, 0) : 0;
    for_each_block<int64_t>(type, call.inputs[0], {0, count},
                            [&](const int64_t* indices, int64_t, int64_t length) {
                              for (const int64_t index : std::span(indices, length)) {
                                if (index < lowest || index >= size)
                                  throw index_error(origin, check, index, size);
                              }
                            });
  };
  return {{.run = verify}, copy_kernel(type, {count}, 0, {0, {1}}, {0, {1}})};
}

Kernel gather_kernel(const Problem& problem) {
  const Ints& shape = problem.inputs[0].shape;
  const int64_t axis = problem.attributes.integer("axis");
  const int64_t size = shape[axis];
  const int64_t picks = problem.inputs[1].size();
  const Rows rows{bit_width(problem.result.dtype),
                  element_count(std::span(shape).subspan(axis + 1))};
  const int64_t row_count = problem.result.size() / rows.length;
  // A task fills whole bytes.
  const int64_t rows_per_task = rows.whole_bytes() ? blocks_of(rows.length, kBlock) : kBlock;

  const auto task = [=, index_type = problem.inputs[1].dtype](const Call& call, int64_t part) {
    const int64_t end = std::min(row_count, (part + 1) * rows_per_task);
    for (int64_t row = part * rows_per_task; row < end;) {
      int64_t indices[kBlock];
      const int64_t slab = row / picks;
      const Run run{row % picks, std::min(end - row, picks - row % picks)};
      load(index_type, call.inputs[1], run, indices);
      for (int64_t i = 0; i < run.count; ++i, ++row) {
        std::optional<int64_t> source = resolve(indices[i], size);
        if (source) *source += slab * size;
        rows.copy(call.inputs[0], source, call.result, row);
      }
    }
  };
  return {.tasks = blocks_of(rows_per_task, row_count),
          .task_cost = rows_per_task * (rows.length + 16),
          .run = each_task(task)};
}

Kernels scatter_kernels(const Problem& problem) {
  const DType type = problem.result.dtype;
  return {copy_kernel(type, {problem.result.size()}, 0, {0, {1}}, {0, {1}}),
          with_wide_type(type, [&]<class T>(T) { return combine_kernel<T>(problem); })};
}

Kernel compact_kernel(const Problem& problem) {
  return {.run = [size = problem.inputs[0].size(), count = problem.result.size()](
                     const Call& call, int64_t, int64_t) {
    std::memset(call.result, 0, count * sizeof(int64_t));
    int64_t found = 0;
    for (int64_t i = 0; i < size && found < count; ++i) {
      if (call.inputs[0][i] != std::byte{0})
        std::memcpy(call.result + found++ * sizeof i, &i, sizeof i);
    }
  }};
}

Kernel suppress_kernel(const Problem& problem) {
  const int64_t boxes = problem.inputs[0].shape[1];
  const int64_t classes = problem.result.shape[1];
  const int64_t length = problem.result.shape[2];

  const auto task = [=](const Call& call, int64_t row) {
    const auto threshold = load_one<float>(DType::f32, call.inputs[2], 0);
    auto* const kept = reinterpret_cast<Box*>(call.scratch);
    Box* end = kept;
    for (int64_t i = row * length; i < (row + 1) * length; ++i) {
      const auto index = load_one<int64_t>(DType::i64, call.inputs[1], i);
      bool keep = index >= 0 && index < boxes;
      if (keep) {
        Box box{};
        std::memcpy(&box, call.inputs[0] + (row / classes * boxes + index) * sizeof box,
                    sizeof box);
        keep = std::none_of(kept, end, [&](const Box& other) {
          if (threshold >= 0 && box.misses(other)) return false;
          return intersection_over_union(box, other) > threshold;
        });
        if (keep) *end++ = box;
      }
      call.result[i] = static_cast<std::byte>(keep);
    }
  };
  return {.tasks = problem.result.size() / length,
          .task_cost = length * 64,
          .scratch_size = length * sizeof(Box),
          .run = each_task(task)};
}

}  // namespace tk::host
