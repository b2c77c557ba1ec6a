// Runs a chain as a little program over tiles that stay in the first-level cache. Each instruction
// is a vectorized loop over a whole tile, so interpreting costs next to nothing.

#include <algorithm>
#include <array>
#include <atomic>

#include "cpu/chain_code.h"
#include "cpu/integer_math.h"
#include "cpu/kernels.h"
#include "cpu/vector_math.h"
#include "eval/arithmetic.h"
#include "eval/loops.h"
#include "eval/wide.h"
#include "runtime/fault_sites.h"

namespace tk::cpu {
namespace {

using chain::Code;
using chain::Input;
using chain::Instruction;
using chain::kTileElements;
using host::blocks_of;
using host::Loops;

constexpr size_t kMaxInputs = 2 * kMaxChain + 1;

/// An axis that tiles span.
struct Side {
  Loops::Axis axis;
  int64_t tile = 1;  ///< The extent of one.
  bool reduced = false;

  int64_t kept_tiles() const { return reduced ? 1 : blocks_of(tile, axis.size); }
  /// The positions that task number `index` along this side covers.
  std::pair<int64_t, int64_t> span(int64_t index) const {
    if (reduced) return {0, axis.size};
    return {index * tile, std::min(axis.size, (index + 1) * tile)};
  }
};

/// How the elements are cut up. A task is one tile of the result, with all that is reduced into it.
/// The operands of the loops are the inputs, then the result.
struct Tiling {
  Loops kept;
  Loops reduced;
  Side rows;
  Side columns;

  int64_t tasks() const { return kept.count() * rows.kept_tiles() * columns.kept_tiles(); }
  /// The elements in a register, which fills whole cache lines.
  int64_t capacity() const { return blocks_of(16, rows.tile * columns.tile) * 16; }
};

Tiling cut(const Problem& problem, const Code& code) {
  const Node& last = *problem.step.group.nodes.back();
  const bool reduces = code.reduction != Reduction::none;
  const Ints shape =
      reduces ? problem.bindings.evaluate(last.inputs[0].shape()) : problem.result.shape;
  std::vector<Ints> strides;
  for (const Input& input : code.inputs) {
    Ints& own = strides.emplace_back(input.strides);
    // A gather's indices span the axes in place of its own, and its table the others.
    if (input.role == Input::Role::table) {
      own[input.axis] = 0;
      own.insert(own.begin() + input.axis, shape.size() - own.size(), 0);
    } else {
      own.insert(own.begin(), input.axis, 0);
    }
    own.resize(shape.size());
  }
  strides.push_back(problem.result.strides);

  Ints kept;
  Ints reduced;
  Tiling tiling;
  for (const int64_t axis : problem.step.order) {
    if (shape[axis] == 1) continue;
    tiling.columns.reduced = problem.result.shape[axis] != shape[axis];
    (tiling.columns.reduced ? reduced : kept).push_back(axis);
  }
  if (code.whole_rows) {
    const int64_t axis = std::ssize(shape) - 1;
    std::erase(kept, axis);
    tiling.columns.axis = Loops(shape, strides, {axis}).pop();
  }
  tiling.kept = Loops(shape, strides, kept);
  tiling.reduced = Loops(shape, strides, reduced);
  const auto take = [&](Side& side) {
    side.axis = (side.reduced ? tiling.reduced : tiling.kept).pop();
  };
  if (!code.whole_rows) take(tiling.columns);
  // A tile of a reduction gives a row or a column of totals, or one total.
  tiling.rows.reduced = reduces && (!tiling.columns.reduced || !tiling.reduced.axes.empty());
  take(tiling.rows);

  const int64_t width = std::max<int64_t>(tiling.columns.axis.size, 1);
  // A transposed tile still writes whole cache lines.
  const int64_t widest = code.tile_elements() / (code.transposes ? 16 : 1);
  tiling.columns.tile = code.whole_rows ? width : std::min(width, widest);
  tiling.rows.tile = std::max<int64_t>(
      std::min(tiling.rows.axis.size, code.tile_elements() / tiling.columns.tile), 1);
  return tiling;
}

struct Tile {
  int64_t kept = 0;     ///< The trip of the kept loops.
  int64_t reduced = 0;  ///< And of the reduced ones.
  int64_t row = 0;
  int64_t column = 0;
  int64_t height = 0;
  int64_t width = 0;

  int64_t size() const { return height * width; }
};

/// One thread's state while it runs tasks.
class Machine {
 public:
  Machine(const Code& code, const Tiling& tiling, const host::Call& call)
      : code_(code),
        tiling_(tiling),
        call_(call),
        register_size_(byte_size(code.widest(), tiling.capacity())) {}

  /// The slots, and after them room for a tile of the widest type.
  static size_t scratch_size(const Code& code, const Tiling& tiling) {
    return (code.slots + 2) * byte_size(code.widest(), tiling.capacity());
  }

  void run(int64_t task) {
    const int64_t across = tiling_.columns.kept_tiles();
    const int64_t down = tiling_.rows.kept_tiles();
    const auto [top, bottom] = tiling_.rows.span(task / across % down);
    const auto [left, right] = tiling_.columns.span(task % across);
    const Tile whole{task / across / down, 0, top, left, bottom - top, right - left};
    if (code_.reduction != Reduction::none) return reduce(whole);

    const size_t result = code_.inputs.size();
    const int64_t first = offset(result, whole);
    if (code_.transposes) {
      const std::byte* answer = compute(whole, nullptr);
      watch(code_.site, floats(answer), whole.size());
      return store_tile(answer, whole.height, whole.width, call_.result + first * sizeof(float),
                        tiling_.rows.axis.strides[result], tiling_.columns.axis.strides[result]);
    }
    // Otherwise each tile is dense in the result too.
    if (code_.answers_integers) {
      std::byte* direct =
          code_.dtype == DType::i64 ? call_.result + first * sizeof(int64_t) : nullptr;
      const std::byte* answer = compute(whole, direct);
      if (answer == direct) return;
      return host::store(code_.dtype, call_.result, {first, whole.size()},
                         elements<int64_t>(answer));
    }
    std::byte* direct = code_.dtype == DType::f32 ? call_.result + first * sizeof(float) : nullptr;
    const float* answer = floats(compute(whole, direct));
    watch(code_.site, answer, whole.size());
    if (has_vector_cast(code_.dtype, code_.saturate)) {
      cast_floats(code_.dtype, answer, reinterpret_cast<uint8_t*>(call_.result) + first,
                  whole.size());
    } else if (answer != floats(direct)) {
      host::store(code_.dtype, call_.result, {first, whole.size()}, answer, code_.saturate);
    }
  }

 private:
  /// What an input's register was last filled with.
  struct Loaded {
    int64_t offset = 0;
    int64_t width = 0;
    int64_t size = 0;
  };

  std::byte* storage(size_t slot) const { return call_.scratch + slot * register_size_; }
  std::byte* spare() const { return storage(code_.slots); }

  int64_t offset(size_t operand, const Tile& tile) const {
    return tiling_.kept.offset(operand, tile.kept) + tiling_.reduced.offset(operand, tile.reduced) +
           tile.row * tiling_.rows.axis.strides[operand] +
           tile.column * tiling_.columns.axis.strides[operand];
  }

  void watch(int site, const float* values, int64_t count) const {
    if (site == 0 || *code_.status == nullptr || !overflows_f16(values, count)) return;
    for (const int record : {site, 0})
      std::atomic_ref(static_cast<FaultRecord*>(*code_.status)[record].is_set).store(1);
  }

  template <class T>
  const std::byte* load(size_t input, const Tile& tile) {
    const DType type = code_.inputs[input].dtype;
    const std::byte* data = call_.inputs[input];
    const int64_t first = offset(input, tile);
    const int64_t down = tiling_.rows.axis.strides[input];
    const int64_t across = tiling_.columns.axis.strides[input];
    const bool even = tile.height == 1 || down == across * tile.width;
    const DType held = std::is_integral_v<T> ? DType::i64 : DType::f32;
    if (type == held && even && across == 1) return data + first * sizeof(T);

    // A scalar or a bias is the same in every tile.
    T* values = elements<T>(storage(input));
    Loaded& loaded = loaded_[input];
    const int64_t width = even ? 0 : tile.width;
    if (loaded.offset == first && loaded.width == width && loaded.size >= tile.size())
      return storage(input);
    loaded = {first, width, tile.size()};
    if (even) {
      load_run(type, data, {first, tile.size(), across}, values);
    } else if (tile.width < std::min(tile.height, kShortRow)) {
      T* column = elements<T>(spare());
      for (int64_t x = 0; x < tile.width; ++x) {
        host::load(type, data, {first + x * across, tile.height, down}, column);
        for (int64_t y = 0; y < tile.height; ++y) values[y * tile.width + x] = column[y];
      }
    } else {
      for (int64_t row = 0; row < tile.height; ++row) {
        load_run(type, data, {first + row * down, tile.width, across}, values + row * tile.width);
      }
    }
    return storage(input);
  }

  template <class T>
  void look_up(size_t table, size_t indices, int64_t count, T* result) const {
    const T* const x = elements<T>(call_.inputs[table]);
    const int64_t size = code_.inputs[table].shape[0];
    const int64_t stride = code_.inputs[table].strides[0];
    const auto* const places = elements<int64_t>(registers_[indices]);
    const uint64_t dense = stride == 1 ? size : 0;
    int64_t i = 0;
#pragma GCC unroll 8
    for (; i < count; ++i) {
      if (static_cast<uint64_t>(places[i]) >= dense) break;
      result[i] = x[places[i]];
    }
    for (; i < count; ++i) {
      const int64_t place = resolve_index(places[i], size);
      result[i] = place == kOutside ? 0 : x[place * stride];
    }
  }

  /// A row of the tile lies within one row of the table.
  void gather_rows(size_t table, size_t indices, const Tile& tile, float* result) const {
    const Input& x = code_.inputs[table];
    const int64_t first = offset(table, tile);
    const Ints& down = tiling_.rows.axis.strides;
    const int64_t across = tiling_.columns.axis.strides[table];
    // The rows of the next tile are fetched too, since no prefetcher can foresee them.
    const int64_t known =
        std::min({2 * tile.height, tiling_.rows.axis.size - tile.row, tiling_.capacity()});
    auto* const rows = elements<int64_t>(spare());
    host::load(code_.inputs[indices].dtype, call_.inputs[indices],
               {offset(indices, tile), known, down[indices]}, rows);
    const auto start_of = [&](int64_t y) -> std::optional<int64_t> {
      const int64_t row = y < known ? resolve_index(rows[y], x.shape[x.axis]) : kOutside;
      if (row == kOutside) return std::nullopt;
      return first + row * x.strides[x.axis] + y * down[table];
    };
    const int bits = bit_width(x.dtype);
    const int64_t fetched = across == 1 ? std::min<int64_t>(tile.width * bits / 8, 512) : 0;
    for (int64_t y = 0; y < tile.height; ++y, result += tile.width) {
      if (const auto later = start_of(y + tile.height)) {
        for (int64_t at = 0; at < fetched; at += 64)
          __builtin_prefetch(call_.inputs[table] + *later * bits / 8 + at);
      }
      if (const auto start = start_of(y)) {
        load_run(x.dtype, call_.inputs[table], {*start, tile.width, across}, result);
      } else {
        std::fill_n(result, tile.width, 0.0F);
      }
    }
  }

  /// A list runs along the rows of the tile, and the table is float32.
  void gather_columns(size_t table, size_t list, const Tile& tile, float* result) const {
    const Input& x = code_.inputs[table];
    auto* const places = elements<int64_t>(spare());
    host::load(code_.inputs[list].dtype, call_.inputs[list],
               {offset(list, tile), tile.width, tiling_.columns.axis.strides[list]}, places);
    for (int64_t& place : std::span(places, tile.width))
      place = resolve_index(place, x.shape[x.axis]);
    const int64_t stride = x.strides[x.axis];
    const float* row = floats(call_.inputs[table]) + offset(table, tile);
    for (int64_t y = 0; y < tile.height; ++y, result += tile.width) {
#pragma GCC unroll 8
      for (int64_t i = 0; i < tile.width; ++i)
        result[i] = places[i] == kOutside ? 0 : row[places[i] * stride];
      row += tiling_.rows.axis.strides[table];
    }
  }

  template <class T>
  void cast(const Instruction& instruction, const T* x, int64_t count, std::byte* result) const {
    const DType type = instruction.dtype;
    host::store(type, spare(), {0, count}, x, instruction.flag);
    if (is_index_type(type))
      return host::load(type, spare(), {0, count}, elements<int64_t>(result));
    host::load(type, spare(), {0, count}, floats(result));
  }

  void execute_on_integers(const Instruction& instruction, int64_t count, std::byte* result) const {
    const Op op = instruction.op;
    const auto operand = [&](size_t i) {
      return elements<int64_t>(registers_[instruction.operands[i]]);
    };
    if (op == Op::cast) return cast(instruction, operand(0), count, result);
    if (is_comparison(op))
      return compare_integers(op, operand(0), operand(1), floats(result), count);
    if (op == Op::select && instruction.flag) {
      return wrap_integers(instruction.dtype, operand(0), operand(1), operand(2),
                           elements<int64_t>(result), count);
    }
    if (op == Op::select) {
      return select_integers(floats(registers_[instruction.operands[0]]), operand(1), operand(2),
                             elements<int64_t>(result), count);
    }
    map_integers(op, instruction.dtype, operand(0), operand(1), elements<int64_t>(result), count);
  }

  void execute(const Instruction& instruction, const Tile& tile, std::byte* target) const {
    if (instruction.on_integers) return execute_on_integers(instruction, tile.size(), target);
    const auto [a, b, c] = instruction.operands;
    const float* const operands[] = {floats(registers_[a]), floats(registers_[b]),
                                     floats(registers_[c])};
    float* result = floats(target);
    switch (instruction.op) {
      case Op::cast:
        if (has_vector_cast(instruction.dtype, instruction.flag)) {
          return narrow_floats(instruction.dtype, operands[0], result, tile.size());
        }
        watch(instruction.site, operands[0], tile.size());
        return cast(instruction, operands[0], tile.size(), target);
      case Op::gather:
        if (code_.inputs[a].shape.size() > 1) {
          return tiling_.columns.axis.strides[b] == 0 ? gather_rows(a, b, tile, result)
                                                      : gather_columns(a, b, tile, result);
        }
        if (instruction.dtype == DType::f32) return look_up(a, b, tile.size(), result);
        return look_up(a, b, tile.size(), elements<int64_t>(target));
      case Op::softmax: return softmax_rows(operands[0], result, tile.height, tile.width);
      case Op::normalize:
        return normalize_rows(operands[0], result, tile.height, tile.width, instruction.epsilon,
                              instruction.flag);
      default: return map_floats(instruction.op, operands, result, tile.size());
    }
  }

  /// Gives the answer, which is written to `direct` if that is given and an instruction makes it.
  const std::byte* compute(const Tile& tile, std::byte* direct) {
    size_t number = 0;
    for (; number < code_.inputs.size(); ++number) {
      const Input& input = code_.inputs[number];
      if (input.role != Input::Role::values) continue;
      registers_[number] =
          is_index_type(input.dtype) ? load<int64_t>(number, tile) : load<float>(number, tile);
    }
    for (const Instruction& instruction : code_.instructions) {
      std::byte* result =
          number == code_.answer && direct != nullptr ? direct : storage(instruction.slot);
      execute(instruction, tile, result);
      registers_[number++] = result;
    }
    return registers_[code_.answer];
  }

  /// Tiles that a reduction down the columns has combined element by element, since that takes
  /// less than adding each to totals in double. They are few enough for float32.
  struct Stack {
    static constexpr int kMostTiles = 32;
    float values[kTileElements];
    int tiles = 0;
    int64_t size = 0;
  };

  void flush(Stack& stack, int64_t width, double* totals) const {
    for (int64_t at = 0; at < stack.size; at += width) {
      fold_floats_into(code_.reduction, stack.values + at, totals, width);
    }
    stack.tiles = 0;
    stack.size = 0;
  }

  void accumulate(const Tile& tile, Stack& stack, double* totals) {
    const Reduction kind = code_.reduction;
    const std::byte* answer = compute(tile, nullptr);
    if (code_.answers_integers) {
      std::copy_n(elements<int64_t>(answer), tile.size(), floats(spare()));
      answer = spare();
    }
    const float* values = floats(answer);
    if (!tiling_.rows.reduced) return fold_rows_into(kind, values, totals, tile.height, tile.width);
    if (tiling_.columns.reduced) {
      *totals = host::combine(kind, *totals, fold_floats(kind, values, tile.size()));
      return;
    }
    if (stack.tiles == Stack::kMostTiles || tile.size() > stack.size)
      flush(stack, tile.width, totals);
    if (stack.tiles++ == 0) {
      stack.size = tile.size();
      std::copy_n(values, stack.size, stack.values);
      return;
    }
    const float* const operands[] = {stack.values, values};
    const Op op = kind == Reduction::min ? Op::min : kind == Reduction::max ? Op::max : Op::add;
    map_floats(op, operands, stack.values, tile.size());
  }

  void reduce(const Tile& whole) {
    const Side& rows = tiling_.rows;
    const Side& columns = tiling_.columns;
    const int64_t count = (rows.reduced ? 1 : whole.height) * (columns.reduced ? 1 : whole.width);
    const int64_t trips = tiling_.reduced.count();
    double totals[kTileElements];
    std::fill_n(totals, count, host::identity<double>(code_.reduction, code_.dtype));

    Stack stack;
    for (int64_t trip = 0; trip < trips; ++trip) {
      for (int64_t y = 0; y < whole.height; y += rows.tile) {
        for (int64_t x = 0; x < whole.width; x += columns.tile) {
          accumulate(
              {whole.kept, trip, whole.row + y, whole.column + x,
               std::min(rows.tile, whole.height - y), std::min(columns.tile, whole.width - x)},
              stack, totals);
        }
      }
    }
    flush(stack, whole.width, totals);
    const int64_t terms = trips * whole.size() / count;
    if (code_.reduction == Reduction::mean) {
      for (int64_t i = 0; i < count; ++i) totals[i] /= static_cast<double>(terms);
    }
    if (code_.site != 0) {
      std::copy_n(totals, count, floats(spare()));
      watch(code_.site, floats(spare()), count);
    }
    host::store(code_.dtype, call_.result, {offset(code_.inputs.size(), whole), count}, totals);
  }

  const Code& code_;
  const Tiling& tiling_;
  const host::Call& call_;
  int64_t register_size_;
  std::array<const std::byte*, kMaxInputs + kMaxChain> registers_{};
  std::array<Loaded, kMaxInputs> loaded_{};
};

}  // namespace

host::Kernel chain_kernel(const Problem& problem) {
  const Code code = chain::compile(problem);
  const Tiling tiling = cut(problem, code);
  int64_t cost = tiling.reduced.count() * std::ssize(problem.step.group.nodes);
  for (const Side* side : {&tiling.rows, &tiling.columns}) cost *= side->span(0).second;
  return {.tasks = tiling.tasks(),
          .task_cost = cost,
          .scratch_size = Machine::scratch_size(code, tiling),
          .run = [code, tiling](const host::Call& call, int64_t begin, int64_t end) {
            Machine machine(code, tiling, call);
            for (int64_t task = begin; task < end; ++task) machine.run(task);
          }};
}

}  // namespace tk::cpu
