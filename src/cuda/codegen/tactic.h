#pragma once

// A tactic is one way to run a group of a plan: a recipe that names no address, and in which a
// size may be an expression. `Executable` binds it to both.

#include <array>
#include <functional>
#include <memory>

#include "cuda/jit/compiler.h"
#include "plan/plan.h"

namespace tk::cuda {

class VendorTactic;
struct Gpu;

/// An element of one of the plan's buffers. A buffer of -1 is the null pointer.
struct Address {
  static constexpr int kStatus = -2;  ///< In place of a buffer: `Frame::status`.

  int buffer = -1;
  int64_t position = 0;
};

/// How Hopper's TMA walks a tensor. Axes go from the innermost out.
struct TensorMap {
  Address base;
  Dims sizes;
  Dims strides;  ///< In elements, of all axes but the first.
  /// The tile that one copy moves. A row of it, box[0], is 32, 64 or 128 bytes, and is swizzled.
  Ints box;

  /// Makes it a map of [channels, two or three spatial axes, batch] whose box is {channels,
  /// pixels}: the pixels that one tap of a filter meets as it slides.
  struct Im2col {
    std::array<int, 3> lower, upper;  ///< The first and last corner, relative to the image's.
    std::array<unsigned, 3> steps;
  };
  std::optional<Im2col> im2col;
  std::optional<DType> dtype;  ///< Of the elements, in a buffer of bytes.
};

struct Launch {
  KernelSource source;
  /// The kernel's one argument holds these, in this order.
  std::vector<TensorMap> maps;
  std::vector<Address> pointers;
  Dims sizes;

  Dims positive;  ///< It serves only the sizes at which these and its maps' extents are above 0.

  Dim blocks;
  bool takes_spare_blocks = false;  ///< Any that it is launched with beyond those end at once.
  int threads = 0;
  int shared_size = 0;
  int cluster = 1;

  Dim results = 0;             ///< Launches with many take turns going forwards and backwards.
  bool is_reversible = false;  ///< A word after `sizes` tells it to take them from the last.

  /// Set if the kernel can run beside those of the wave's other groups. One more word at the end of
  /// its argument says how it overlaps with its neighbours.
  struct InWave {
    int wave;
    Value root;
  };
  std::optional<InWave> in_wave;

  /// In place of a kernel. `pointers` are then its a, b, bias and result.
  std::shared_ptr<const VendorTactic> vendor;
};

using Tactic = std::vector<Launch>;

struct Candidate {
  std::string name;  ///< Unique within its group.
  std::function<Tactic()> make;
  bool from_library = false;
};
using Candidates = std::vector<Candidate>;

/// What a tactic is chosen for, beside the group.
struct TacticOptions {
  std::shared_ptr<const Gpu> gpu;
  Indexer indexer;
  bool specialized = false;  ///< The sizes are those of one program, so all of them are constants.
  /// Or else, sizes for which the kernels should be fast. They must be right for all.
  std::optional<Bindings> typical;
  std::optional<Bindings> lowest;  ///< If that holds for all from these up to those.
  bool index64 = false;            ///< Some tensor is too large for 32-bit indices.
  std::vector<int> unaligned;      ///< The buffers whose addresses may be no multiples of 16.
  bool tf32 = false;
  bool cublas = false;
  bool cudnn = false;
  size_t workspace_size = 0;
  /// Constant sizes are arguments too, so that layers of any width share their kernels.
  bool shares_kernels = false;

  bool serves_all() const { return !specialized && !typical; }
};

/// One group of a plan in a setting. Candidates refer to it, so it must outlive them.
struct GroupContext {
  const Plan& plan;
  const Group& group;
  const TacticOptions& options;

  const Node& root() const { return group.root().node(); }
  const Indexer& indexer() const { return options.indexer; }
  const Gpu& gpu() const { return *options.gpu; }
  Shape shape(Value value) const { return indexer().shape(value); }
  /// For a choice that only affects speed: the size's value, its typical one, or else `otherwise`.
  int64_t estimate(const Dim& size, int64_t otherwise = 0) const;
  /// Whether the result is known to have no elements. Such a step has no candidates.
  bool is_empty() const { return indexer().count(group.root()) == 0; }

  /// Whether `position` in `buffer` is known to be aligned for an access of `width` elements.
  bool is_aligned(int buffer, const Dim& position, int width) const;
  /// Whether `value` depends on weights alone, so that it may be read before the prior kernel ends.
  bool is_fixed(Value value) const;
};

/// The ways to run a step: the likeliest to be fastest first, and the libraries' last.
Candidates candidates(const GroupContext& context);

/// What these tactics ask of a plan for the sizes that `indexer` leaves open.
Demands cuda_demands(const Gpu& gpu, const Indexer& indexer);

}  // namespace tk::cuda
