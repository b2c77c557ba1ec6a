#include "cuda/tactics/query_attention.h"

#include <algorithm>

#include "cuda/driver/gpu.h"
#include "cuda/tactics/cache_operands.h"
#include "cuda/tactics/tactics.h"
#include "cuda/tactics/update.h"

namespace tk::cuda {
namespace {

/// That a block takes together: in registers, and as the columns of an `mma`.
constexpr int kMostHeads = 4;
constexpr int kMostHeadsInTile = 8;
constexpr int kMostBlocksPerMultiprocessor = 4;

/// The blocks of a cluster that should share the keys of one query.
int most_splits(const Gpu& gpu, int64_t queries) {
  return power_of_two(gpu.multiprocessors / std::max<int64_t>(queries, 1), 1,
                      gpu.arch().max_cluster);
}

/// The most heads of a group that a block takes together, and so reads their keys once for.
int most_heads(const Node& attention, const Indexer& indexer, int most, int if_unknown) {
  const Dim group =
      indexer.size(attention.inputs[0].dim(1)) / indexer.size(attention.inputs[1].dim(1));
  int heads = most;
  while (known_or(group, if_unknown) % heads != 0) --heads;
  return heads;
}

/// The blocks that share the keys of a query, so that a multiprocessor has about `blocks_per_sm`.
Dim shares_of(const Dim& queries, const Dim& keys, const Gpu& gpu, int blocks_per_sm) {
  return max(
      min(min(blocks_per_sm * gpu.multiprocessors / max(queries, 1), ceil_div(keys, 64)), 32), 1);
}

class QueryAttention : public CacheOperands {
 public:
  explicit QueryAttention(const GroupContext& context, bool on_tensor_cores = false)
      : CacheOperands(context), on_tensor_cores_(on_tensor_cores) {}

  /// That a thread needs for its part of 16 keys and values.
  int tile_registers() const {
    return (std::max(head_size(), value_size()) > 64 ? 64 : 32) * (is_rounded() ? 2 : 1);
  }

  /// Whether what the warps and the blocks of a cluster pass on fits in static shared memory, and a
  /// tile in registers.
  bool fits(int threads, int heads, int splits) const {
    return heads * value_size() * (threads / 8 + 6 * (splits - 1)) <= 42 << 10 &&
           (threads <= 256 || tile_registers() <= 64);
  }

  /// `splits` blocks of a cluster share the keys.
  Launch by_query(int threads, int heads, int splits) const {
    KernelWriter kernel = describe_query(threads, heads, splits);
    kernel.integer("kSplits", splits);
    const std::string entry = splits > 1 ? "split_attention" : "query_attention";
    return kernel.launch(splits > 1 ? "split_attention.cuh" : header(), entry,
                         grid(bundles(heads) * splits, threads, splits));
  }

  Dim shares(int heads, int blocks_per_sm) const {
    return shares_of(bundles(heads), keys(), context_.gpu(), blocks_per_sm);
  }

  /// Blocks that need not run at the same time share the keys.
  Tactic in_shares(int heads, int blocks_per_sm) const {
    constexpr int kThreads = 128;
    const Dim splits = shares(heads, blocks_per_sm);
    const int threads = on_tensor_cores_ ? 256 : kThreads;
    KernelWriter partial = describe_query(threads, heads, splits);
    KernelWriter merge = describe(1, 8);
    merge.size("splits", splits);
    merge.size("rows", pairs() * queries());
    for (KernelWriter* kernel : {&partial, &merge}) kernel->scratch("shares", DType::f32, 0);
    const Dim warps = pairs() * queries() * (value_size() / 8);
    return {
        partial.launch(header(), "partial_attention", grid(bundles(heads) * splits, threads, 1)),
        merge.launch("query_attention.cuh", "merge_attention",
                     {ceil_div(warps, kThreads / 32), kThreads})};
  }

  Dim bundles(int heads) const { return q_[0] * (q_[1] / heads) * queries(); }

 private:
  const char* header() const {
    return on_tensor_cores_ ? "cache_attention.cuh" : "query_attention.cuh";
  }

  /// Tiles get 128 registers, which leaves a block of 256 threads room for another kernel's.
  Grid grid(const Dim& blocks, int threads, int cluster) const {
    return {.blocks = blocks,
            .threads = threads,
            .cluster = cluster,
            .most_registers = on_tensor_cores_ && tile_registers() <= 64 ? 128 : 0};
  }

  KernelWriter describe_query(int threads, int heads, const Dim& splits) const {
    KernelWriter kernel = describe(1, 8);
    kernel.flag("kOnTensorCores", on_tensor_cores_);
    kernel.integer("kHeads", heads);
    kernel.size("splits", splits);
    kernel.size("group_size", q_[1] / v_[1]);
    Coordinates at;
    const Dim head = unflatten(at.add("pair", pairs()), {q_[0], q_[1]})[1];
    kernel.function("place_in_group", at, head % (q_[1] / v_[1]));
    add_query_operand(kernel, 0);
    on_tensor_cores_ ? describe_tiles(kernel, heads, splits * (threads / 32))
                     : describe_teams(kernel, threads, splits);
    return kernel;
  }

  void describe_teams(KernelWriter& kernel, int threads, const Dim& splits) const {
    const int team = power_of_two(std::max(head_size(), value_size()) / 8, 1, 64);
    const int64_t turns = known_or(ceil_div(keys(), splits * (threads / team)), 4);
    kernel.integer("kTeam", team);
    kernel.integer("kBatch", std::clamp<int64_t>(turns, 1, 4));
    for (const size_t operand : {1, 2}) add_query_operand(kernel, operand);
    const Dim old_keys = lengths() ? 0 : min(length_in_input(1), length_in_input(2));
    kernel.flag("kHasOldKeys", old_keys != 0);
    kernel.size("old_keys", old_keys);
  }

  void describe_tiles(KernelWriter& kernel, int heads, const Dim& warps_in_bundle) const {
    const Value cache = written_cache(1);
    // A turn is a chain of steps that wait for each other, so 32 slots take little longer than 16.
    const bool is_short =
        context_.estimate(keys(), INT64_MAX) <= 16 * context_.estimate(warps_in_bundle);
    const int64_t slots = is_short || tile_registers() > 32 ? 16 : 32;
    kernel.integer("kSlots", slots);
    // The L2 cache must keep them beside all else that passes through it.
    constexpr int64_t kMostPrefetched = 16 << 20;
    const int64_t turn_size = context_.estimate(bundles(heads) * warps_in_bundle, 512) *
                              byte_size(old_cache(1).dtype(), slots * (head_size() + value_size()));
    kernel.integer("kPrefetched",
                   std::min<int64_t>(kMostPrefetched / std::max<int64_t>(turn_size, 1), 4));
    kernel.type("Stored", old_cache(1).dtype());
    kernel.checker("check_q", 8, node_.inputs[0]);
    kernel.flag("kHasEntry", bool{cache});
    kernel.flag("kAppends", cache.is(Op::concat));
    kernel.size("old_keys", context_.shape(old_cache(1))[2]);
    for (const size_t operand : {1, 2}) {
      Coordinates at;
      const Row row = old_row(operand, at).value();
      kernel.pointer(str("{}_row", kOperands.at(operand)), at, row.start);
      kernel.integer(operand == 1 ? "kKeyPitch" : "kValuePitch", row.pitch);
      if (cache) add_entry(kernel, operand);
      if (!is_rounded()) continue;
      Coordinates any;
      Index index = row_index(operand, any);
      index.push_back(any.add_vector("part", operand == 2 ? v_[3] : q_[3], 8));
      kernel.unrounded_reader(str("any_{}", kOperands.at(operand)), any, node_.inputs[operand],
                              {index});
    }

    const bool is_early = is_given(old_cache(1)) && is_given(old_cache(2));
    Coordinates at;
    const std::optional<Location> length = lengths() ? length_place(at) : std::nullopt;
    kernel.flag("kReadsEarly", is_early && (!lengths() || is_given(lengths())));
    kernel.flag("kGuessesLength", is_early && length);
    if (length) kernel.pointer("length_at", at, *length);
  }

  void add_entry(KernelWriter& kernel, size_t operand) const {
    const char* name = kOperands.at(operand);
    const Value cache = written_cache(operand);
    const Shape shape = context_.shape(cache);
    Coordinates at;
    Index index = pair_index(operand, at);
    cache.is(Op::update) ? describe_update(kernel, context_, name, cache, at, index[0])
                         : kernel.size(str("{}_size", name), shape[2]);
    Coordinates in_entry = at;
    const Index entry = {index[0], index[1], 0, in_entry.add_vector("part", shape[3], 8)};
    kernel.reader(str("new_{}", name), in_entry, cache.input(1), {entry});
    index.push_back(at.add("position", shape[2]));
    index.push_back(at.add_vector("part", shape[3], 8));
    kernel.writer(str("store_{}", name), at, cache, index);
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

  bool on_tensor_cores_;
};

std::string for_heads(int heads) { return heads > 1 ? str(" for {} heads", heads) : ""; }

Candidate by_query(const QueryAttention& attention, int threads, int heads = 1, int splits = 1) {
  return {str("query attention {}{}{}", threads, for_heads(heads),
              splits > 1 ? str(" in {} blocks", splits) : ""),
          [=] { return Tactic{attention.by_query(threads, heads, splits)}; }};
}

Candidates in_teams(const GroupContext& context, int64_t queries) {
  const QueryAttention attention(context);
  const int64_t rows = context.estimate(attention.pairs() * queries, 32);
  const int splits = most_splits(context.gpu(), rows);
  const bool is_long = known_or(attention.keys(), INT64_MAX) > 64;
  Candidates list;
  if (splits > 1 && is_long) {
    for (const int threads : {256, 512, 128})
      list.push_back(by_query(attention, threads, 1, splits));
  }
  list.push_back(by_query(attention, 512));

  const auto others = std::ssize(list);
  const int heads = most_heads(context.root(), context.indexer(), kMostHeads, 1);
  if (heads > 1 && 2 * rows >= int64_t{heads} * context.gpu().multiprocessors)
    list.push_back(by_query(attention, 256, heads));
  for (const int blocks_per_sm : {2, kMostBlocksPerMultiprocessor}) {
    if (!context.group.scratch || !is_long ||
        context.estimate(attention.shares(heads, blocks_per_sm), 2) == 1)
      continue;
    list.push_back(
        {str("query attention{} in shares, {} blocks each", for_heads(heads), blocks_per_sm),
         [=] { return attention.in_shares(heads, blocks_per_sm); }});
  }
  // Timing always tries the first two.
  const bool leaves_gpu_idle = 2 * rows * splits < context.gpu().multiprocessors;
  if (std::ssize(list) > others && (leaves_gpu_idle || heads > 1))
    std::rotate(list.begin() + (leaves_gpu_idle ? 0 : 1), list.begin() + others,
                list.begin() + others + 1);
  return list;
}

Candidates on_tensor_cores(const GroupContext& context) {
  const QueryAttention attention(context, true);
  const Gpu& gpu = context.gpu();
  const int heads = most_heads(context.root(), context.indexer(), kMostHeadsInTile, 1);
  const int64_t bundles = std::max<int64_t>(context.estimate(attention.bundles(heads), 8), 1);
  const int64_t keys = context.estimate(attention.keys(), 1024);
  const std::string name = "query tiles" + for_heads(heads);
  Candidates list;
  const auto add = [&](int threads, int splits) {
    if (!attention.fits(threads, heads, splits)) return;
    add_once(list, {str("{}, {} x {}", name, splits, threads),
                    [=] { return Tactic{attention.by_query(threads, heads, splits)}; }});
  };
  // Two blocks fit a multiprocessor, and each takes at least 128 keys at once.
  const int splits = power_of_two(std::min(gpu.multiprocessors / bundles + 1, keys / 128), 1,
                                  gpu.arch().max_cluster);
  for (int each = splits; each >= 1 && list.size() < 2; each /= 2) add(256, each);
  if (splits <= 2) add(512, 1);
  // More warps have more of the cache at hand when the query comes, which counts with few turns.
  if (splits > 2 && keys > 512 * splits && keys <= 2048 * splits) add(384, splits);
  if (2 * splits <= gpu.arch().max_cluster && keys > 128 * splits) add(256, 2 * splits);
  // A second launch costs every token, however few slots are in use. So it competes only where
  // clusters leave most of the GPU idle, or the cache is copied whole.
  if (5 * bundles * splits >= 2 * gpu.multiprocessors && !attention.copies_cache()) return list;
  for (const int blocks_per_sm : {2, 1}) {
    const int64_t shares = context.estimate(attention.shares(heads, blocks_per_sm), 2);
    if (!context.group.scratch || shares <= splits) continue;
    const bool is_needed = keys > (splits == 1 ? 512 : 1024 * splits);
    list.insert(is_needed ? list.begin() : list.end(),
                {str("{} in shares, {} blocks each", name, blocks_per_sm),
                 [=] { return attention.in_shares(heads, blocks_per_sm); }});
  }
  return list;
}

}  // namespace

Dim attention_scratch(const Node& attention, const Gpu& gpu, const Indexer& indexer) {
  constexpr int kShareSize = 40;  // Of an `Attended`.
  if (!has_one_query(attention, indexer)) return 0;
  const Shape result = indexer.shape(attention.result());
  const Dim bundles =
      result[0] * (result[1] / most_heads(attention, indexer, kMostHeadsInTile, kMostHeadsInTile));
  const Dim keys = indexer.size(attention.inputs[1].dim(2));
  return shares_of(bundles, keys, gpu, kMostBlocksPerMultiprocessor) * product(result) / 8 *
         kShareSize;
}

Candidates query_splittings(const GroupContext& context, int64_t queries) {
  const QueryAttention attention(context);
  if (!attention.suits_tensor_cores()) return in_teams(context, queries);
  Candidates list = on_tensor_cores(context);
  // Teams spread the heads of a group over the GPU, which helps where a large cache is copied.
  if (attention.is_rounded()) list.insert(list.begin() + 1, in_teams(context, queries).front());
  return list;
}

Candidate block_for_each_query(const GroupContext& context) {
  return by_query(QueryAttention(context), 256);
}

}  // namespace tk::cuda
