#include "cuda/loop_cases.h"

namespace tk::cuda {
namespace {

using enum DType;

Value with_last(Value x, const Shape& axes, int replaced = 1) {
  Shape shape(x.shape().begin(), x.shape().end() - replaced);
  shape.insert(shape.end(), axes.begin(), axes.end());
  return reshape(x, shape);
}

/// Cuts the last axis into `shape`, and swaps the two parts of its `axis`, negating the second.
Value turned(Value x, const Shape& shape, int64_t axis) {
  const Value apart = with_last(x, shape);
  const Value swapped =
      concat({-slice_axis(apart, axis, 1, 1), slice_axis(apart, axis, 0, 1)}, axis);
  return reshape(swapped, x.shape());
}

struct Heads {
  int64_t features;
  int64_t rotated = features;
  bool in_pairs = false;
  bool centers = false;
  DType dtype = f16;
  Ints streams = {19};  ///< The tokens of each, which have norms of their own.
  bool caches = false;
  bool large = false;
};

/// Attention whose queries and keys are normalized and then rotated.
Case normalized_heads(const char* name, const Heads& h) {
  return {name,
          [=](Sample& s) {
            const Dim batch = s.size(2);
            Values streams;
            for (const int64_t tokens : h.streams)
              streams.push_back(s.input({batch, s.size(tokens), 9, h.features}, h.dtype));
            const auto heads = [&](int64_t first) {
              Values parts;
              for (const Value stream : streams) {
                const Value x = slice_axis(stream, 2, first, 3);
                parts.push_back(first == 6 ? x
                                           : normalize(x, 1e-5, h.centers) *
                                                 s.weight({h.features}, h.dtype));
              }
              return transpose(parts.size() == 1 ? parts[0] : concat(parts, 1), {0, 2, 1, 3});
            };
            const Value v = heads(6);
            const Value cos = s.input({v.dim(2), h.rotated}, h.dtype);
            const Value sin = s.input({v.dim(2), h.rotated}, h.dtype);
            const auto rotate = [&](Value whole) {
              const Value x = slice_axis(whole, 3, 0, h.rotated);
              const Value y = x * cos + sin * (h.in_pairs ? turned(x, {h.rotated / 2, 2}, -1)
                                                          : turned(x, {2, h.rotated / 2}, -2));
              if (h.rotated == h.features) return y;
              return concat({y, slice_axis(whole, 3, h.rotated, h.features - h.rotated)}, 3);
            };
            const Value q = rotate(heads(0));
            const Value k = rotate(heads(3));
            if (!h.caches) return s.output(attention(q, k, v, {.scale = 0.125}));
            s.output(concat({s.input({batch, 3, s.size(5), h.features}, h.dtype), k}, 2));
            s.output(cast(concat({q, v}, 1), f32));
          },
          h.large};
}

/// No thread's neighbours have its row, so the norms stay.
void rows_that_scatter(Sample& s) {
  const auto norm = [&] { return normalize(s.input({s.size(3), 16, 16}), 1e-5); };
  const Value mirrored = norm();
  s.output(mirrored + transpose(mirrored, {0, 2, 1}));
  const Value merged = with_last(norm(), {256}, 2);
  s.output(slice_axis(merged, 1, 8, 32) * slice_axis(merged, 1, 100, 32));
}

/// Each row of the loop has parts of two rows of the norm.
void rows_side_by_side(Sample& s) {
  const Value norm = normalize(s.input({s.size(3), 6, 32}), 1e-5);
  const auto part = [&](int64_t row) {
    return slice(norm, {0, row, 0}, {1, 1, 1}, {norm.dim(0), 3, 16});
  };
  s.output(concat({part(3), part(0)}, 2));
}

Case scattered_lanes(const char* name, DType dtype) {
  return {name, [=](Sample& s) {
            const Dim rows = s.size(5);
            const Value x = s.input({rows, 48}, dtype);
            const Value even = slice_axis(x, 1, 0, 24, 2);
            const Value odd = slice_axis(x, 1, 1, 24, 2);
            s.output(odd);
            s.output(slice_axis(x, 1, 47, 48, -1));
            s.output(slice_axis(x, 1, 3, 40));
            s.output(
                reshape(concat({with_last(odd, {24, 1}), with_last(even, {24, 1})}, 2), x.shape()));
            s.output(reshape(expand(with_last(x, {48, 1}), {rows, 48, 2}), {rows, 96}));
            s.output(pad(with_last(x, {16, 3}), scalar_like(x, 1), {0, 0, 1}, {0, 0, 0}));
            // Its last vector would reach past the end.
            s.output(slice_axis(s.input({35}, dtype), 0, 3, 32));
          }};
}

void rolled(Sample& s) {
  const Dim rows = s.size(7);
  const Value x = s.input({rows, 3, 20});
  s.output(concat(
      {slice_axis(x, 0, min(rows, 2), rows - min(rows, 2)), slice_axis(x, 0, 0, min(rows, 2))}, 0));
  s.output(concat({-slice_axis(x, 2, 3, 17), slice_axis(x, 2, 1, 7)}, 2));
  s.output(concat({slice_axis(x, 1, 2, 1), slice_axis(x, 1, 0, 1)}, 2));
}

/// A causal convolution, after the frames that came before.
Case joined_frames(const char* name, int64_t channels, int64_t side, bool large = false) {
  return {name,
          [=](Sample& s) {
            const Dim batch = s.size(2);
            const auto frames = [&](int64_t count) {
              return s.input({batch, count, side, side, channels});
            };
            const Window same = {{1, 1, 1}, {1, 1, 1}, {0, 1, 1}, {0, 1, 1}};
            const auto convolve = [&](Value x, int64_t depth) {
              return conv(x, s.weight({channels, channels, depth, 3, 3}), same) * 0.125;
            };
            const Value x = unary(Op::sigmoid, convolve(move_axis(frames(3), 4, 1), 1));
            s.output(convolve(concat({move_axis(frames(2), 4, 1), x}, 2), 3) + convolve(x, 1));
          },
          large};
}

void joined_tokens(Sample& s) {
  const Dim batch = s.size(2);
  const auto stream = [&](int64_t tokens) {
    const Value x = matmul(s.input({batch, tokens, 32}), s.weight({1, 32, 128})) * 0.25;
    return transpose(reshape(x, {batch, tokens, 2, 64}), {0, 2, 1, 3});
  };
  const Value q = stream(37);
  const Value both = concat({stream(70), q}, 2);
  s.output(attention(q, both, both, {.scale = 0.125}));
}

}  // namespace

std::vector<Case> loop_cases() {
  return {
      normalized_heads("heads_in_halves", {.features = 64}),
      normalized_heads("heads_in_pairs", {.features = 32, .in_pairs = true, .centers = true}),
      normalized_heads("heads_partly_rotated", {.features = 32, .rotated = 12}),
      normalized_heads("heads_of_two_streams",
                       {.features = 16, .in_pairs = true, .streams = {7, 30}}),
      normalized_heads("heads_of_an_empty_stream", {.features = 8, .streams = {0, 9}}),
      normalized_heads("heads_into_a_cache", {.features = 256, .dtype = f32, .caches = true}),
      normalized_heads("heads_of_24", {.features = 24, .in_pairs = true}),
      normalized_heads("heads_of_many_tokens",
                       {.features = 128, .streams = {77, 300}, .large = true}),
      {"rows_that_scatter", rows_that_scatter},
      {"rows_side_by_side", rows_side_by_side},
      {"rolled", rolled},
      scattered_lanes("scattered_lanes", f16),
      scattered_lanes("scattered_bytes", i8),
      scattered_lanes("scattered_doubles", f64),
      joined_frames("joined_frames", 8, 5),
      joined_frames("joined_wide_frames", 64, 12, true),
      {"joined_tokens", joined_tokens},
  };
}

}  // namespace tk::cuda
