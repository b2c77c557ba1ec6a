#include "cuda/tactics/hopper_feed.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "cuda/tactics/tactics.h"
#include "cuda/tactics/tma.h"
#include "cuda/weights/weights.h"

namespace tk::cuda {
namespace {

using Operand = Contraction::Operand;

/// Rows are visited as 32 block + 8 t + 2 j + e, with j outside t, which makes runs of a thread's
/// sums.
std::optional<TensorMap> shuffled_columns(const Contraction& problem) {
  const auto b = problem.strided(Operand::b);
  if (!b || b->k_stride != 1 || !b->line_stride.is_constant() || !b->offset.is_constant())
    return std::nullopt;
  const int64_t k = problem.k.value();
  const int64_t pitch = stride_or(b->line_stride, problem.columns, k).value();
  const bool has_whole_blocks = problem.columns % 32 == 0;
  if (problem.batch != 1 && (!has_whole_blocks || b->batch_stride != problem.columns * pitch))
    return std::nullopt;
  const Dim blocks = problem.batch * ceil_div(problem.columns, 32);
  // The last block is read whole. Weights have room behind them for that.
  const Buffer& buffer = problem.context().plan.buffers[b->buffer];
  const int64_t room = buffer.home == Buffer::Home::weight
                           ? padded_count(buffer)
                           : known_or(problem.context().indexer().count(buffer.value), 0);
  if (!has_whole_blocks && (b->offset + (blocks * 32 - 1) * pitch + k).value() > room)
    return std::nullopt;
  return TensorMap{{b->buffer, b->offset.value()},
                   {k, 2, 4, 4, blocks},
                   {pitch, 8 * pitch, 2 * pitch, 32 * pitch}};
}

/// A map of [inner, outer, matrix, stack], where `inner` elements follow each other.
std::pair<TensorMap, Stacking> stacked_map(const Contraction& problem,
                                           const Contraction::Strided& view, const Dim& inner,
                                           const Dim& outer, const Dim& outer_stride) {
  const Stacking stacking{view.stack_size, view.batch_stride != 0, view.stack_stride != 0};
  TensorMap map{{view.buffer, view.offset.value()}, {inner}};
  const auto add_axis = [&](const Dim& size, const Dim& stride) {
    const Dim before = map.sizes.back() * (map.strides.empty() ? 1 : map.strides.back());
    map.sizes.push_back(size);
    map.strides.push_back(stride_or(stride, size, before));
  };
  add_axis(outer, outer_stride);
  add_axis(stacking.moves_within ? stacking.size : 1, view.batch_stride);
  add_axis(stacking.moves_between ? problem.batch / stacking.size : 1, view.stack_stride);
  return {map, stacking};
}

bool add_columns(const Contraction& problem, Feed& feed) {
  if (const auto map = shuffled_columns(problem)) {
    feed.b = *map;
    return true;
  }
  const auto b = problem.stacked(Operand::b);
  if (!b || !b->offset.is_constant()) return false;
  if (b->k_stride == 1) {
    feed.columns = Feed::Columns::in_order;
    std::tie(feed.b, feed.b_stacking) =
        stacked_map(problem, *b, problem.k, problem.columns, b->line_stride);
    return true;
  }
  feed.columns = Feed::Columns::transposed;
  std::tie(feed.b, feed.b_stacking) =
      stacked_map(problem, *b, problem.columns, problem.k, b->k_stride);
  return b->line_stride == 1 && is_half(problem.dtype());
}

bool add_rows(const Contraction& problem, Feed& feed) {
  const auto a = problem.stacked(Operand::a);
  if (!a || a->k_stride != 1 || !a->offset.is_constant()) return false;
  feed.channels = problem.k.value();
  if (problem.batch == 1) {
    feed.a = {{a->buffer, a->offset.value()},
              {feed.channels, problem.rows},
              {stride_or(a->line_stride, problem.rows, feed.channels)}};
  } else {
    std::tie(feed.a, feed.a_stacking) =
        stacked_map(problem, *a, problem.k, problem.rows, a->line_stride);
  }
  return true;
}

/// From the innermost out, and at least two. Empty unless the filter and the padding are constant.
std::vector<WindowAxis> window_axes(const Contraction& problem, const Affine& view) {
  const GroupContext& context = problem.context();
  const Window window = Window::of(context.root().attributes);
  const Shape image = context.shape(problem.value(Operand::a));
  const Shape filter = context.shape(problem.value(Operand::b));
  const Shape result = context.shape(context.group.root());
  std::vector<WindowAxis> axes;
  for (size_t i = window.strides.size(); i-- > 0;) {
    const Dims fixed = context.indexer().sizes({filter[i + 2], window.before[i], window.after[i]});
    if (!std::ranges::all_of(fixed, &Dim::is_constant)) return {};
    axes.push_back({image[i + 2], view.strides[i + 2], result[i + 2], fixed[0].value(),
                    window.strides[i], window.dilations[i], fixed[1].value(), fixed[2].value()});
  }
  if (axes.size() == 1) axes.emplace_back();
  return axes;
}

/// The input of a convolution in up to three dimensions.
bool add_im2col(const Contraction& problem, Feed& feed) {
  const GroupContext& context = problem.context();
  const Value x = problem.value(Operand::a);
  if (context.root().op != Op::conv || x.rank() > 5) return false;
  const Shape shape = context.shape(x);
  const Index loops = variables(shape);
  const auto location = locate(context.plan, context.group, context.indexer(), x, loops);
  const auto view = location ? as_affine(location->position, loops) : std::nullopt;
  if (!location || !view || view->strides[1] != 1 || !view->offset.is_constant() ||
      !shape[1].is_constant()) {
    return false;
  }
  feed.axes = window_axes(problem, *view);
  if (feed.axes.empty()) return false;
  feed.channels = problem.channels.value();
  Dim inner = shape[1];
  for (WindowAxis& axis : feed.axes) {
    axis.stride = stride_or(axis.stride, axis.size, inner);
    inner = axis.size * axis.stride;
  }

  // Where pixels are small and meet no padding, a row of the filter is one tap of overlapping
  // pixels.
  if (WindowAxis& row = feed.axes[0]; row.before == 0 && row.after == 0 && row.dilation == 1 &&
                                      row.stride == feed.channels &&
                                      byte_size(problem.dtype(), feed.channels) < 128) {
    feed.channels *= row.taps;
    row = {row.results, row.stride * row.step, row.results};
  }

  // A step must not reach into the next group's channels. TMA gives zeros past the end of an axis,
  // so the groups then become the batch of the map, and the images one more spatial axis.
  WindowAxis outermost{shape[0], stride_or(view->strides[0], shape[0], inner), shape[0]};
  feed.has_groups_apart = problem.batch != 1 && byte_size(problem.dtype(), feed.channels) % 64 != 0;
  if (feed.has_groups_apart) {
    if (x.rank() == 5) return false;
    feed.axes.resize(x.rank() - 2);
    feed.axes.push_back(std::exchange(outermost, {problem.batch, feed.channels}));
  }

  feed.a = {{location->buffer, view->offset.value()},
            {(feed.has_groups_apart ? 1 : problem.batch) * feed.channels},
            {},
            {},
            TensorMap::Im2col{}};
  const int64_t farthest = feed.axes.size() == 2 ? 127 : 15;
  for (size_t i = 0; i < feed.axes.size(); ++i) {
    const WindowAxis& axis = feed.axes[i];
    if (std::max({axis.before, axis.after, axis.reach()}) > farthest || axis.step > 8) return false;
    feed.a.im2col->lower.at(i) = static_cast<int>(-axis.before);
    feed.a.im2col->upper.at(i) = static_cast<int>(axis.after - axis.reach());
    feed.a.im2col->steps.at(i) = axis.step;
    feed.a.sizes.push_back(axis.size);
    feed.a.strides.push_back(axis.stride);
  }
  feed.a.sizes.push_back(outermost.size);
  feed.a.strides.push_back(outermost.stride);
  return byte_size(problem.dtype(), feed.channels) % 16 == 0;
}

bool has_hopper_form(const Contraction& problem) {
  const GroupContext& context = problem.context();
  const bool is_tf32 = problem.dtype() == DType::f32 && problem.may_use_tf32();
  return is_on_hopper(context) &&
         (is_half(problem.dtype()) || is_tf32 || is_quantized(context.root())) &&
         known_or(problem.k, 0) > 0 && problem.columns.is_constant() &&
         (!is_integer(problem.dtype()) || problem.sums_fit_32_bits());
}

int row_size(const Contraction& problem, const Feed& feed) {
  const int64_t tap_size = byte_size(problem.dtype(), feed.channels);
  if (feed.a.im2col && problem.batch != 1 && !feed.has_groups_apart)
    return vector_width(tap_size, 128);
  return power_of_two(tap_size, 32, 128);
}

}  // namespace

std::optional<Feed> find_feed(const Contraction& problem) {
  Feed feed;
  if (!has_hopper_form(problem) || !add_columns(problem, feed) ||
      !(add_rows(problem, feed) || add_im2col(problem, feed))) {
    return std::nullopt;
  }
  feed.row_size = row_size(problem, feed);
  if (!is_reachable(problem.context(), feed.a) || !is_reachable(problem.context(), feed.b))
    return std::nullopt;
  return feed;
}

}  // namespace tk::cuda
