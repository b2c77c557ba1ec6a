#include <algorithm>
#include <utility>

#include "cuda/driver/gpu.h"
#include "cuda/tactics/launches.h"
#include "cuda/tactics/tactics.h"
#include "cuda/tactics/tiled_attention.h"
#include "cuda/tactics/tma.h"
#include "cuda/tactics/value_columns.h"

namespace tk::cuda {
namespace {

/// Turns a map of keys or values into one whose box is 32 keys, in the order of `kHasRuns`. A new
/// axis takes eight steps of four keys, so the old one must end seven such steps early.
void arrange_runs(TensorMap& map) {
  map.sizes[1] = map.sizes[1] - 7 * 4;
  map.sizes.insert(map.sizes.begin() + 1, 8);
  map.strides.insert(map.strides.begin(), 4 * map.strides[0]);
  map.box = {map.box[0], 8, 4, 1, 1};
}

class HopperAttention : public TiledAttention {
 public:
  using TiledAttention::TiledAttention;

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
    const int values = is_half(dtype()) ? 128 * panels(slice_size()) : 4 * padded_slice_size();
    return tile_keys * (128 * panels(head_size()) + values);
  }
  /// Whether the mask differs between queries, and the keys fill runs for reading it.
  bool has_runs() const {
    return is_masked() && context_.shape(node_.inputs[3])[2] != 1 && !has_spans() &&
           is_half(dtype()) && !has_wide_heads() && keys().is_constant() && keys() % 32 == 0;
  }
  /// What the keys of a tile are a multiple of.
  int key_unit() const { return is_half(dtype()) && !has_runs() ? 16 : 32; }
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

  int query_size(const Crew& crew) const {
    return 128 * 64 * crew.groups * panels(head_size()) * std::min(crew.passes, 2);
  }
  int stages(const Crew& crew) const {
    const int stage = stage_size(crew.tile_keys);
    // Beside wide heads of queries there may be room for only one.
    const bool is_cramped =
        has_wide_heads() && query_size(crew) + 2 * stage + 128 > context_.gpu().shared_per_block;
    const int most = is_cramped                               ? 1
                     : spares_a_stage(crew)                   ? 2
                     : crew.teams == 1                        ? most_stages(crew.tile_keys)
                     : crew.teams == 2 && stage <= (32 << 10) ? 2
                                                              : 1;
    const Dim each = min(ceil_div(keys(), crew.tile_keys * crew.teams), most);
    return crew.teams * static_cast<int>(context_.estimate(each));
  }
  int shared_size(const Crew& crew) const {
    return query_size(crew) + stages(crew) * stage_size(crew.tile_keys) + 128;
  }
  bool fits(const Crew& crew) const {
    const int merged = (crew.teams - 1) * crew.groups * 128 * (2 * padded_slice_size() + 16);
    return registers(crew) <=
               std::min(512 / (crew.groups * crew.teams), crew.overlaps ? 232 : 208) &&
           shared_size(crew) <= context_.gpu().shared_per_block &&
           merged <= shared_size(crew) - 128;
  }

  Tactic tactic(const Crew& crew) const {
    const auto [groups, tile_keys, passes, teams, overlaps] = crew;
    const std::string types = wgmma_types(dtype(), dtype());
    KernelWriter kernel = describe_tiled(tile_keys, has_runs());
    kernel.allow_reversal();
    kernel.integer("kStages", stages(crew));
    kernel.integer("kPasses", passes);
    kernel.integer("kTeams", teams);
    kernel.flag("kOverlaps", overlaps);
    Tactic launches;
    std::vector<TensorMap> maps = tensor_maps();
    maps[0].box = {panel_width(), 64 * groups, 1, 1};
    maps[1].box = maps[2].box = {panel_width(), tile_keys, 1, 1};
    if (has_runs()) std::for_each(maps.begin() + 1, maps.end(), arrange_runs);
    if (is_half(dtype())) {
      kernel.member(str("KILN_WGMMA_HALF({}, {})", tile_keys, types));
      kernel.member(str("KILN_WGMMA_HELD(wgmma_values, {}, {})", padded_slice_size(), types));
    } else {
      kernel.member(str("KILN_WGMMA_TF32({}, {})", tile_keys, types));
      kernel.member(str("KILN_WGMMA_HELD_TF32(wgmma_values, {}, {})", padded_slice_size(), types));
      maps[2].box[1] = padded_slice_size();
      launches.push_back(store_value_columns(context_));
    }
    Coordinates at;
    const Index pair = unflatten(at.add("pair", pairs()), {q_[0], q_[1]});
    kernel.size("heads", q_[1]);
    kernel.function("batch", at, pair[0]);
    kernel.function("head", at, pair[1]);
    kernel.function("group", at, pair[1] / (q_[1] / v_[1]));
    for (size_t operand = 0; operand < 3; ++operand)
      kernel.tensor_map(str("{}_map", kOperands.at(operand)), maps[operand]);
    launches.push_back(kernel.launch("hopper_attention.cuh", "hopper_attention",
                                     {.blocks = blocks(64 * groups * passes),
                                      .threads = 128 * groups * teams,
                                      .shared_size = shared_size(crew),
                                      .blocks_per_sm = blocks_per_sm(crew, shared_size(crew))}));
    return launches;
  }

  /// About how many a thread of Hopper's kernel needs.
  int registers(const Crew& crew) const {
    const bool holds_more = crew.overlaps || (is_masked() && !has_spans());
    const int more = holds_more ? crew.tile_keys * bit_width(dtype()) / 64 : 0;
    return slice_size() / 2 + crew.tile_keys / 2 + more + 32;
  }

 private:
  /// Whether the memory of a third stage would hold another block, and there are blocks for that.
  /// They hide each other's starts and ends, which gains more than the stage does.
  bool spares_a_stage(const Crew& crew) const {
    if (crew.passes > 1 || crew.teams > 1 || crew.overlaps || most_stages(crew.tile_keys) < 3)
      return false;
    const auto resident = [&](int stages) {
      return blocks_per_sm(crew, query_size(crew) + stages * stage_size(crew.tile_keys) + 128);
    };
    return resident(2) > resident(3) && context_.estimate(blocks(64 * crew.groups)) >
                                            resident(3) * context_.gpu().multiprocessors;
  }

  int blocks_per_sm(const Crew& crew, int shared) const {
    const int by_memory =
        context_.gpu().shared_per_multiprocessor / (shared + kDriversSharedMemory);
    return std::max(std::min(512 / registers(crew) / (crew.groups * crew.teams), by_memory), 1);
  }
  int panel_width() const { return 1024 / bit_width(dtype()); }
  int panels(int features) const { return (features - 1) / panel_width() + 1; }
  int padded_slice_size() const { return (slice_size() + 15) / 16 * 16; }
};

void offer(Candidates& list, const HopperAttention& attention, const HopperAttention::Crew& crew) {
  if (attention.fits(crew)) list.push_back({crew.name(), [=] { return attention.tactic(crew); }});
}

/// The keys of a tile, so that each of `teams` has as many, and a short sequence is padded least.
int even_tiles(const HopperAttention& attention, int64_t steps, int most_keys, int teams = 1) {
  const Dim keys = 16 * ceil_div(steps, teams * ceil_div(steps, teams * most_keys / 16));
  return static_cast<int>(ceil_div(keys, attention.key_unit()).value()) * attention.key_unit();
}

/// A warpgroup alone leaves most of a multiprocessor idle, since its products and its softmax wait
/// for each other. So where there are queries for only one or two, more of them share the keys.
Candidates hopper_teams(const HopperAttention& attention, const GroupContext& context) {
  const int64_t steps = context.estimate(ceil_div(attention.keys(), 16));
  Candidates list;
  for (const int groups : {1, 2}) {
    if (context.estimate(attention.blocks(64 * groups)) > context.gpu().multiprocessors) continue;
    for (int teams = 2; teams * groups <= 4 && steps >= 3 * teams * groups; teams *= 2) {
      const bool has_room = attention.fits({groups, 128, 1, teams});
      offer(list, attention,
            {groups, even_tiles(attention, steps, has_room ? 128 : 64, teams), 1, teams});
    }
    break;
  }
  return list;
}

}  // namespace

/// TMA takes as long over a tile of keys as a warpgroup's
/// arithmetic does, so as many groups share one as leaves work for all multiprocessors.
Candidates hopper_tilings(const GroupContext& context) {
  const HopperAttention attention(context);
  if (attention.tensor_maps().empty()) return {};
  const bool few = attention.has_few_queries();
  const int64_t steps = context.estimate(ceil_div(attention.keys(), 16));
  const auto slabs = static_cast<int>(context.estimate(min(ceil_div(attention.queries(), 64), 5)));
  // A mask that differs between queries takes as many registers as the scores.
  const bool reads_mask = attention.is_masked() && !attention.has_spans() && steps > 16;
  // Where lengths vary and are short, much of a large tile would be padding.
  const auto is_padded = [=](const Dim& length) { return !length.is_constant() && steps <= 32; };
  const bool are_small = few || slabs <= 4 || is_padded(attention.queries());
  const bool are_narrow = reads_mask || is_padded(attention.keys());
  const bool fills_three_groups =
      slabs > 4 && context.estimate(attention.pairs() * attention.queries()) >
                       96 * context.gpu().multiprocessors;
  Candidates list = hopper_teams(attention, context);
  int previous = 0;
  for (const int most : are_narrow ? std::array{64, 128, 256, 32} : std::array{128, 256, 64, 32}) {
    if (most == 32 && !attention.has_wide_heads()) break;
    const int tile_keys = even_tiles(attention, steps, most);
    if (tile_keys == std::exchange(previous, tile_keys) ||
        (most == 256 && (tile_keys <= 128 || steps > 32)))
      continue;
    const auto add = [&](int groups, int passes) {
      if (groups <= slabs) offer(list, attention, {groups, tile_keys, passes});
    };
    const bool holds_all =
        known_or(attention.keys(), INT64_MAX) <= tile_keys * attention.most_stages(tile_keys);
    if (!few && slabs > 1 && holds_all && !attention.has_wide_heads()) add(1, std::min(slabs, 4));
    if (are_small) add(1, 1);
    if (!few && slabs > 2) add(2, 1);
    if (fills_three_groups) add(3, 1);
    if (!are_small) add(1, 1);
  }
  if (few || slabs <= 4 || steps <= 16 || attention.is_masked() || !is_half(attention.dtype()) ||
      attention.has_wide_heads())
    return list;

  int most = 128;
  while (most > 64 && !attention.fits({2, most, 1, 1, true})) most -= 16;
  const int tile_keys = even_tiles(attention, steps, most);
  Candidates overlapped;
  if (fills_three_groups) offer(overlapped, attention, {3, tile_keys, 1, 1, true});
  offer(overlapped, attention, {2, tile_keys, 1, 1, true});
  // Two plain blocks share a multiprocessor, which suits short ones.
  const bool are_short = context.root().attributes.flag("causal") || steps <= 64;
  const bool goes_second = !list.empty() && are_short;
  list.insert(list.begin() + (goes_second ? 1 : 0), overlapped.begin(), overlapped.end());
  return list;
}

}  // namespace tk::cuda
