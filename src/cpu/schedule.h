#pragma once

// What the CPU device decides once for all sizes: fusion, layouts, copies and buffers.

#include "cpu/groups.h"
#include "cpu/view.h"
#include "cpu/weights.h"

namespace tk::cpu {

struct Buffer {
  enum class Home : uint8_t { arena, input, output, weights };
  Home home = Home::arena;
  Type type;
  size_t port = 0;  ///< Of an input or an output.
  std::shared_ptr<Weights> weights;
  /// The steps that use it, from first to last, or -1 if none does.
  int first = -1;
  int last = -1;
};

struct Step {
  enum class Kind : uint8_t {
    plain,  ///< A kernel of `eval`, on dense row-major operands.
    copy,
    gather,
    scatter,
    elements,
    cut,
    iota,
    check,  ///< Its result is its first input, where that lies.
    scan,
    sort,  ///< Or an `arg_reduce`.
    chain,
    weighted,
    packed,
    matmul,
    pool,
    attention,
  };
  Kind kind;
  Group group;
  std::vector<View> inputs;
  View result;
  Ints order;  ///< Of the axes in memory, for a chain, a gather, a pool, a scan or a sort.
  std::shared_ptr<Weights> weights;  ///< Of a weighted group.
};

struct Schedule {
  std::shared_ptr<const Graph> graph;
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
};

Schedule make_schedule(std::shared_ptr<const Graph> graph, WeightStore& store, int threads);

}  // namespace tk::cpu
