#include "cpu/split_work.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "cpu/groups.h"
#include "cpu/piece.h"
#include "cpu/weights.h"
#include "eval/kernel.h"
#include "ir/ops.h"
#include "ir/rewrite.h"

namespace tk::cpu {
namespace {

using host::blocks_of;

/// Pieces are spelled out, so these bound the growth of a graph.
constexpr int64_t kMostPieces = 16;
constexpr size_t kMostNodes = 256;
/// The temporaries must take this many times the memory of the graph's constants.
constexpr int64_t kLeastOverWeights = 4;
/// A piece has runs of so many elements, or of a multiple.
constexpr int64_t kLeastRun = 16;

/// 0 unless the shape is constant.
int64_t bytes_of(Value x) {
  return constant_shape(x.shape()) ? byte_size(x.dtype(), product(x.shape()).value()) : 0;
}

bool is_view(Op op) {
  return op == Op::reshape || op == Op::transpose || op == Op::expand || op == Op::slice;
}

/// The nodes that only one value needs, and that can be cut along with it.
struct Region {
  struct Member {
    const Node* node;
    Cut cut;
    InputCuts input_cuts;
  };
  std::vector<Member> members;  ///< From that value backwards.
  int64_t length = 0;           ///< Of a piece.
  int64_t saved = 0;            ///< Bytes of temporaries.
  int64_t added = 0;  ///< Bytes of the values at its edge that a chain would not have stored.
};

class Splitter {
 public:
  Splitter(const Graph& graph, int64_t piece_size)
      : uses_(graph), piece_size_(piece_size), ends_group_(graph.nodes().size()) {
    int64_t largest = 0;
    for (const Node* node : graph.nodes()) {
      if (node->op == Op::constant) least_saved_ += kLeastOverWeights * bytes_of(node->result());
      largest = std::max(largest, bytes_of(node->result()));
    }
    if (largest < 2 * piece_size) return;
    const std::vector<Group> groups = find_groups(graph, uses_);
    for (const Group& group : groups) ends_group_[group.nodes.back()->id] = true;

    std::vector<bool> is_taken(graph.nodes().size());
    for (const Group& group : groups | std::views::reverse) {
      const int id = group.nodes.back()->id;
      std::optional<Region> region = is_taken[id] ? std::nullopt : best_region(group.result());
      if (!region) continue;
      for (const Region::Member& member : region->members) is_taken[member.node->id] = true;
      regions_.emplace(id, *std::move(region));
    }
  }

  Value operator()(const Node& old, Rewriter& into) const {
    const auto found = regions_.find(old.id);
    if (found == regions_.end()) return {};
    const Region& region = found->second;
    const Cut& cut = region.members.front().cut;
    Values pieces;
    for (int64_t start = 0; start < cut.count; start += region.length)
      pieces.push_back(compute(region, {start, std::min(region.length, cut.count - start)}, into));
    return concat(pieces, cut.axis);
  }

 private:
  static Value compute(const Region& region, Span span, const Rewriter& into) {
    std::map<int, Value> pieces;
    for (const auto& [node, cut, input_cuts] : region.members | std::views::reverse) {
      Values inputs = into.inputs(*node);
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (!input_cuts[i]) continue;
        const auto own = pieces.find(node->inputs[i].node().id);
        inputs[i] =
            own != pieces.end() ? own->second : slice_piece(inputs[i], *input_cuts[i], span);
      }
      pieces[node->id] = compute_piece(*node, cut, span, std::move(inputs));
    }
    return pieces.rbegin()->second;
  }

  /// Of axes that save as much, the outermost.
  std::optional<Region> best_region(Value result) const {
    std::optional<Region> best;
    for (int axis = 0; axis < result.rank() && bytes_of(result) > 0; ++axis) {
      if (result.dim(axis) == 1) continue;
      Region region = grow(result, {axis, result.dim(axis).value()});
      if (!region.members.empty()) size_pieces(region);
      if (region.saved > (best ? best->saved : least_saved_)) best = std::move(region);
    }
    return best;
  }

  Region grow(Value result, const Cut& cut) const {
    struct Wish {
      Value value;
      std::optional<Cut> cut;  ///< None if readers want different ones, or all of it.
      size_t reads = 0;
    };
    Region region;
    std::map<int, Wish> wishes = {{result.node().id, {result, cut, uses_.count(result)}}};
    while (!wishes.empty()) {
      const Wish wish = wishes.extract(std::prev(wishes.end())).mapped();
      const Node& node = wish.value.node();
      const bool is_ours = wish.cut && wish.reads == uses_.count(wish.value);
      const std::optional<InputCuts> cuts = is_ours && region.members.size() < kMostNodes
                                                ? worthwhile_cuts(node, *wish.cut)
                                                : std::nullopt;
      if (!cuts) {
        if (!ends_group_[node.id]) region.added += bytes_of(wish.value);
        continue;
      }
      region.members.push_back({&node, *wish.cut, *cuts});
      for (size_t i = 0; i < cuts->size(); ++i) {
        const Value x = node.inputs[i];
        Wish& input = wishes.try_emplace(x.node().id, x, (*cuts)[i]).first->second;
        if (input.cut != (*cuts)[i]) input.cut.reset();
        ++input.reads;
      }
    }
    return region;
  }

  /// A factor that each piece would read again must stay in the cache, and weights stay whole.
  std::optional<InputCuts> worthwhile_cuts(const Node& node, const Cut& cut) const {
    const auto is_plain = [](Value x) { return bytes_of(x) > 0 && bit_width(x.dtype()) >= 8; };
    // A gather's table may have any size, unless it is cut.
    const auto others = node.inputs | std::views::drop(node.op == Op::gather ? 1 : 0);
    if (!is_plain(node.result()) || !std::ranges::all_of(others, is_plain) ||
        is_weight(node.result()))
      return std::nullopt;
    std::optional<InputCuts> cuts = cuts_of_inputs(node, cut);
    if (!cuts || (cuts->front() && !is_plain(node.inputs[0]))) return std::nullopt;
    if (node.op != Op::matmul && node.op != Op::conv) return cuts;
    for (const int side : {0, 1}) {
      const Value x = node.inputs[side];
      if ((*cuts)[side] ? is_weight(x) : bytes_of(x) > 4 * piece_size_) return std::nullopt;
    }
    return cuts;
  }

  void size_pieces(Region& region) const {
    const Region::Member& last = region.members.front();
    const auto is_conv = [](const Region::Member& member) { return member.node->op == Op::conv; };
    const auto is_stored = [&](const Region::Member& member) {
      return ends_group_[member.node->id] && !is_view(member.node->op);
    };
    // The last step's result stays whole, unless it was only there to be copied to an output.
    const bool is_copied =
        uses_.is_output(last.node->result()) && std::ranges::any_of(region.members, is_conv);
    const auto whole =
        is_copied ? region.members.end() : std::ranges::find_if(region.members, is_stored);
    int64_t largest = 0;
    int64_t total = 0;
    int64_t unit = 1;
    int64_t least = 1;
    for (auto member = region.members.begin(); member != region.members.end(); ++member) {
      const auto& [node, cut, input_cuts] = *member;
      if (const auto halo = input_cuts[0] ? input_cuts[0]->halo : std::nullopt)
        least = std::max(least, 4 * (halo->reach - 1) / halo->stride);
      // A piece of a large transpose would otherwise use a part of each cache line.
      const bool turns = node->op == Op::transpose && bytes_of(node->result()) > piece_size_;
      if (turns)
        unit = std::max(unit, blocks_of(input_cuts[0]->stride(node->inputs[0]), kLeastRun));
      if (turns || is_stored(*member))
        unit = std::max(unit, blocks_of(cut.stride(node->result()), kLeastRun));
      if (!is_stored(*member) || member == whole) continue;
      largest = std::max(largest, bytes_of(node->result()));
      total += bytes_of(node->result());
    }
    if (largest < 2 * piece_size_) return;
    const int64_t wanted = std::min(blocks_of(piece_size_, largest), kMostPieces);
    region.length = blocks_of(unit, std::max(blocks_of(wanted, last.cut.count), least)) * unit;
    // More than four pieces save little more, and are no reason to take an inner axis.
    region.saved = total - region.added -
                   total / std::min<int64_t>(blocks_of(region.length, last.cut.count), 4);
  }

  Uses uses_;
  int64_t piece_size_;
  int64_t least_saved_ = 0;
  std::vector<bool> ends_group_;
  std::map<int, Region> regions_;
};

}  // namespace

std::shared_ptr<const Graph> split_work(std::shared_ptr<const Graph> graph, int64_t piece_size) {
  const std::shared_ptr<const Graph> split =
      rewrite_if_needed(*graph, Splitter(*graph, piece_size));
  return split ? split : graph;
}

}  // namespace tk::cpu
