#include "cuda/tactics/query_attention.h"

#include <algorithm>

#include "cuda/driver/gpu.h"
#include "cuda/tactics/attention_problem.h"
#include "cuda/tactics/tactics.h"
#include "cuda/tactics/update.h"

namespace tk::cuda {
namespace {

constexpr int kMostHeads = 4;
constexpr int kMostBlocksPerMultiprocessor = 4;

bool narrows_float32(Value value) {
  return value.is(Op::cast) && value.input(0).dtype() == DType::f32;
}

/// The blocks of a cluster that should share the keys of one query.
int most_splits(const Gpu& gpu, int64_t queries) {
  return power_of_two(gpu.multiprocessors / std::max<int64_t>(queries, 1), 1,
                      gpu.arch().max_cluster);
}

/// The most heads of a group that a block takes together, and so reads their keys once for.
int most_heads(const Node& attention, const Indexer& indexer, int if_unknown) {
  const Dim group =
      indexer.size(attention.inputs[0].dim(1)) / indexer.size(attention.inputs[1].dim(1));
  int heads = kMostHeads;
  while (known_or(group, if_unknown) % heads != 0) --heads;
  return heads;
}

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

class QueryAttention : public AttentionProblem {
 public:
  using AttentionProblem::AttentionProblem;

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

 private:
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
};

std::string for_heads(int heads) { return heads > 1 ? str(" for {} heads", heads) : ""; }

Candidate by_query(const QueryAttention& attention, int threads, int heads = 1, int splits = 1) {
  return {str("query attention {}{}{}", threads, for_heads(heads),
              splits > 1 ? str(" in {} blocks", splits) : ""),
          [=] { return Tactic{attention.by_query(threads, heads, splits)}; }};
}

}  // namespace

bool has_one_query(const Node& attention, const Indexer& indexer) {
  const Shape q = indexer.shape(attention.inputs[0]);
  return q[2] == 1 && known_or(q[1], 0) > 0;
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
  const Dim bundles = result[0] * (result[1] / most_heads(attention, indexer, kMostHeads));
  const Dim keys = indexer.size(attention.inputs[1].dim(2));
  return shares_of(bundles, keys, gpu, kMostBlocksPerMultiprocessor) * product(result) / 8 *
         kShareSize;
}

Candidates query_splittings(const GroupContext& context, int64_t queries) {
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
  const int heads = most_heads(context.root(), context.indexer(), 1);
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

Candidate block_for_each_query(const GroupContext& context) {
  return by_query(QueryAttention(context), 256);
}

}  // namespace tk::cuda
