#include "cuda/tactics/attention.h"

#include <algorithm>
#include <utility>

#include "cuda/codegen/kernel_writer.h"
#include "cuda/driver/gpu.h"
#include "cuda/tactics/tactics.h"
#include "cuda/tactics/tma.h"
#include "cuda/tactics/update.h"
#include "ir/ops.h"

namespace tk::cuda {
namespace {

constexpr std::array<const char*, 3> kOperands = {"q", "k", "v"};

bool narrows_float32(Value value) {
  return value.is(Op::cast) && value.input(0).dtype() == DType::f32;
}

/// The blocks of a cluster that should share the keys of one query.
int most_splits(const Gpu& gpu, int64_t queries) {
  return power_of_two(gpu.multiprocessors / std::max<int64_t>(queries, 1), 1,
                      gpu.arch().max_cluster);
}

bool has_one_query(const Node& attention, const Indexer& indexer) {
  const Shape q = indexer.shape(attention.inputs[0]);
  return q[2] == 1 && known_or(q[1], 0) > 0;
}

/// The most heads of a group that a block takes together, and so reads their keys once for.
int most_heads(const Node& attention, const Indexer& indexer) {
  const int64_t group = known_or(
      indexer.size(attention.inputs[0].dim(1)) / indexer.size(attention.inputs[1].dim(1)), 1);
  int heads = 4;
  while (group % heads != 0) --heads;
  return heads;
}

constexpr int kMostBlocksPerMultiprocessor = 4;

/// The blocks that share the keys of a query, so that a multiprocessor has about `blocks_per_sm`.
Dim shares_of(const Dim& queries, const Dim& keys, const Gpu& gpu, int blocks_per_sm) {
  return max(
      min(min(blocks_per_sm * gpu.multiprocessors / max(queries, 1), ceil_div(keys, 64)), 32), 1);
}

/// The `update` along the keys that an operand is, or is the first keys of, perhaps rounded.
Value updated_cache(Value operand) {
  const auto keeps_places = [](Value x) {
    return x.is(Op::slice) && x.attributes().dims("starts") == Dims(4, 0) &&
           x.attributes().ints("steps") == Ints(4, 1) && x.dim(0) == x.input(0).dim(0) &&
           x.dim(1) == x.input(0).dim(1) && x.dim(3) == x.input(0).dim(3);
  };
  while (narrows_float32(operand) || keeps_places(operand)) operand = operand.input(0);
  return operand.is(Op::update) && operand.attributes().integer("axis") == 2 ? operand : Value();
}

class Attention {
 public:
  explicit Attention(const GroupContext& context)
      : context_(context),
        node_(context.root()),
        q_(context.shape(node_.inputs[0])),
        v_(context.shape(node_.inputs[2])) {}

  Dim pairs() const { return q_[0] * q_[1]; }
  Dim queries() const { return q_[2]; }
  Dim keys() const { return v_[2]; }
  int head_size() const { return static_cast<int>(q_[3].value()); }
  int value_size() const { return static_cast<int>(v_[3].value()); }
  DType dtype() const { return node_.inputs[0].dtype(); }
  bool is_masked() const { return bool{mask_among(node_.inputs)}; }
  Value lengths() const { return lengths_among(node_.inputs); }
  /// Kernels for sizes at which spans are empty leave them out.
  bool has_spans() const {
    return node_.inputs.size() == 5 && !lengths() && !context_.options.index64 &&
           (context_.options.specialized || context_.options.typical) &&
           context_.estimate(2 * are_spans_worthwhile(queries(), keys())) == 2;
  }

  /// Whether each row of q, k and v is contiguous and aligned, as `cp.async` needs.
  bool has_rows() const {
    for (size_t operand = 0; operand < 3; ++operand) {
      Coordinates at;
      if (!row(operand, at)) return false;
    }
    return true;
  }

  /// `splits` blocks of a cluster share the keys.
  Launch by_query(int threads, int heads, int splits) const {
    KernelWriter kernel = describe_query(threads, heads, splits);
    kernel.integer("kSplits", splits);
    const std::string entry = splits > 1 ? "split_attention" : "query_attention";
    return kernel.launch(
        entry + ".cuh", entry,
        {.blocks = bundles(heads) * splits, .threads = threads, .cluster = splits});
  }

  Dim shares(int heads, int blocks_per_sm) const {
    return shares_of(bundles(heads), keys(), context_.gpu(), blocks_per_sm);
  }

  /// Blocks that need not run at the same time share the keys.
  Tactic in_shares(int heads, int blocks_per_sm) const {
    constexpr int kThreads = 128;
    const Dim splits = shares(heads, blocks_per_sm);
    KernelWriter partial = describe_query(kThreads, heads, splits);
    KernelWriter merge = describe(1, 8);
    merge.size("splits", splits);
    merge.size("rows", pairs() * queries());
    for (KernelWriter* kernel : {&partial, &merge}) kernel->scratch("shares", DType::f32, 0);
    const Dim warps = pairs() * queries() * (value_size() / 8);
    return {partial.launch("query_attention.cuh", "partial_attention",
                           {bundles(heads) * splits, kThreads}),
            merge.launch("query_attention.cuh", "merge_attention",
                         {ceil_div(warps, kThreads / 32), kThreads})};
  }

  struct Tiling {
    int warps, slabs, keys, stages;
    int queries() const { return warps * slabs * 16; }
  };

  int shared_size(const Tiling& tiling) const {
    const auto pitch = [&](int features) {
      return (features * bit_width(dtype()) / 8 + 31) / 32 * 32 + 16;
    };
    return tiling.queries() * pitch(head_size()) +
           tiling.stages * tiling.keys * (pitch(head_size()) + pitch(value_size()));
  }

  Launch flash(const Tiling& tiling) const {
    KernelWriter kernel = describe_tiled(tiling.keys);
    kernel.integer("kSlabs", tiling.slabs);
    kernel.integer("kStages", tiling.stages);
    for (size_t operand = 0; operand < 3; ++operand) {
      Coordinates at;
      if (const auto start = row(operand, at))
        kernel.pointer(str("{}_row", kOperands.at(operand)), at, *start);
    }
    return kernel.launch(
        "flash_attention.cuh", "flash_attention",
        {pairs() * ceil_div(queries(), tiling.queries()), 32 * tiling.warps, shared_size(tiling)});
  }

  /// For q, k and v, without boxes. Empty if Hopper's kernel cannot take them.
  std::vector<TensorMap> tensor_maps() const {
    if (!is_on_hopper(context_) || !is_half(dtype()) || keys() == 0) return {};
    if (lengths()) return {};  // TMA would copy the unused rest of a tile, which may hold NaN.
    std::vector<TensorMap> maps;
    for (size_t operand = 0; operand < 3; ++operand) {
      const Shape shape = context_.shape(node_.inputs[operand]);
      const Index loops = variables(shape);
      const auto location =
          locate(context_.plan, context_.group, context_.indexer(), node_.inputs[operand], loops);
      const auto view = location ? as_affine(location->position, loops) : std::nullopt;
      if (!location || !view || view->strides[3] != 1 || !view->offset.is_constant()) return {};
      TensorMap& map =
          maps.emplace_back(TensorMap{{location->buffer, view->offset.value()}, {shape[3]}});
      for (int axis = 2; axis >= 0; --axis) {
        map.sizes.push_back(shape[axis]);
        map.strides.push_back(stride_or(view->strides[axis], shape[axis], map.sizes[0]));
      }
      if (!is_reachable(context_, map)) return {};
    }
    return maps;
  }

  int stage_size(int tile_keys) const {
    return 128 * tile_keys * (panels(head_size()) + panels(value_size()));
  }
  int most_stages(int tile_keys) const { return stage_size(tile_keys) > (32 << 10) ? 2 : 3; }

  int stages(int tile_keys) const {
    return static_cast<int>(
        context_.estimate(min(ceil_div(keys(), tile_keys), most_stages(tile_keys))));
  }
  int shared_size(int groups, int tile_keys, int passes) const {
    return 128 * 64 * groups * panels(head_size()) * std::min(passes, 2) +
           stages(tile_keys) * stage_size(tile_keys) + 128;
  }

  Launch on_hopper(int groups, int tile_keys, int passes) const {
    const std::string types = wgmma_types(dtype(), dtype());
    KernelWriter kernel = describe_tiled(tile_keys);
    kernel.integer("kStages", stages(tile_keys));
    kernel.integer("kPasses", passes);
    kernel.member(str("KILN_WGMMA_HALF({}, {})", tile_keys, types));
    kernel.member(str("KILN_WGMMA_HELD(wgmma_panel, 64, {})", types));
    kernel.member(str("KILN_WGMMA_HELD(wgmma_last_panel, {}, {})",
                      (value_size() - 1) % 64 / 16 * 16 + 16, types));
    Coordinates at;
    const Index pair = unflatten(at.add("pair", pairs()), {q_[0], q_[1]});
    kernel.function("batch", at, pair[0]);
    kernel.function("head", at, pair[1]);
    kernel.function("group", at, pair[1] / (q_[1] / v_[1]));
    std::vector<TensorMap> maps = tensor_maps();
    for (size_t operand = 0; operand < 3; ++operand) {
      maps[operand].box = {64, operand == 0 ? 64 * groups : tile_keys, 1, 1};
      kernel.tensor_map(str("{}_map", kOperands.at(operand)), maps[operand]);
    }
    return kernel.launch("hopper_attention.cuh", "hopper_attention",
                         {.blocks = pairs() * ceil_div(queries(), 64 * groups * passes),
                          .threads = 128 * groups,
                          .shared_size = shared_size(groups, tile_keys, passes),
                          .blocks_per_sm = std::max(512 / registers(tile_keys) / groups, 1)});
  }

  /// About how many a thread of Hopper's kernel needs.
  int registers(int tile_keys) const {
    return value_size() / 2 + tile_keys * (is_masked() ? 3 : 2) / 4 + 32;
  }

 private:
  static int panels(int features) { return (features + 63) / 64; }

  Dim bundles(int heads) const { return q_[0] * (q_[1] / heads) * queries(); }

  KernelWriter describe_query(int threads, int heads, const Dim& splits) const {
    const int team = power_of_two(std::max(head_size(), value_size()) / 8, 1, 32);
    const int64_t turns = known_or(ceil_div(keys(), splits * (threads / team)), 4);
    KernelWriter kernel = describe(1, 8);
    kernel.integer("kTeam", team);
    kernel.integer("kBatch", std::clamp<int64_t>(turns, 1, 4));
    kernel.integer("kHeads", heads);
    kernel.size("splits", splits);
    for (size_t operand = 0; operand < 3; ++operand) add_query_operand(kernel, operand);
    const Dim old_keys = lengths() ? 0 : min(length_in_input(1), length_in_input(2));
    kernel.flag("kHasOldKeys", old_keys != 0);
    kernel.size("old_keys", old_keys);
    kernel.size("group_size", q_[1] / v_[1]);
    Coordinates at;
    const Dim head = unflatten(at.add("pair", pairs()), {q_[0], q_[1]})[1];
    kernel.function("place_in_group", at, head % (q_[1] / v_[1]));
    return kernel;
  }

  void add_query_operand(KernelWriter& kernel, size_t operand) const {
    const char* name = kOperands.at(operand);
    const Value cache = operand > 0 ? updated_cache(node_.inputs[operand]) : Value();
    const bool updates = cache && std::ranges::count(context_.group.prologue, cache) > 0;
    const Value source = updates ? cache : unrounded(operand);
    Coordinates at;
    Index index = pair_index(operand, at);
    if (updates) describe_update(kernel, context_, name, cache, at, index[0]);
    index.push_back(at.add("position", context_.shape(source)[2]));
    index.push_back(at.add_vector("part", operand == 2 ? v_[3] : q_[3], 8));
    if (updates) {
      const Value old = cache.input(0);
      kernel.reader(name, at, old, {index, {less(index[2], context_.shape(old)[2])}});
    }
    kernel.reader(updates ? str("updated_{}", name) : name, at, source, {index});
    if (operand == 0) return;
    kernel.flag(operand == 1 ? "kUpdatesK" : "kUpdatesV", updates);
    kernel.writer(str("store_{}", name), at, source, index);
  }

  /// An operand before a cast that would only be computed here.
  Value unrounded(size_t operand) const {
    const Value value = node_.inputs[operand];
    return narrows_float32(value) && !context_.plan.buffer_read(context_.group, value)
               ? value.input(0)
               : value;
  }

  /// How many of the first keys or values come straight from an input. No kernel writes those, so
  /// they can be read before the prior one ends.
  Dim length_in_input(size_t operand) const {
    Value value = unrounded(operand);
    if (value.is(Op::concat) && !context_.plan.buffer_read(context_.group, value) &&
        value.attributes().integer("axis") == 2) {
      value = value.input(0);
    }
    return value.is(Op::input) ? context_.shape(value)[2] : 0;
  }

  Index pair_index(size_t operand, Coordinates& at) const {
    Index index = unflatten(at.add("pair", pairs()), {q_[0], q_[1]});
    if (operand != 0) index[1] = index[1] / (q_[1] / v_[1]);
    return index;
  }

  /// The first three axes of an operand, at (pair, position).
  Index row_index(size_t operand, Coordinates& at) const {
    Index index = pair_index(operand, at);
    index.push_back(at.add("position", operand == 0 ? queries() : keys()));
    return index;
  }

  std::optional<Location> row(size_t operand, Coordinates& at) const {
    const Value value = node_.inputs[operand];
    Index index = row_index(operand, at);
    index.emplace_back(0);
    auto first = locate(context_.plan, context_.group, context_.indexer(), value, index);
    index.back() = Dim::index("feature", value.dim(3));
    const auto any = locate(context_.plan, context_.group, context_.indexer(), value, index);
    if (!first || !any || any->position != first->position + index.back() ||
        !context_.is_aligned(first->buffer, first->position, vector_limit(dtype()))) {
      return std::nullopt;
    }
    return first;
  }

  void add_mask_reader(KernelWriter& kernel, std::string_view name, const Coordinates& at,
                       const Index& index) const {
    const Value mask = node_.inputs[3];
    kernel.reader(name, at, mask,
                  {context_.indexer().broadcast(mask, {q_[0], q_[1], queries(), keys()}, index)});
  }

  KernelWriter describe_tiled(int tile_keys) const {
    KernelWriter kernel = describe(vector_width(keys(), 2), is_half(dtype()) ? 8 : 2);
    kernel.integer("kTileKeys", tile_keys);
    if (is_masked()) {
      Coordinates at;
      Index index = row_index(0, at);
      const Dim tile = at.add("tile", ceil_div(keys(), tile_keys));
      const Dim eight = at.add("eight", tile_keys / 8);
      index.push_back(tile * tile_keys + eight * 8 +
                      at.add_vector("key", 8, vector_width(keys(), 2)));
      add_mask_reader(kernel, "mask_in_tile", at, index);
    }
    kernel.flag("kSpans", has_spans());
    if (has_spans()) {
      const Value spans = node_.inputs[4];
      Coordinates at;
      Index index = row_index(0, at);
      index.push_back(at.add_vector("field", 4, 4));
      const Shape all = {q_[0], q_[1], queries(), 4};
      index = context_.indexer().broadcast(node_.inputs[3], all, {index[0], index[1], index[2]});
      index.push_back(Dim::index("lane", 4));
      kernel.size("has_spans", are_spans_worthwhile(queries(), keys()));
      kernel.reader("span", at, spans, {index});
    }
    return kernel;
  }

  KernelWriter describe(int mask_width, int result_width) const {
    KernelWriter kernel(context_);
    kernel.type("Element", node_.inputs[0].dtype());
    kernel.integer("kHeadSize", head_size());
    kernel.integer("kValueSize", value_size());
    kernel.real("kScale", node_.attributes.real("scale"));
    kernel.flag("kCausal", node_.attributes.flag("causal"));
    kernel.flag("kZeroMasked", node_.attributes.flag("zero_masked"));
    kernel.flag("kMasked", is_masked());
    kernel.size("queries", queries());
    kernel.size("keys", keys());
    kernel.flag("kLengths", bool{lengths()});
    if (lengths()) {
      Coordinates at;
      const Index row = row_index(0, at);
      kernel.reader("length", at, lengths(),
                    {context_.indexer().broadcast(lengths(), {q_[0], 1, queries(), 1},
                                                  {row[0], 0, row[2], 0})});
    }
    if (is_masked()) {
      Coordinates at;
      Index index = row_index(0, at);
      index.push_back(at.add_vector("key", keys(), mask_width));
      kernel.integer("kMaskWidth", mask_width);
      add_mask_reader(kernel, "mask", at, index);
    }
    Coordinates at;
    Index index = row_index(0, at);
    index.push_back(at.add_vector("part", v_[3], result_width));
    kernel.epilogue(at, index);
    return kernel;
  }

  const GroupContext& context_;
  const Node& node_;
  Shape q_;
  Shape v_;
};

/// The first is the likeliest to be fastest. TMA takes as long over a tile of keys as a warpgroup's
/// arithmetic does, so as many groups share one as leaves work for all multiprocessors.
Candidates hopper_tilings(const Attention& attention, const GroupContext& context, bool few) {
  if (attention.tensor_maps().empty()) return {};
  // Tiles of equal size, so that a short sequence is padded least.
  const int64_t steps = context.estimate(ceil_div(attention.keys(), 16));
  const auto slabs = static_cast<int>(context.estimate(min(ceil_div(attention.queries(), 64), 5)));
  // A mask that differs between queries takes as many registers as the scores.
  const bool reads_mask = attention.is_masked() && !attention.has_spans() && steps > 16;
  Candidates list;
  int previous = 0;
  for (const int most : reads_mask ? std::array{64, 128, 256} : std::array{128, 256, 64}) {
    const auto tile_keys =
        static_cast<int>(16 * ceil_div(steps, ceil_div(steps, most / 16)).value());
    if (tile_keys == std::exchange(previous, tile_keys) ||
        (most == 256 && (tile_keys <= 128 || steps > 32)))
      continue;
    const auto add = [&](int groups, int passes) {
      if (groups > slabs || attention.registers(tile_keys) > std::min(512 / groups, 208) ||
          attention.shared_size(groups, tile_keys, passes) > context.gpu().shared_per_block) {
        return;
      }
      list.push_back({str("wgmma attention {}x{}{}", 64 * groups, tile_keys,
                          passes > 1 ? str(" in {} passes", passes) : ""),
                      [=] { return Tactic{attention.on_hopper(groups, tile_keys, passes)}; }});
    };
    const bool holds_all =
        known_or(attention.keys(), INT64_MAX) <= tile_keys * attention.most_stages(tile_keys);
    if (!few && slabs > 1 && holds_all) add(1, std::min(slabs, 4));
    if (few || slabs <= 4) add(1, 1);
    if (!few && slabs > 2) add(2, 1);
    if (slabs > 4 && context.estimate(attention.pairs() * attention.queries()) >
                         96 * context.gpu().multiprocessors)
      add(3, 1);
    if (!few && slabs > 4) add(1, 1);
  }
  return list;
}

Candidate by_query(const Attention& attention, int threads, int heads = 1, int splits = 1) {
  return {str("query attention {}{}{}", threads, heads > 1 ? str(" for {} heads", heads) : "",
              splits > 1 ? str(" in {} blocks", splits) : ""),
          [=] { return Tactic{attention.by_query(threads, heads, splits)}; }};
}

/// Timing always tries the first two, so the second is the best of those that differ in kind.
Candidates query_splittings(const Attention& attention, const GroupContext& context,
                            int64_t queries) {
  const int64_t rows = context.estimate(attention.pairs() * queries, 32);
  const int splits = most_splits(context.gpu(), rows);
  const bool is_long = known_or(attention.keys(), INT64_MAX) > 64;
  Candidates list;
  if (splits > 1 && is_long) {
    for (const int threads : {256, 512, 128})
      list.push_back(by_query(attention, threads, 1, splits));
  }
  list.push_back(by_query(attention, 512));

  const int heads = most_heads(context.root(), context.indexer());
  Candidates spread;
  if (heads > 1 && 2 * rows >= heads * context.gpu().multiprocessors)
    spread.push_back(by_query(attention, 256, heads));
  for (const int blocks_per_sm : {2, kMostBlocksPerMultiprocessor}) {
    if (!context.group.scratch || !is_long ||
        context.estimate(attention.shares(heads, blocks_per_sm), 2) == 1)
      continue;
    spread.push_back(
        {str("query attention for {} heads, in shares for {} blocks each", heads, blocks_per_sm),
         [=] { return attention.in_shares(heads, blocks_per_sm); }});
  }
  const bool leaves_gpu_idle = 2 * rows * splits < context.gpu().multiprocessors;
  list.insert(list.begin() + (leaves_gpu_idle ? 0 : 1), spread.begin(), spread.end());
  return list;
}

}  // namespace

int max_head_size(DType dtype) { return is_half(dtype) ? 256 : 128; }

Dim are_spans_worthwhile(const Dim& queries, const Dim& keys) {
  // Float32 counts the keys exactly up to the second bound.
  return less_equal(64, queries) * less_equal(512, keys) * less(keys, 1 << 24);
}

bool attention_takes_prologue(const Node& attention, size_t position, const Group& producer,
                              const Indexer& indexer) {
  const Values& members = producer.members;
  return (position == 1 || position == 2) && has_one_query(attention, indexer) &&
         (members.size() == 1 || (members.size() == 2 && narrows_float32(members[1]))) &&
         (producer.root() == updated_cache(attention.inputs[position]) ||
          (producer.root().is(Op::concat) && !lengths_among(attention.inputs)));
}

Dim attention_scratch(const Node& attention, const Gpu& gpu, const Indexer& indexer) {
  constexpr int kShareSize = 40;  // Of an `Attended`.
  if (!has_one_query(attention, indexer)) return 0;
  const Shape result = indexer.shape(attention.result());
  const Dim bundles = result[0] * (result[1] / most_heads(attention, indexer));
  const Dim keys = indexer.size(attention.inputs[1].dim(2));
  return shares_of(bundles, keys, gpu, kMostBlocksPerMultiprocessor) * product(result) / 8 *
         kShareSize;
}

Need attention_need(const Node& attention, size_t position, const Indexer& indexer) {
  const Value input = attention.inputs[position];
  if (position == 4 || input == lengths_among(attention.inputs)) return {};
  if (position == 3) {
    // A bias with an element for each score is as large as what fusion avoids storing.
    const Shape q = indexer.shape(attention.inputs[0]);
    const Shape scores = {q[0], q[1], q[2], indexer.size(attention.inputs[1].dim(2))};
    return {indexer.shape(input) == scores && q[1] != 1 ? Need::Kind::once
                                                        : Need::Kind::repeatedly};
  }
  const bool is_rounded_input = input.is(Op::cast) && input.input(0).is(Op::input);
  if (has_one_query(attention, indexer) &&
      (position == 0 || is_rounded_input || input.is(Op::select)))
    return {};
  return {Need::Kind::strided, row_major(4)};
}

Candidates attention_candidates(const GroupContext& context) {
  const Attention attention(context);
  const int64_t queries = context.estimate(attention.queries(), 64);
  Candidates list = queries <= 4 ? query_splittings(attention, context, queries) : Candidates();
  const bool few = context.estimate(attention.pairs() * queries, INT64_MAX) <
                   int64_t{128} * context.gpu().multiprocessors;
  const Candidates hopper = hopper_tilings(attention, context, few);
  list.insert(list.end(), hopper.begin(), hopper.end());
  if (attention.has_rows()) {
    using Tiling = Attention::Tiling;

    std::vector<Tiling> tilings = {{4, 1, 64, 2}, {4, 2, 64, 2}};
    if (few) tilings = {{4, 1, 64, 3}, {2, 1, 64, 3}};
    tilings.insert(tilings.end(), {{4, 1, 32, 2}, {4, 2, 32, 2}, {2, 1, 16, 2}});
    const size_t others = list.size();
    for (const Tiling& tiling : tilings) {
      // The sums and the scores must fit in registers.
      if (tiling.slabs * (attention.value_size() +
                          attention.head_size() * bit_width(attention.dtype()) / 32 + tiling.keys) >
              (tiling.keys > 32 ? 320 : 448) ||
          attention.shared_size(tiling) > context.gpu().shared_per_block) {
        continue;
      }
      // The smallest is for where no other fits.
      if ((tiling.keys == 16 && list.size() > others) ||
          (tiling.keys == 32 && tiling.slabs > 1 && (few || is_half(attention.dtype()))))
        continue;
      list.push_back({str("flash {}x{} in {} warps, {} stages", tiling.queries(), tiling.keys,
                          tiling.warps, tiling.stages),
                      [=] { return Tactic{attention.flash(tiling)}; }});
    }
  }
  if (list.empty() || queries <= 4) list.push_back(by_query(attention, 256));
  return list;
}

}  // namespace tk::cuda
