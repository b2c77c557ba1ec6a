// Sorting, on signed integer keys that put every type in the wanted order.

#include <array>
#include <bit>
#include <limits>
#include <utility>

#include "base/vectorized.h"
#include "cpu/lanes.h"
#include "eval/arithmetic.h"
#include "eval/wide.h"

namespace tk::cpu {
namespace {

using host::kBlock;

constexpr int64_t kMostLanes = 128;
/// Insertion keeps the first `kFewSelected` of any row, and all of one too short for a radix sort.
constexpr int64_t kLongestInserted = 32;

struct Order {
  DType type;
  bool descending;
  bool nan_first;
  bool last_first;  ///< Among equals. Only short rows have this.

  bool has_narrow_keys() const { return type == DType::f32 || bit_width(type) <= 16; }
};

template <class Key, class Real>
[[gnu::always_inline]] inline void keys_of_reals(const Order& order, const Real* x, int64_t count,
                                                 Key* keys) {
  using Limits = std::numeric_limits<Key>;
  const Key flip = order.descending ? -1 : 0;
  const Key nan = order.nan_first ? Limits::min() : Limits::max();
  fill(keys, count, [=](int64_t i) {
    const auto bits = std::bit_cast<Key>(x[i]);
    const Key magnitude = bits & Limits::max();
    const Key key = (bits < 0 ? -magnitude : magnitude) ^ flip;
    return magnitude > std::bit_cast<Key>(std::numeric_limits<Real>::infinity()) ? nan : key;
  });
}

/// Both take at most `kBlock` elements.
KILN_VECTORIZED void load_keys(const Order& order, const std::byte* data, host::Run run,
                               int32_t* keys) {
  float values[kBlock];
  const bool in_place = order.type == DType::f32 && run.stride == 1;
  if (!in_place) host::load(order.type, data, run, values);
  // Memory would otherwise stand idle while the caller looks through these keys.
  constexpr int64_t kLine = 16;
  for (int64_t i = 0; in_place && i < run.count; i += kLine)
    __builtin_prefetch(floats(data) + run.first + 2 * kBlock + i);
  keys_of_reals(order, in_place ? floats(data) + run.first : values, run.count, keys);
}

void load_keys(const Order& order, const std::byte* data, host::Run run, int64_t* keys) {
  if (order.type == DType::f64) {
    double values[kBlock];
    host::load(order.type, data, run, values);
    return keys_of_reals(order, values, run.count, keys);
  }
  host::load(order.type, data, run, keys);
  const int64_t flip = (order.descending ? -1 : 0) ^ (order.type == DType::u64 ? INT64_MIN : 0);
  fill(keys, run.count, [=](int64_t i) { return keys[i] ^ flip; });
}

/// Element `j` of the row in lane `i` is at `[j][i]`.
template <class T>
using ShortRows = std::array<std::array<T, kMostLanes>, kShortRow>;

/// An element's place is the number of those that precede it. Counting them takes no branch.
template <class Key>
[[gnu::always_inline]] inline void rank_by_counting(const ShortRows<Key>& keys, int64_t length,
                                                    int64_t lanes, int64_t count,
                                                    ShortRows<int32_t>& positions) {
  ShortRows<int32_t> places;
  for (int32_t j = 0; j < length; ++j) {
    fill(places[j].data(), lanes, [=](int64_t) { return j; });
    for (int32_t k = 0; k < j; ++k) {
#pragma omp simd
      for (int64_t i = 0; i < lanes; ++i) {
        const int32_t overtakes = keys[j][i] < keys[k][i] ? 1 : 0;
        places[j][i] -= overtakes;
        places[k][i] += overtakes;
      }
    }
  }
  for (int32_t place = 0; place < count; ++place) {
    int32_t* const found = positions[place].data();
    std::fill_n(found, lanes, 0);
    for (int32_t j = 1; j < length; ++j) {
      fill(found, lanes, [&](int64_t i) { return found[i] | (places[j][i] == place ? j : 0); });
    }
  }
}

template <class Key>
host::Kernel short_rows_kernel(const Problem& problem, const Order& order) {
  const Lanes lanes(problem, kMostLanes);
  const int64_t length = problem.inputs[0].shape.back();
  const int64_t count = problem.result.shape.back();
  const auto task = [=, from_step = problem.inputs[0].strides.back(),
                     to_step = problem.result.strides.back()](const host::Call& call,
                                                              int64_t index) {
    const auto turned = [&](int64_t j) { return order.last_first ? length - 1 - j : j; };
    const Lanes::Block block = lanes[index];
    ShortRows<Key> keys;
    for (int64_t j = 0; j < length; ++j) {
      load_keys(order, call.inputs[0],
                {block.from + turned(j) * from_step, block.count, lanes.from_stride()},
                keys[j].data());
    }
    ShortRows<int32_t> positions;
    rank_by_counting(keys, length, block.count, count, positions);
    const int64_t stride = lanes.to_stride();
    for (int64_t place = 0; place < count; ++place) {
      int64_t* const to = elements<int64_t>(call.result) + block.to + place * to_step;
      for (int64_t i = 0; i < block.count; ++i) to[i * stride] = turned(positions[place][i]);
    }
  };
  return {.tasks = lanes.blocks(),
          .task_cost = lanes.width() * length * 4,
          .run = host::each_task(task)};
}

template <class Key>
[[gnu::always_inline]] inline bool has_key_below(const Key* keys, int64_t count, Key bar) {
  Key found = 0;
#pragma omp simd reduction(| : found)
  for (int64_t i = 0; i < count; ++i) found |= keys[i] < bar ? -1 : 0;
  return found != 0;
}

/// Narrow keys take this processor's widest vectors.
KILN_VECTORIZED bool has_key_below(const int32_t* keys, int64_t count, int32_t bar) {
  return has_key_below<int32_t>(keys, count, bar);
}

/// The first `count` in order of the keys that have come so far.
template <class Key>
struct Leaders {
  Key keys[kLongestInserted];
  int64_t positions[kLongestInserted];
  int64_t held = 0;

  void offer(int64_t count, const Key* run, int64_t size, int64_t first_position) {
    constexpr int64_t kStretch = 16;
    const int64_t last = count - 1;
    if (held > last && !has_key_below(run, size, keys[last])) return;
    for (int64_t at = 0; at < size; at += kStretch) {
      if (held > last && at + kStretch <= size &&
          !has_key_below<Key>(run + at, kStretch, keys[last]))
        continue;
      for (int64_t i = at; i < std::min(size, at + kStretch); ++i) {
        if (held > last && run[i] >= keys[last]) continue;
        int64_t place = held > last ? last : held++;
        for (; place > 0 && run[i] < keys[place - 1]; --place) {
          keys[place] = keys[place - 1];
          positions[place] = positions[place - 1];
        }
        keys[place] = run[i];
        positions[place] = first_position + i;
      }
    }
  }
};

constexpr int64_t kAbreast = 64;

/// Both offer each row all its keys. `rows` has their starts, and `along` the steps from those.
template <class Key>
void offer_along(const Order& order, const std::byte* data, host::Run rows, host::Run along,
                 int64_t count, Leaders<Key>* leaders) {
  Key keys[kBlock];
  for (int64_t done = 0; done < along.count; done += kBlock) {
    const int64_t size = std::min(kBlock, along.count - done);
    for (int64_t i = 0; i < rows.count; ++i) {
      load_keys(order, data,
                {rows.first + i * rows.stride + done * along.stride, size, along.stride}, keys);
      leaders[i].offer(count, keys, size, done);
    }
  }
}

template <class Key>
void offer_across(const Order& order, const std::byte* data, host::Run rows, host::Run along,
                  int64_t count, Leaders<Key>* leaders) {
  constexpr int64_t kDepth = 48;
  Key keys[kAbreast];
  Key tile[kAbreast][kDepth];
  for (int64_t done = 0; done < along.count; done += kDepth) {
    const int64_t size = std::min(kDepth, along.count - done);
    for (int64_t j = 0; j < size; ++j) {
      load_keys(order, data, {rows.first + (done + j) * along.stride, rows.count, rows.stride},
                keys);
      for (int64_t i = 0; i < rows.count; ++i) tile[i][j] = keys[i];
    }
    for (int64_t i = 0; i < rows.count; ++i) leaders[i].offer(count, tile[i], size, done);
  }
}

/// Rows that share their cache lines advance together.
template <class Key>
host::Kernel insertion_kernel(const Problem& problem, const Order& order) {
  const int64_t from_step = problem.inputs[0].strides.back();
  const Lanes lanes(problem, from_step == 1 ? 1 : kAbreast);
  const int64_t length = problem.inputs[0].shape.back();
  const int64_t count = problem.result.shape.back();
  const auto task = [=, to_step = problem.result.strides.back()](const host::Call& call,
                                                                 int64_t index) {
    const Lanes::Block block = lanes[index];
    Leaders<Key> leaders[kAbreast];
    const auto offer = block.count >= 16 && from_step > 1 ? offer_across<Key> : offer_along<Key>;
    offer(order, call.inputs[0], {block.from, block.count, lanes.from_stride()},
          {0, length, from_step}, count, leaders);
    for (int64_t i = 0; i < block.count; ++i) {
      int64_t* const to = elements<int64_t>(call.result) + block.to + i * lanes.to_stride();
      for (int64_t place = 0; place < count; ++place)
        to[place * to_step] = leaders[i].positions[place];
    }
  };
  return {.tasks = lanes.blocks(),
          .task_cost = lanes.width() * length * 2,
          .run = host::each_task(task)};
}

/// One row of a dense input, and where the positions of its first `count` go.
struct Row {
  const std::byte* data;
  int64_t first;
  int64_t length;
  int64_t* positions;
  int64_t count;
};

template <class Key>
struct Entry {
  Key key;
  Key position;
};

/// By bytes from the lowest, of which only those count that the range of the keys needs.
template <class Key>
void radix_sort(const Order& order, const Row& row, Entry<Key>* entries) {
  using Bits = std::make_unsigned_t<Key>;
  Key low = std::numeric_limits<Key>::max();
  Key high = std::numeric_limits<Key>::min();
  for (int64_t done = 0; done < row.length; done += kBlock) {
    const int64_t size = std::min(kBlock, row.length - done);
    Key keys[kBlock];
    load_keys(order, row.data, {row.first + done, size}, keys);
    for (int64_t i = 0; i < size; ++i) {
      entries[done + i] = {keys[i], static_cast<Key>(done + i)};
      low = std::min(low, keys[i]);
      high = std::max(high, keys[i]);
    }
  }
  const auto above_low = [low](Key key) { return static_cast<Bits>(key) - static_cast<Bits>(low); };
  std::span from(entries, row.length);
  std::span to(entries + row.length, row.length);
  for (size_t shift = 0; shift < 8 * sizeof(Key) && above_low(high) >> shift != 0; shift += 8) {
    const auto digit = [&](Key key) { return above_low(key) >> shift & 255; };
    std::array<uint32_t, 256> starts{};
    for (const Entry<Key>& entry : from) ++starts[digit(entry.key)];
    for (uint32_t total = 0; uint32_t& start : starts) total += std::exchange(start, total);
    for (const Entry<Key>& entry : from) to[starts[digit(entry.key)]++] = entry;
    std::swap(from, to);
  }
  for (int64_t i = 0; i < row.count; ++i) row.positions[i] = from[i].position;
}

template <class Key>
std::optional<Tactic> choose(const Problem& problem, const Order& order) {
  const int64_t length = problem.inputs[0].shape.back();
  const int64_t count = problem.result.shape.back();
  if (length == 0) return std::nullopt;
  if (length <= kShortRow) return Tactic{"counting", {short_rows_kernel<Key>(problem, order)}};
  if (order.last_first) return std::nullopt;
  if (count <= kFewSelected || length <= kLongestInserted)
    return Tactic{"insertion", {insertion_kernel<Key>(problem, order)}};
  if (count * 16 < length || length > INT32_MAX) return std::nullopt;

  const auto task = [=](const host::Call& call, int64_t index) {
    int64_t* const positions = elements<int64_t>(call.result) + index * count;
    radix_sort(order, {call.inputs[0], index * length, length, positions, count},
               elements<Entry<Key>>(call.scratch));
  };
  return Tactic{"radix",
                {{.tasks = element_count(problem.result.shape) / count,
                  .task_cost = length * 16,
                  .scratch_size = 2 * length * sizeof(Entry<Key>),
                  .run = host::each_task(task)}}};
}

}  // namespace

std::optional<Tactic> sort_tactic(const Problem& problem) {
  const Attributes& attributes = problem.node().attributes;
  const bool sorts = problem.node().op == Op::sort;
  const bool descending =
      sorts ? attributes.flag("descending") : attributes.kind() == Reduction::max;
  const Order order{.type = problem.inputs[0].dtype,
                    .descending = descending,
                    .nan_first = descending || !sorts,
                    .last_first = !sorts && attributes.flag("last")};
  return order.has_narrow_keys() ? choose<int32_t>(problem, order)
                                 : choose<int64_t>(problem, order);
}

}  // namespace tk::cpu
