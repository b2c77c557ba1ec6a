#include "cuda/tactics/attention.h"

#include <algorithm>
#include <utility>

#include "cuda/driver/gpu.h"
#include "cuda/tactics/attention_problem.h"
#include "cuda/tactics/cache_operands.h"
#include "cuda/tactics/launches.h"
#include "cuda/tactics/query_attention.h"
#include "cuda/tactics/tactics.h"
#include "cuda/tactics/tma.h"
#include "cuda/tactics/value_columns.h"
#include "ir/ops.h"

namespace tk::cuda {
namespace {

class Attention : public AttentionProblem {
 public:
  using AttentionProblem::AttentionProblem;

  /// Kernels for sizes at which spans are empty leave them out.
  bool has_spans() const {
    return node_.inputs.size() == 5 && !lengths() && !context_.options.index64 &&
           !context_.options.serves_all() &&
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
    if (!is_on_hopper(context_) || keys() == 0) return {};
    const Dim columns = value_columns_size(node_, context_.gpu(), context_.indexer());
    if (!is_half(dtype()) && likely(context_, columns) == 0) return {};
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
    if (!is_half(dtype())) maps[2] = map_value_columns(context_);
    return maps;
  }

  int stage_size(int tile_keys) const {
    const int values = is_half(dtype()) ? 128 * panels(value_size()) : 4 * padded_value_size();
    return tile_keys * (128 * panels(head_size()) + values);
  }
  /// What the keys of a tile are a multiple of.
  int key_unit() const { return is_half(dtype()) ? 16 : panel_width(); }
  int most_stages(int tile_keys) const { return stage_size(tile_keys) > (32 << 10) ? 2 : 3; }

  /// `kernels/hopper_attention.cuh` has the meanings.
  struct Crew {
    int groups, tile_keys;
    int passes = 1;
    int teams = 1;
    bool overlaps = false;

    std::string name() const {
      return str("wgmma attention {}x{}{}{}{}", 64 * groups, tile_keys,
                 overlaps ? " overlapped" : "", passes > 1 ? str(" in {} passes", passes) : "",
                 teams > 1 ? str(" in {} teams", teams) : "");
    }
  };

  int stages(const Crew& crew) const {
    const int most = crew.teams == 1 ? most_stages(crew.tile_keys)
                     : crew.teams == 2 && stage_size(crew.tile_keys) <= (32 << 10) ? 2
                                                                                   : 1;
    const Dim each = min(ceil_div(keys(), crew.tile_keys * crew.teams), most);
    return crew.teams * static_cast<int>(context_.estimate(each));
  }
  int shared_size(const Crew& crew) const {
    return 128 * 64 * crew.groups * panels(head_size()) * std::min(crew.passes, 2) +
           stages(crew) * stage_size(crew.tile_keys) + 128;
  }
  bool fits(const Crew& crew) const {
    const int merged = (crew.teams - 1) * crew.groups * 128 * (2 * padded_value_size() + 16);
    return registers(crew) <=
               std::min(512 / (crew.groups * crew.teams), crew.overlaps ? 232 : 208) &&
           shared_size(crew) <= context_.gpu().shared_per_block &&
           merged <= shared_size(crew) - 128;
  }

  Tactic on_hopper(const Crew& crew) const {
    const auto [groups, tile_keys, passes, teams, overlaps] = crew;
    const std::string types = wgmma_types(dtype(), dtype());
    KernelWriter kernel = describe_tiled(tile_keys);
    kernel.allow_reversal();
    kernel.integer("kStages", stages(crew));
    kernel.integer("kPasses", passes);
    kernel.integer("kTeams", teams);
    kernel.flag("kOverlaps", overlaps);
    Tactic tactic;
    std::vector<TensorMap> maps = tensor_maps();
    maps[0].box = {panel_width(), 64 * groups, 1, 1};
    maps[1].box = maps[2].box = {panel_width(), tile_keys, 1, 1};
    if (is_half(dtype())) {
      kernel.member(str("KILN_WGMMA_HALF({}, {})", tile_keys, types));
      kernel.member(str("KILN_WGMMA_HELD(wgmma_panel, 64, {})", types));
      kernel.member(str("KILN_WGMMA_HELD(wgmma_last_panel, {}, {})",
                        (padded_value_size() - 1) % 64 + 1, types));
    } else {
      kernel.member(str("KILN_WGMMA_TF32({}, {})", tile_keys, types));
      kernel.member(str("KILN_WGMMA_HELD_TF32(wgmma_values, {}, {})", padded_value_size(), types));
      maps[2].box[1] = padded_value_size();
      tactic.push_back(store_value_columns(context_));
    }
    Coordinates at;
    const Index pair = unflatten(at.add("pair", pairs()), {q_[0], q_[1]});
    kernel.size("heads", q_[1]);
    kernel.function("batch", at, pair[0]);
    kernel.function("head", at, pair[1]);
    kernel.function("group", at, pair[1] / (q_[1] / v_[1]));
    for (size_t operand = 0; operand < 3; ++operand)
      kernel.tensor_map(str("{}_map", kOperands.at(operand)), maps[operand]);
    tactic.push_back(kernel.launch("hopper_attention.cuh", "hopper_attention",
                                   {.blocks = pairs() * ceil_div(queries(), 64 * groups * passes),
                                    .threads = 128 * groups * teams,
                                    .shared_size = shared_size(crew),
                                    .blocks_per_sm = blocks_per_sm(crew)}));
    return tactic;
  }

  /// About how many a thread of Hopper's kernel needs.
  int registers(const Crew& crew) const {
    const bool holds_more = crew.overlaps || (is_masked() && !has_spans());
    const int more = holds_more ? crew.tile_keys * bit_width(dtype()) / 64 : 0;
    return value_size() / 2 + crew.tile_keys / 2 + more + 32;
  }

 private:
  int blocks_per_sm(const Crew& crew) const {
    const int by_memory =
        context_.gpu().shared_per_multiprocessor / (shared_size(crew) + kDriversSharedMemory);
    return std::max(std::min(512 / registers(crew) / (crew.groups * crew.teams), by_memory), 1);
  }
  int panel_width() const { return 1024 / bit_width(dtype()); }
  int panels(int features) const { return (features - 1) / panel_width() + 1; }
  int padded_value_size() const { return (value_size() + 15) / 16 * 16; }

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
};

void offer(Candidates& list, const Attention& attention, const Attention::Crew& crew) {
  if (attention.fits(crew))
    list.push_back({crew.name(), [=] { return attention.on_hopper(crew); }});
}

/// The keys of a tile, so that each of `teams` has as many, and a short sequence is padded least.
int even_tiles(const Attention& attention, int64_t steps, int most_keys, int teams = 1) {
  const Dim keys = 16 * ceil_div(steps, teams * ceil_div(steps, teams * most_keys / 16));
  return static_cast<int>(ceil_div(keys, attention.key_unit()).value()) * attention.key_unit();
}

/// A warpgroup alone leaves most of a multiprocessor idle, since its products and its softmax wait
/// for each other. So where there are queries for only one or two, more of them share the keys.
Candidates hopper_teams(const Attention& attention, const GroupContext& context) {
  const int64_t steps = context.estimate(ceil_div(attention.keys(), 16));
  Candidates list;
  for (const int groups : {1, 2}) {
    const Dim blocks = attention.pairs() * ceil_div(attention.queries(), 64 * groups);
    if (context.estimate(blocks) > context.gpu().multiprocessors) continue;
    for (int teams = 2; teams * groups <= 4 && steps >= 3 * teams * groups; teams *= 2) {
      const bool has_room = attention.fits({groups, 128, 1, teams});
      offer(list, attention,
            {groups, even_tiles(attention, steps, has_room ? 128 : 64, teams), 1, teams});
    }
    break;
  }
  return list;
}

/// The first is the likeliest to be fastest. TMA takes as long over a tile of keys as a warpgroup's
/// arithmetic does, so as many groups share one as leaves work for all multiprocessors.
Candidates hopper_tilings(const Attention& attention, const GroupContext& context, bool few) {
  if (attention.tensor_maps().empty()) return {};
  const int64_t steps = context.estimate(ceil_div(attention.keys(), 16));
  const auto slabs = static_cast<int>(context.estimate(min(ceil_div(attention.queries(), 64), 5)));
  // A mask that differs between queries takes as many registers as the scores.
  const bool reads_mask = attention.is_masked() && !attention.has_spans() && steps > 16;
  // Where lengths vary and are short, much of a large tile would be padding.
  const bool are_small = few || slabs <= 4 || (!attention.queries().is_constant() && steps <= 32);
  const bool fills_three_groups =
      slabs > 4 && context.estimate(attention.pairs() * attention.queries()) >
                       96 * context.gpu().multiprocessors;
  Candidates list = hopper_teams(attention, context);
  int previous = 0;
  for (const int most : reads_mask ? std::array{64, 128, 256} : std::array{128, 256, 64}) {
    const int tile_keys = even_tiles(attention, steps, most);
    if (tile_keys == std::exchange(previous, tile_keys) ||
        (most == 256 && (tile_keys <= 128 || steps > 32)))
      continue;
    const auto add = [&](int groups, int passes) {
      if (groups <= slabs) offer(list, attention, {groups, tile_keys, passes});
    };
    const bool holds_all =
        known_or(attention.keys(), INT64_MAX) <= tile_keys * attention.most_stages(tile_keys);
    if (!few && slabs > 1 && holds_all) add(1, std::min(slabs, 4));
    if (are_small) add(1, 1);
    if (!few && slabs > 2) add(2, 1);
    if (fills_three_groups) add(3, 1);
    if (!are_small) add(1, 1);
  }
  if (few || slabs <= 4 || steps <= 16 || attention.is_masked() || !is_half(attention.dtype()))
    return list;

  const int tile_keys =
      even_tiles(attention, steps, attention.fits({2, 128, 1, 1, true}) ? 128 : 64);
  Candidates overlapped;
  if (fills_three_groups) offer(overlapped, attention, {3, tile_keys, 1, 1, true});
  offer(overlapped, attention, {2, tile_keys, 1, 1, true});
  // Causal blocks are short, and two plain ones share a multiprocessor.
  const bool goes_second = !list.empty() && context.root().attributes.flag("causal");
  list.insert(list.begin() + (goes_second ? 1 : 0), overlapped.begin(), overlapped.end());
  return list;
}

}  // namespace

int max_head_size(DType dtype) { return is_half(dtype) ? 256 : 128; }

Dim are_spans_worthwhile(const Dim& queries, const Dim& keys) {
  // Float32 counts the keys exactly up to the second bound.
  return less_equal(64, queries) * less_equal(512, keys) * less(keys, 1 << 24);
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
  Candidates list = queries <= 4 ? query_splittings(context, queries) : Candidates();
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
  // In TF32, `wgmma` needs a pass over the values first, which short sequences do not repay.
  if (!is_half(attention.dtype()) && queries <= 128)
    std::rotate(list.begin(), list.begin() + std::ssize(hopper), list.end());
  if (list.empty() || queries <= 4) list.push_back(block_for_each_query(context));
  return list;
}

}  // namespace tk::cuda
