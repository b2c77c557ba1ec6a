// The primitives that make, check and follow indices, for elements of whole bytes.

#include <cstring>
#include <numeric>

#include "base/vectorized.h"
#include "cpu/integer_math.h"
#include "cpu/kernels.h"
#include "cpu/vector_math.h"
#include "eval/arithmetic.h"
#include "eval/loops.h"
#include "eval/wide.h"
#include "ir/index_check.h"

namespace tk::cpu {
namespace {

using host::blocks_of;
using host::kBlock;

/// Calls `visit(indices, done, count)` for blocks of them, in place where they are int64.
template <class Visit>
void read_indices(DType type, const std::byte* data, host::Run run, const Visit& visit) {
  if (type == DType::i64) return visit(elements<int64_t>(data) + run.first, 0, run.count);
  host::for_each_block<int64_t>(type, data, run, visit);
}

void check_indices(const Node& check, const int64_t* x, int64_t count, int64_t size) {
  const int64_t low = check.attributes.flag("from_end") ? -std::max<int64_t>(size, 0) : 0;
  if (all_between(x, count, low, size)) return;
  const auto is_outside = [&](int64_t index) { return index < low || index >= size; };
  throw index_error(check.origin, check.attributes, *std::find_if(x, x + count, is_outside), size);
}

/// Calls `function` with `bytes`, as a constant if a move of that size is one instruction.
template <class Function>
void with_size(int64_t bytes, const Function& function) {
  switch (bytes) {
    case 1: return function(std::integral_constant<int64_t, 1>{});
    case 2: return function(std::integral_constant<int64_t, 2>{});
    case 4: return function(std::integral_constant<int64_t, 4>{});
    case 8: return function(std::integral_constant<int64_t, 8>{});
    default: return function(bytes);
  }
}

/// Copies the rows that `indices` name, of the `size` that `from` has.
void pick_rows(const std::byte* from, int64_t size, int64_t row_bytes, const int64_t* indices,
               int64_t count, std::byte* to) {
  with_size(row_bytes, [=](auto bytes) {
    for (int64_t i = 0; i < count; ++i) {
      if (const int64_t row = resolve_index(indices[i], size); row != kOutside) {
        std::memcpy(to + i * bytes, from + row * bytes, bytes);
      } else {
        std::memset(to + i * bytes, 0, bytes);
      }
    }
  });
}

KILN_VECTORIZED void fill_words(uint32_t* to, int64_t count, uint32_t word) {
  fill(to, count, [=](int64_t) { return word; });
}

/// Places in a list of indices that name consecutive rows, as most of a padded axis does.
host::Run longest_ascent(const int64_t* indices, int64_t count, int64_t size) {
  host::Run longest{0, 0};
  for (int64_t first = 0, i = 0; i < count; ++i) {
    if (indices[i] < 0 || indices[i] >= size) {
      first = i + 1;
    } else if (i > first && indices[i] != indices[i - 1] + 1) {
      first = i;
    }
    if (i + 1 - first > longest.count) longest = {first, i + 1 - first};
  }
  return longest;
}

/// A gather on an array as it lies in memory: [slabs, size, length] to [slabs, picks, length].
struct Picking {
  DType index_type;
  int64_t slabs = 1;
  int64_t size;
  int64_t picks;
  int64_t length = 1;

  Picking(const Problem& problem, const Ints& shape, size_t gather)
      : index_type(problem.inputs[1 + gather].dtype),
        picks(element_count(problem.inputs[1 + gather].shape)) {
    const int64_t axis = problem.step.group.nodes[gather]->attributes.integer("axis");
    size = shape[axis];
    bool is_before = true;
    for (const int64_t other : problem.step.order) {
      is_before &= other != axis;
      if (other != axis) (is_before ? slabs : length) *= shape[other];
    }
  }
};

/// Calls `combine(row of the result, row of updates)` in the order of the indices.
template <class Combine>
void for_each_update(const host::Call& call, int64_t count, int64_t size, Combine combine) {
  const auto* indices = elements<int64_t>(call.inputs[1]);
  for (int64_t i = 0; i < count; ++i) {
    if (const int64_t row = resolve_index(indices[i], size); row != kOutside) combine(row, i);
  }
}

template <class T>
void combine_updates(const host::Call& call, Reduction kind, int64_t count, int64_t size,
                     int64_t length) {
  T* const result = elements<T>(call.result);
  const T* const updates = elements<T>(call.inputs[2]);
  if (length == 1) {
    return for_each_update(call, count, size, [=](int64_t row, int64_t i) {
      result[row] = host::combine(kind, result[row], updates[i]);
    });
  }
  for_each_update(call, count, size, [=](int64_t row, int64_t i) {
    T* const to = result + row * length;
    const T* const from = updates + i * length;
    if constexpr (std::is_same_v<T, float>) {
      const float* const operands[] = {to, from};
      if (kind == Reduction::sum) return map_floats(Op::add, operands, to, length);
    }
    for (int64_t k = 0; k < length; ++k) to[k] = host::combine(kind, to[k], from[k]);
  });
}

}  // namespace

host::Kernel iota_kernel(const Problem& problem) {
  const int64_t size = element_count(problem.result.shape);
  return {.tasks = size, .run = [](const host::Call& call, int64_t begin, int64_t end) {
            std::iota(elements<int64_t>(call.result) + begin, elements<int64_t>(call.result) + end,
                      begin);
          }};
}

host::Kernel check_kernel(const Problem& problem) {
  return {.tasks = element_count(problem.result.shape),
          .run = [type = problem.result.dtype, &check = problem.node()](
                     const host::Call& call, int64_t begin, int64_t end) {
            const auto size = host::load_one<int64_t>(DType::i64, call.inputs[1], 0);
            read_indices(type, call.inputs[0], {begin, end - begin},
                         [&](const int64_t* x, int64_t, int64_t count) {
                           check_indices(check, x, count, size);
                         });
          }};
}

// Of two gathers, the one along the outer axis only chooses the slabs that the other reads.
host::Kernel gather_kernel(const Problem& problem) {
  const Ints& order = problem.step.order;
  const auto depth = [&](size_t gather) {
    return std::ranges::find(order, problem.step.group.nodes[gather]->attributes.integer("axis"));
  };
  const bool is_pair = problem.step.group.nodes.size() == 2;
  const size_t inner_number = is_pair && depth(1) > depth(0) ? 1 : 0;
  const size_t outer_number = is_pair ? 1 - inner_number : 0;
  const Ints& shape = problem.inputs[0].shape;
  const Picking inner(problem, shape, inner_number);
  const Picking outer(problem, shape, outer_number);
  const int64_t row_bytes = byte_size(problem.result.dtype, inner.length);
  const int64_t slabs = element_count(problem.result.shape) / (inner.picks * inner.length);
  const int64_t between = is_pair ? slabs / (outer.slabs * outer.picks) : 1;
  // Counted, since dividing it out takes as long as copying a short slab.
  struct Place {
    int64_t stack, pick, slab;
  };
  const auto source_of = [=](const host::Call& call, Place& place) {
    if (!is_pair) return place.stack++;
    const std::byte* const indices = call.inputs[1 + outer_number];
    const int64_t row =
        resolve_index(outer.index_type == DType::i64
                          ? elements<int64_t>(indices)[place.pick]
                          : host::load_one<int64_t>(outer.index_type, indices, place.pick),
                      outer.size);
    const int64_t source = (place.stack * outer.size + row) * between + place.slab;
    if (++place.slab == between) {
      place.slab = 0;
      if (++place.pick == outer.picks) place = {place.stack + 1, 0, 0};
    }
    return row == kOutside ? kOutside : source;
  };
  const auto place_of = [=](int64_t slab) {
    return is_pair
               ? Place{slab / between / outer.picks, slab / between % outer.picks, slab % between}
               : Place{slab, 0, 0};
  };

  // A task is a block of the indices in one slab. Those of a block follow each other.
  const int64_t block = std::min(inner.picks, blocks_of(inner.length, 4 * kBlock));
  const auto run = [=](const host::Call& call, int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t first = begin / slabs * block;
      const int64_t first_slab = begin % slabs;
      const int64_t end_slab = std::min(slabs, first_slab + end - begin);
      const auto pick = [&](const int64_t* indices, int64_t done, int64_t count) {
        const host::Run ascent = end_slab - first_slab > 1
                                     ? longest_ascent(indices, count, inner.size)
                                     : host::Run{0, 0};
        const int64_t rest = ascent.first + ascent.count;
        Place place = place_of(first_slab);
        for (int64_t slab = first_slab; slab < end_slab; ++slab) {
          std::byte* const to = call.result + (slab * inner.picks + first + done) * row_bytes;
          const int64_t source = source_of(call, place);
          if (source == kOutside) {
            std::memset(to, 0, count * row_bytes);
            continue;
          }
          const std::byte* const from = call.inputs[0] + source * inner.size * row_bytes;
          if (ascent.count > 0) {
            pick_rows(from, inner.size, row_bytes, indices, ascent.first, to);
            std::memcpy(to + ascent.first * row_bytes, from + indices[ascent.first] * row_bytes,
                        ascent.count * row_bytes);
          }
          pick_rows(from, inner.size, row_bytes, indices + rest, count - rest,
                    to + rest * row_bytes);
        }
      };
      read_indices(inner.index_type, call.inputs[1 + inner_number],
                   {first, std::min(block, inner.picks - first)}, pick);
      begin += end_slab - first_slab;
    }
  };
  return {.tasks = blocks_of(block, inner.picks) * slabs,
          .task_cost = block * (inner.length + 2),
          .run = run};
}

host::Kernel gather_elements_kernel(const Problem& problem) {
  const Ints& shape = problem.result.shape;
  const int64_t width = shape.back();
  const int64_t table_size = problem.inputs[0].shape[0];
  const int64_t element_size = byte_size(problem.result.dtype, 1);
  const host::Loops rows(shape, {problem.inputs[1].strides}, host::all_axes(shape.size() - 1));
  const Node* const check = &problem.node();
  const bool from_end = check->attributes.flag("from_end");
  const auto task = [=](const host::Call& call, int64_t row) {
    const auto integers = [&](size_t input) { return elements<int64_t>(call.inputs[input]); };
    const int64_t start = integers(1)[rows.offset(0, row)];
    const int64_t* const indices = integers(2) + row * width;
    const int64_t size = std::max<int64_t>(*integers(3), 0);
    const int64_t limit = *integers(4);
    // An index from 0 up to this needs no other test.
    const uint64_t plain = start >= 0 && size <= table_size - start && limit <= 0 ? size : 0;
    with_size(element_size, [=, table = call.inputs[0], result = call.result](auto bytes) {
      std::byte* const to = result + row * width * bytes;
#pragma GCC unroll 4
      for (int64_t i = 0; i < width; ++i) {
        const int64_t x = indices[i];
        if (static_cast<uint64_t>(x) < plain) [[likely]] {
          std::memcpy(to + i * bytes, table + (start + x) * bytes, bytes);
          continue;
        }
        if (x < (from_end ? -size : 0) || x >= size) check_indices(*check, indices + i, 1, size);
        const int64_t place = host::add(start, host::add(x, x < limit ? *integers(5) : 0));
        pick_rows(table, table_size, bytes, &place, 1, to + i * bytes);
      }
    });
  };
  return {.tasks = rows.count(), .task_cost = width, .run = host::each_task(task)};
}

host::Kernel cut_kernel(const Problem& problem) {
  const Ints& shape = problem.result.shape;
  const int64_t width = shape.back();
  const host::Loops rows(shape, {problem.inputs[0].strides}, host::all_axes(shape.size() - 1));
  const bool keeps_front = problem.node().inputs[1] == problem.step.group.inputs[0];
  const auto task = [=](const host::Call& call, int64_t row) {
    const int64_t limit = elements<int64_t>(call.inputs[0])[rows.offset(0, row)];
    const int64_t begin = keeps_front ? 0 : std::clamp<int64_t>(limit, 0, width);
    const int64_t end = keeps_front ? std::clamp<int64_t>(limit, -1, width - 1) + 1 : width;
    uint32_t* const to = elements<uint32_t>(call.result) + row * width;
    std::copy_n(elements<uint32_t>(call.inputs[1]) + row * width + begin, end - begin, to + begin);
    fill_words(to + (keeps_front ? end : 0), width - (end - begin),
               *elements<uint32_t>(call.inputs[2]));
  };
  return {.tasks = rows.count(), .task_cost = width / 4, .run = host::each_task(task)};
}

bool has_scatter_kernel(DType type, Reduction kind) {
  if (kind == Reduction::none) return bit_width(type) >= 8;
  return type == DType::f32 || is_index_type(type);
}

host::Kernels scatter_kernels(const Problem& problem) {
  const DType type = problem.result.dtype;
  const Reduction kind = problem.node().attributes.kind();
  const int64_t size = problem.result.shape[0];
  const int64_t length = element_count(problem.result.shape) / size;
  const int64_t count = problem.inputs[1].shape[0];
  const auto update = [=](const host::Call& call, int64_t, int64_t) {
    if (kind == Reduction::none) {
      return with_size(byte_size(type, length), [&](auto bytes) {
        for_each_update(call, count, size, [&](int64_t row, int64_t i) {
          std::memcpy(call.result + row * bytes, call.inputs[2] + i * bytes, bytes);
        });
      });
    }
    if (type == DType::f32) return combine_updates<float>(call, kind, count, size, length);
    if (type == DType::i32) return combine_updates<int32_t>(call, kind, count, size, length);
    combine_updates<int64_t>(call, kind, count, size, length);
  };
  return {copy_kernel(problem.inputs[0], problem.result), {.run = update}};
}

}  // namespace tk::cpu
