#include "cuda/codegen/lanes.h"

#include <algorithm>
#include <set>

#include "cuda/codegen/arguments.h"

namespace tk::cuda {
namespace {

using Offsets = std::vector<std::optional<int64_t>>;

/// For lanes at `offsets` from `base`, which is `skew` elements into a vector.
LaneLoads loads_of(int width, const Dim& base, int64_t skew, const Offsets& offsets) {
  LaneLoads loads{width};
  for (const std::optional<int64_t>& offset : offsets) {
    std::optional<int>& place = loads.places.emplace_back();
    if (!offset) continue;
    const int64_t inside = (Dim(skew + *offset) % width).value();
    const Dim start = base + *offset - inside;
    const auto vector = std::ranges::find(loads.starts, start) - loads.starts.begin();
    if (vector == std::ssize(loads.starts)) loads.starts.push_back(start);
    place = vector * width + inside;
  }
  return loads;
}

}  // namespace

bool varies(const Dim& dim) { return mentions(dim, "lane"); }

Dim at_lane(const Dim& dim, const Dim& lane) {
  return substitute(dim, [&](const Atom& atom) {
    const bool is_lane = atom.kind == Atom::Kind::index && atom.name == "lane";
    return is_lane ? std::optional(lane) : std::nullopt;
  });
}

std::optional<LaneLoads> plan_lane_loads(const GroupContext& context, const Location& location,
                                         int lane_count, std::bitset<32> wanted) {
  const Type type = context.plan.buffers[location.buffer].type();
  const int bits = bit_width(type.dtype);
  const Dim base = at_lane(location.position, 0);
  if (bits < 8 || base == location.position || varies(base)) return std::nullopt;
  Offsets offsets(lane_count);
  std::set<int64_t> distinct;
  for (int lane = 0; lane < lane_count; ++lane) {
    if (!wanted[lane]) continue;
    const Dim offset = at_lane(location.position, lane) - base;
    if (!offset.is_constant()) return std::nullopt;
    distinct.insert(offsets[lane].emplace(offset.value()));
  }

  std::optional<LaneLoads> best;
  size_t most = distinct.size() / 2;
  const Dim count = product(context.indexer().sizes(type.shape));
  for (int width = 2; width * bits <= 128 && most > 0; width *= 2) {
    // The last vector must not reach past the buffer.
    const Dim skew = base % width;
    if (!skew.is_constant() || count % width != 0 ||
        !context.is_aligned(location.buffer, base - skew, width))
      break;
    LaneLoads loads = loads_of(width, base, skew.value(), offsets);
    if (loads.starts.size() > most) continue;
    most = loads.starts.size() - 1;
    best = std::move(loads);
  }
  return best;
}

}  // namespace tk::cuda
