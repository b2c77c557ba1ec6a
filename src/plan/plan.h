#pragma once

// Which primitives share a kernel, which values exist in memory, and in what layout.
//
// A group is one kernel. It has a root: a heavy primitive such as a matmul, or any other value that
// is worth storing. Views and light elementwise producers are computed where the group reads them.
// Elementwise consumers and rearrangements of the root are its members, and form its epilogue. So
// are two kinds of slice of a product: a crop, which drops its borders or some pixels, and a pick
// of every second or fourth column, through which an epilogue combines neighbouring columns. So
// is a gather that swaps such neighbours.

#include <functional>
#include <optional>

#include "plan/indexing.h"

namespace tk {

/// A value in memory, dense in some order of its axes.
struct Buffer {
  /// A `part` of a concatenation or a `pad` lies within that one's buffer, and so is not dense.
  /// Whoever stores the latter also stores the zeros.
  enum class Home : uint8_t { input, output, weight, arena, part };
  Value value;
  AxisOrder order;
  Home home = Home::arena;
  int port = 0;    ///< Of an input or an output.
  int first = -1;  ///< The group that writes it.
  int last = -1;   ///< The last group that uses it.
  /// Makes it one group's own: bytes, and `value` only that group's root, or the elements of an
  /// input that the group may stage.
  std::optional<Type> scratch;
  int whole = -1;          ///< Of a part.
  int64_t start = 0;       ///< Of a part,
  int64_t axis = 0;        ///< along this axis of the whole.
  std::vector<int> parts;  ///< Of a whole or its front. A whole's `first` writes only one.

  Type type() const { return scratch ? *scratch : value.type(); }
  DType dtype() const { return scratch ? scratch->dtype : value.dtype(); }
};

/// A light group gives the left operand of a product. At some sizes the product does its work
/// instead, so what it reads stays in memory until the product has run.
struct Handover {
  int giver;  ///< A norm, or a loop of elementwise work.
  int taker;
  int result;  ///< The giver's one buffer,
  int input;   ///< and the one that it reads at the same positions.

  /// Only of a loop: the one operand of its own size, then the steps to its result.
  Values chain;

  // Only of a norm.
  int source = -1;       ///< The product that writes `input`, and can measure its rows on the way.
  int moments = -1;      ///< The buffer for that.
  int column_sums = -1;  ///< Of the taker's weights, if the norm subtracts the mean.
  bool is_result_stored = false;  ///< For later groups.
  /// Or else the one later group that reads the norm, a product whose epilogue computes it again,
  int repeater = -1;
  int statistics = -1;  ///< from each row's mean and scale, which the taker leaves in this buffer.

  bool is_of_norm() const { return source >= 0; }
};

struct Group {
  /// The root, then the epilogue in an order that can be computed.
  Values members;
  /// Whether the root has a kernel of its own. If not, the group is a loop over its elements.
  bool heavy = false;
  /// The buffers at which the group's expressions end. Other values are computed in place.
  std::vector<int> reads;
  std::vector<int> writes;  ///< Each holds a member, the totals, or an output of the prologue.
  /// The members of earlier groups that this one does the work of, as it reads its inputs.
  Values prologue;
  /// A reduction of one of its members, which it makes on the way. Others read that from memory.
  Value totals;
  AxisOrder order;  ///< In which the root's elements are best visited.
  /// A buffer in which its kernels pass partial results, or a staged input, on. It starts with any
  /// contents.
  std::optional<int> scratch;
  std::optional<int> wave;          ///< Neighbours that have the same one may run side by side.
  std::vector<Handover> handovers;  ///< Those that it has a part in.

  Value root() const { return members.front(); }
  bool has(Value value) const;
  int columns_picked_from(Value member) const;  ///< 1 unless it is a pick.
  bool is_swap(Value member) const { return root().is(Op::matmul) && member.is(Op::gather); }
  /// How many neighbouring columns of the root its epilogue needs at once.
  int columns_combined() const;
};

/// How a heavy primitive's kernel reads one of its inputs.
struct Need {
  enum class Kind : uint8_t {
    once,        ///< Each element about once, so that any expression will do.
    repeatedly,  ///< Only movement and casts are worth computing in place.
    strided,     ///< A view of one buffer, with the last axis of `order` contiguous.
    matrix,      ///< The same, and one stride steps through all the other axes.
    dense,       ///< A view of one buffer that is dense in `order`.
  };
  Kind kind = Kind::once;
  AxisOrder
      order;  ///< For the first two kinds it is optional, and only steers how weights are laid out.
  bool or_transposed = false;  ///< `strided` is also met if the axis before the last is contiguous.
  bool before_cast = false;    ///< The input is a cast, and the need is for what it casts.
  /// 1 at the sizes at which a tactic may first store the input, in `order`, in the group's
  /// scratch.
  Dim is_staged = 0;
};

/// A group whose results reach one operand of a heavy primitive, and no other group.
struct Prologue {
  const Group& group;
  Values path;     ///< What lies between them, which would be computed where it is read.
  bool is_output;  ///< Its root is one, which the kernel would have to store too.
};

struct Plan;

/// What a device's kernels ask of a plan.
struct Demands {
  std::function<Need(const Node& heavy, size_t position)> need;
  /// False where the kernel reads back its own result, which it then stores row-major.
  std::function<bool(const Node& heavy)> takes_epilogue;
  /// Whether all its kernels give the epilogue four neighbouring columns at once if asked.
  /// Optional.
  std::function<bool(const Node& matmul)> takes_picks;
  /// Whether all its kernels can `reduce` a member whose elements lie as the root's do. Optional.
  std::function<bool(const Node& heavy, const Node& reduce)> takes_totals;
  /// Whether the kernel can do that work as it reads the input at `position`. Optional.
  std::function<bool(const Node& heavy, size_t position, const Prologue& prologue)> takes_prologue;
  /// Whether a loop can be given the norm as its prologue. It then goes along the rows. Optional.
  std::function<bool(const Node& normalize)> loop_takes_norm;
  /// The most bytes of scratch memory that any of the group's tactics takes. The arena is sized
  /// before they are chosen. Optional.
  std::function<Dim(const Plan& plan, const Group& heavy)> scratch_size;
};

/// An element in memory, counted from the start of its buffer.
struct Location {
  int buffer;
  Dim position;
};

struct Plan {
  std::vector<Buffer> buffers;
  std::vector<Group> groups;  ///< In the order that they run.
  /// Holds the weights that the plan has and its graph has not.
  std::shared_ptr<Graph> own_weights = std::make_shared<Graph>();

  /// The buffer from which `group` reads `value`, or nothing if it computes it.
  std::optional<int> buffer_read(const Group& group, Value value) const;
  /// The groups that write what `group` reads, the latest first.
  std::vector<int> producers_of(const Group& group) const;
  /// The buffer itself, or the whole that it is a part of.
  int memory_of(int buffer) const;
  /// Where the element at `index` of a buffer's value lies, which is never in a part.
  Location element(int buffer, const Indexer& indexer, Index index) const;
};

/// For a graph without host steps. The plan holds for all the sizes that `indexer` leaves open.
Plan make_plan(const Graph& graph, const Demands& demands, const Indexer& indexer);

/// Where `group` finds an element of `value`, if only views lie between it and a buffer.
std::optional<Location> locate(const Plan& plan, const Group& group, const Indexer& indexer,
                               Value value, Index index);

/// The element that a member makes of one of the root's.
struct MemberElement : Element {
  int step = 1;  ///< After a pick, this many neighbouring columns of the root give the same one.
};
/// For each member of `group`, where the root's is at `index`.
std::vector<MemberElement> member_elements(const Group& group, const Indexer& indexer,
                                           const Index& index);

/// The user's nodes whose work `group` does, and the names of its primitives, as in "conv+add".
Origin origin_of(const Plan& plan, const Group& group);
std::string name_of(const Group& group);

}  // namespace tk
