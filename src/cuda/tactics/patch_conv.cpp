#include "cuda/tactics/patch_conv.h"

#include <algorithm>

#include "cuda/driver/gpu.h"
#include "cuda/tactics/tactics.h"
#include "ir/ops.h"

namespace tk::cuda {
namespace {

struct Axis {
  int64_t taps = 1, stride = 1, dilation = 1;
  Dim before = 0;

  int64_t reach(int64_t results) const {
    return (results - 1) * stride + (taps - 1) * dilation + 1;
  }
};

/// A convolution as three-dimensional, and one way to tile it. The sizes are in elements.
struct Patches {
  DType dtype;
  int64_t channels, filters;
  Axis z, y, x;
  int threads = 128;  ///< One for each pixel of a tile.
  int tile_n = 32;
  int64_t group_size = channels;  ///< `channels` is then that of the groups in one tile.
  bool side_by_side = false;
  bool loads_ahead = false;

  int64_t run() const { return 128 / bit_width(dtype); }
  int64_t word() const { return run() / 4; }
  bool is_thin() const { return channels < run(); }
  int64_t tile_width() const { return y.taps == 1 && z.taps == 1 ? threads : 16; }
  int64_t height() const { return y.reach(threads / tile_width()); }
  int64_t width() const { return x.reach(tile_width()); }

  /// Thin windows must begin at whole words. Other pixels are an odd number of runs apart, which
  /// spreads them over the banks.
  int64_t pixel() const {
    if (is_thin()) return x.stride * channels % word() == 0 ? channels : channels + 1;
    return (channels / run() | 1) * run();
  }
  int64_t pitch() const { return (width() * pixel() / run() + (is_thin() ? 1 : 0)) * run(); }
  int64_t row_words() const { return (x.taps * (is_thin() ? pixel() : channels) - 1) / word() + 1; }
  int64_t steps() const { return (z.taps * y.taps * row_words() + 7) / 8; }
  int64_t shared_size() const {
    return byte_size(dtype, tile_n * (2 * steps() + 1) * run() + z.taps * height() * pitch());
  }
  /// A thin patch passes through registers, where the next one can wait.
  bool can_load_ahead() const {
    constexpr int kMostRegisters = 24;
    return is_thin() &&
           ((z.taps * height() * width() - 1) / threads + 1) * channels <= kMostRegisters;
  }
  /// As many as leave each its registers.
  int most_resident_threads() const { return (tile_n > 32 ? 512 : 640) - (loads_ahead ? 128 : 0); }
  bool fits(const Gpu& gpu) const {
    constexpr int kMostSteps = 40;  // They are unrolled.
    return steps() <= kMostSteps && shared_size() <= std::min(gpu.shared_per_block, 100 << 10);
  }
};

std::optional<Patches> patches_of(const Node& conv, const Gpu& gpu) {
  constexpr int64_t kLongestStep = 64;
  const DType dtype = conv.types[0].dtype;
  const std::optional<Ints> filter = constant_shape(conv.inputs[1].shape());
  if (conv.op != Op::conv || !filter || filter->size() > 5 || element_count(*filter) == 0 ||
      is_quantized(conv) || !(is_half(dtype) || dtype == DType::f32) || !gpu.has_mma(dtype)) {
    return std::nullopt;
  }
  const Window window = Window::of(conv.attributes);
  std::vector<Axis> axes(5 - filter->size());
  for (size_t i = 0; i < window.strides.size(); ++i) {
    if (std::max(window.strides[i], window.dilations[i]) > kLongestStep) return std::nullopt;
    axes.push_back({(*filter)[i + 2], window.strides[i], window.dilations[i], window.before[i]});
  }
  Patches p{dtype, (*filter)[1], (*filter)[0], axes[0], axes[1], axes[2]};
  if (const int64_t groups = conv.attributes.integer("groups"); groups != 1) {
    if (p.channels * groups != p.filters || p.tile_n % p.channels != 0 || p.filters % p.tile_n != 0)
      return std::nullopt;
    p.side_by_side = true;
    p.channels = p.tile_n;
  }
  const bool has_form = p.is_thin() ? p.x.dilation == 1 : p.channels % p.run() == 0;
  const bool has_taps = p.z.taps * p.y.taps * p.x.taps > 1;
  return has_form && has_taps && p.fits(gpu) ? std::optional(p) : std::nullopt;
}

class PatchKernel {
 public:
  PatchKernel(const GroupContext& context, const Patches& patches)
      : context_(context),
        p_(patches),
        input_(as_five(context.shape(context.root().inputs[0]))),
        result_(as_five(context.shape(context.group.root()))) {}

  /// Where a run of channels lies, if each is contiguous and aligned.
  std::optional<Location> find_run(Coordinates& at) const {
    Index index = pixel(at).index;
    index[1] = at.add("part", input_[1] / p_.run()) * p_.run();
    const auto find = [&] {
      return locate(context_.plan, context_.group, context_.indexer(), image(), index);
    };
    auto first = find();
    const Dim lane = Dim::index("lane", p_.run());
    index[1] = index[1] + lane;
    const auto any = find();
    const bool is_run =
        first && any && any->position == first->position + lane &&
        context_.is_aligned(first->buffer, first->position, static_cast<int>(p_.run()));
    return is_run ? first : std::nullopt;
  }

  Dim tiles() const {
    return images() * ceil_div(result_[3], p_.threads / p_.tile_width()) *
           ceil_div(result_[4], p_.tile_width());
  }

  Launch launch() const {
    KernelWriter kernel(context_);
    describe(kernel);
    add_operands(kernel);
    Coordinates at;
    Index index = unflatten(at.add("image", images()), {result_[0], result_[2]});
    index.push_back(at.add("y", result_[3]));
    index.push_back(at.add("x", result_[4]));
    index.insert(index.begin() + 1,
                 at.add_vector("filter", p_.filters, vector_width(p_.filters, 8)));
    kernel.epilogue(at, in_own_rank(index));

    const Gpu& gpu = context_.gpu();
    const auto blocks_per_sm = static_cast<int>(std::clamp<int64_t>(
        gpu.shared_per_multiprocessor / (p_.shared_size() + kDriversSharedMemory), 1,
        p_.most_resident_threads() / p_.threads));
    const int64_t slots =
        std::max<int64_t>(gpu.multiprocessors * blocks_per_sm / column_tiles(), 1);
    // As few blocks as take no more rounds, so that all have the same work.
    const Dim rounds = max(ceil_div(tiles(), slots), 1);
    return kernel.launch("patch_conv.cuh", "patch_conv",
                         {.blocks = ceil_div(tiles(), rounds) * column_tiles(),
                          .threads = p_.threads,
                          .shared_size = static_cast<int>(p_.shared_size()),
                          .blocks_per_sm = blocks_per_sm});
  }

 private:
  static Shape as_five(Shape shape) {
    shape.insert(shape.begin() + 2, 5 - shape.size(), 1);
    return shape;
  }
  Index in_own_rank(Index index) const {
    index.erase(index.begin() + 2, index.begin() + 7 - image().rank());
    return index;
  }

  Value image() const { return context_.root().inputs[0]; }
  Dim images() const { return result_[0] * result_[2]; }
  int64_t column_tiles() const { return (p_.filters - 1) / p_.tile_n + 1; }

  /// Adds (image, z), and gives the batch entry and the input's plane.
  Index plane(Coordinates& at) const {
    const Index outer = unflatten(at.add("image", images()), {result_[0], result_[2]});
    return {outer[0], outer[1] * p_.z.stride + at.add("z", p_.z.taps) * p_.z.dilation -
                          context_.indexer().size(p_.z.before)};
  }
  Dim is_inside(const Dim& z) const { return min(less_equal(0, z), less(z, input_[2])); }

  /// Adds (image, z, y, x). The channel is 0.
  Element pixel(Coordinates& at) const {
    const Index outer = plane(at);
    const Dim y = at.add("y", input_[3]);
    return {in_own_rank({outer[0], 0, outer[1], y, at.add("x", input_[4])}), {is_inside(outer[1])}};
  }

  void describe(KernelWriter& kernel) const {
    kernel.type("Element", p_.dtype);
    kernel.flag("kThin", p_.is_thin());
    kernel.flag("kLoadsAhead", p_.loads_ahead);
    kernel.flag("kSideBySide", p_.side_by_side);
    for (const auto& [name, value] : std::initializer_list<std::pair<const char*, int64_t>>{
             {"kChannels", p_.channels},
             {"kGroupSize", p_.group_size},
             {"kFilters", p_.filters},
             {"kTapsZ", p_.z.taps},
             {"kTapsY", p_.y.taps},
             {"kTapsX", p_.x.taps},
             {"kStrideY", p_.y.stride},
             {"kStrideX", p_.x.stride},
             {"kDilationY", p_.y.dilation},
             {"kDilationX", p_.x.dilation},
             {"kTileWidth", p_.tile_width()},
             {"kTileN", p_.tile_n},
             {"kColumnTiles", column_tiles()},
             {"kPatchHeight", p_.height()},
             {"kPatchWidth", p_.width()},
             {"kPatchPitch", p_.pitch()},
             {"kPixel", p_.pixel()},
             {"kRowWords", p_.row_words()},
             {"kSharedSize", p_.shared_size()}}) {
      kernel.integer(name, value);
    }
    kernel.join_waves();
    kernel.allow_reversal();
    kernel.size("images", images());
    kernel.size("height", result_[3]);
    kernel.size("width", result_[4]);
    kernel.size("input_height", input_[3]);
    kernel.size("input_width", input_[4]);
    kernel.size("top", context_.indexer().size(p_.y.before));
    kernel.size("left", context_.indexer().size(p_.x.before));
  }

  void add_operands(KernelWriter& kernel) const {
    Coordinates at;
    if (p_.is_thin()) {
      Element element = pixel(at);
      element.index[1] = at.add("channel", p_.channels);
      kernel.unrounded_reader("x", at, image(), element);
    } else if (const auto run = find_run(at)) {
      kernel.pointer("run", at, *run);
      Coordinates of_plane;
      const Dim z = plane(of_plane)[1];
      kernel.function("has_plane", of_plane, is_inside(z));
    }

    const Value weights = context_.root().inputs[1];
    Shape shape = weights.shape();
    shape[1] = p_.channels;
    const Dim count = product(shape);
    const int width = p_.is_thin() ? 1 : vector_width(p_.group_size, vector_limit(p_.dtype));
    Coordinates flat;
    const Dim position = flat.add_vector("i", count, width);
    kernel.integer("kWeightWidth", width);
    kernel.flag("kFixedWeights", context_.is_fixed(weights));
    Element weight{unflatten(position, shape, channels_last(weights.rank()))};
    if (p_.side_by_side) {
      Dim& channel = weight.index[1];
      weight.conditions = {
          equal(channel / p_.group_size, weight.index[0] % p_.channels / p_.group_size)};
      channel = channel % p_.group_size;
    }
    kernel.reader("weights", flat, weights, weight);
  }

  const GroupContext& context_;
  Patches p_;
  Shape input_;
  Shape result_;
};

}  // namespace

bool is_thin_conv(const Node& conv, const Gpu& gpu) {
  const std::optional<Patches> patches = patches_of(conv, gpu);
  return patches && patches->is_thin();
}

Candidates patch_candidates(const Contraction& problem) {
  const GroupContext& context = problem.context();
  const std::optional<Patches> smallest = patches_of(context.root(), context.gpu());
  if (!smallest || (smallest->dtype == DType::f32 && !problem.may_use_tf32())) return {};
  if (Coordinates at; !smallest->is_thin() && !PatchKernel(context, *smallest).find_run(at))
    return {};

  const bool is_small =
      context.estimate(problem.rows, INT64_MAX) < 256 * context.gpu().multiprocessors;
  Candidates list;
  for (const auto& [threads, tile_n] :
       {std::pair(128, is_small ? 32 : 64), {128, is_small ? 64 : 32}, {256, 64}, {256, 32}}) {
    Patches p = *smallest;
    p.threads = threads;
    p.tile_n = tile_n;
    p.loads_ahead = !is_small && p.can_load_ahead();
    if (!p.fits(context.gpu()) || tile_n >= (p.side_by_side ? p.channels : p.filters) + 32 ||
        (threads > 128 && (is_small || list.size() > 2)))
      continue;
    list.push_back({str("patch {}x{}", threads, tile_n),
                    [&context, p] { return Tactic{PatchKernel(context, p).launch()}; }});
  }
  return list;
}

bool favours_patches(const Contraction& problem) {
  constexpr int64_t kWidestPixel = 64;  // In bytes.
  return byte_size(problem.dtype(), known_or(problem.channels, kWidestPixel)) <= kWidestPixel;
}

}  // namespace tk::cuda
