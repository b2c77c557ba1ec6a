#include "cuda/cases.h"

#include <algorithm>
#include <cmath>

#include "cuda/fused_cases.h"
#include "cuda/spread_cases.h"

namespace tk::cuda {
namespace {

using enum DType;

Value relu(Value x) { return binary(Op::max, x, scalar_like(x, 0)); }

Window window(int64_t stride, int64_t padding, int64_t dilation = 1) {
  return {{stride, stride}, {dilation, dilation}, {padding, padding}, {padding, padding}};
}

/// gelu(x w + bias) + residual
Case dense(const char* name, int64_t m, int64_t k, int64_t n, DType dtype = f16,
           bool large = false) {
  return {name,
          [=](Sample& s) {
            const Dim rows = s.size(m);
            const Value product = matmul(s.input({rows, k}, dtype), s.weight({k, n}, dtype));
            s.output(unary(Op::gelu, product + s.weight({n}, dtype)) + s.input({rows, n}, dtype));
            if (dtype == bf16) s.tolerance = 2e-2;
          },
          large};
}

Case convolution(const char* name, const Ints& image, const Ints& filter, const Window& how,
                 int64_t groups = 1, bool large = false) {
  return {
      name,
      [=](Sample& s) {
        const Value x = cast(s.input({s.size(image[0]), image[1], image[2], image[3]}, f32), f16);
        const Value y = relu(conv(x, s.weight(filter), how, groups) + s.weight({filter[0], 1, 1}));
        s.output(move_axis(y, 1, 3));
      },
      large};
}

/// A depthwise convolution, each of whose channels is scaled by what they reduce to.
Case squeezed(const char* name, const Ints& image, const Window& how, Reduction kind,
              DType dtype = f16, bool large = false) {
  return {name,
          [=](Sample& s) {
            const Value x = s.input({s.size(image[0]), image[1], image[2], image[3]}, dtype);
            const Value y =
                relu(conv(x, s.weight({image[1], 1, 3, 3}, dtype), how, image[1]) + 0.5) - 1.0;
            const Value totals = reduce(kind, y, {2, 3});
            s.output(totals);
            s.output(y * unary(Op::sigmoid, totals));
          },
          large};
}

/// A convolution of an image whose height and width are open too.
Case open_image(const char* name, const Ints& filter, const Window& how) {
  return {name, [=](Sample& s) {
            const Value image = s.input({s.size(2), filter[1], s.size(13), s.size(18)}, f32);
            s.output(move_axis(relu(conv(cast(image, f16), s.weight(filter), how)), 1, 3));
          }};
}

/// A quantized layer with a quantized residual. All its scales are powers of two, so it is exact.
Case quantized(const char* name, DType activations, DType weights, int64_t channels,
               bool convolves) {
  return {name, [=](Sample& s) {
            const Value codes = s.input({s.size(2), 9, 11, channels}, activations);
            const Value x = cast(codes, f32);
            const Value sums =
                convolves ? move_axis(conv(cast(move_axis(codes, 3, 1), f32),
                                           cast(s.weight({96, channels, 3, 3}, weights), f32),
                                           window(1, 1)),
                                      1, 3)
                          : matmul(x, cast(s.weight({1, 1, channels, 96}, weights), f32));
            const double scale = activations == u8 ? 1.0 / 64 : 0.25;
            const Value y = sums * scale + s.weight({96}, f32) +
                            cast(s.input(sums.shape(), activations), f32) * 0.5;
            s.output(cast(is_float(activations) ? y * 64.0 : unary(Op::round, y), activations));
            s.tolerance = 0;
          }};
}

struct Heads {
  int64_t queries, keys, depth, groups = 2;
  bool causal = false, masked = false;
  DType dtype = f16;
  bool large = false;
};

Case attend(const char* name, Heads h) {
  return {name,
          [=](Sample& s) {
            const Dim batch = s.size(2);
            const Dim keys = s.size(h.keys);
            const auto heads = [&](const Dim& length, int64_t count) {
              return transpose(s.input({batch, length, count, h.depth}, h.dtype), {0, 2, 1, 3});
            };
            const Value q = heads(s.size(h.queries), 2);
            const Value k = heads(keys, h.groups);
            const Value v = heads(keys, h.groups);
            AttentionOptions options{.scale = 0.5, .causal = h.causal, .zero_masked = true};
            if (h.masked) {
              const Value mask = s.input({batch, 1, 1, keys}, f32);
              options.mask = select(binary(Op::less, mask, scalar_like(mask, -0.3)),
                                    scalar_like(mask, -INFINITY), mask);
            }
            s.output(transpose(attention(q, k, v, options), {0, 2, 1, 3}));
          },
          h.large};
}

/// Each query sees the keys within `radius` of it, up to a length that differs between the two
/// sequences. The last queries of the shorter one see none.
Case banded(const char* name, int64_t depth, int64_t radius, double fill, bool adds = false,
            bool large = true) {
  return {name,
          [=](Sample& s) {
            const Dim length = s.size(large ? 700 : 520);
            const Shape heads = {2, large ? 3 : 1, length, depth};
            const auto along = [&](int axis) {
              Shape shape(4, 1);
              shape[axis] = axis == 0 ? 2 : length;
              return cast(iota(*s.graph, shape, axis), f32);
            };
            const Value margin = binary(Op::min, radius - unary(Op::abs, along(2) - along(3)),
                                        along(0) * 400.0 + 300.0 - along(3));
            const Value inside = adds ? s.input({1, 1, 1, length}, f32) : scalar_like(margin, 0);
            const Value mask = select(binary(Op::less, margin, scalar_like(margin, 0)),
                                      scalar_like(margin, fill), inside);
            const Value q = s.input(heads), k = s.input(heads), v = s.input(heads);
            s.output(attention(q, k, v, {.mask = mask, .scale = 0.5, .zero_masked = true}));
          },
          large};
}

/// The keys that the mask hides are NaN.
Case hidden_nan(const char* name, int64_t queries, int64_t depth) {
  return {name, [=](Sample& s) {
            const Value q = s.input({1, 2, queries, depth});
            const Value v = s.input({1, 2, 24, depth});
            const Value key = cast(iota(*s.graph, {1, 1, 24, 1}, 2), f32);
            const Value is_hidden = binary(Op::less, scalar_like(key, 18), key);
            const Value k = select(is_hidden, scalar_like(v, NAN), s.input(v.shape()));
            const Value mask = select(reshape(is_hidden, {1, 1, 1, 24}), scalar_like(key, -1e31),
                                      scalar_like(key, 0));
            s.output(unary(Op::is_nan, attention(q, k, v, {.mask = mask})));
          }};
}

/// One pixel is NaN, which must reach only the results whose window holds it.
Case one_nan(const char* name, int64_t taps, int64_t stride) {
  return {name, [=](Sample& s) {
            const Value x = s.input({1, 3, 20, 20});
            s.inputs.back().set_real(9 * 20 + 10, NAN);
            s.output(unary(Op::is_nan, conv(x, s.weight({8, 3, taps, taps}), window(stride, 1))));
          }};
}

struct Cache {
  int64_t past, depth = 64, heads = 8, groups = 8;
  DType dtype = f32;
  bool masked = false;
  bool normalized = false;
};

/// New heads as a decoder makes them: normalized, scaled, and with their halves rotated.
Value new_heads(Sample& s, const Ints& shape, bool center) {
  const int64_t half = shape[3] / 2;
  const Value rows = s.input({shape[0], shape[2], shape[1], shape[3]}) + 0.25;
  const Value x = transpose(normalize(rows, 1e-3, center) * s.weight({shape[3]}), {0, 2, 1, 3});
  const Value turned = concat({-slice_axis(x, 3, half, half), slice_axis(x, 3, 0, half)}, 3);
  return x * s.input({shape[3]}) + turned * s.input({shape[3]});
}

/// One token, whose key and value are appended to a cache.
Case decode(const char* name, Cache c) {
  return {name, [=](Sample& s) {
            const Dim past = s.size(c.past);
            const auto extended = [&] {
              const Value entry = c.normalized ? new_heads(s, {1, c.groups, 1, c.depth}, true)
                                               : -s.input({1, c.groups, 1, c.depth});
              const Value all =
                  concat({s.input({1, c.groups, past, c.depth}, c.dtype), cast(entry, c.dtype)}, 2);
              s.output(all);
              return cast(all, f16);
            };
            const Value q = s.input({1, c.heads, 1, c.depth}) * s.input({c.depth});
            const Value k = extended();
            const Value v = extended();
            AttentionOptions options{.scale = 0.5, .causal = true};
            if (c.masked) options.mask = s.input({1, 1, 1, past + 1}, f32);
            s.output(attention(q, k, v, options));
          }};
}

struct Slots {
  int64_t capacity, used, queries = 1, heads = 4, groups = 1, depth = 64;
  int64_t growth = 0;
  DType dtype = f16;
  bool masked = false;
  bool normalized = false;
};

/// Two sequences write into a cache and attend to what they use of it, the second 9 slots less than
/// the first. The rest of it is NaN.
Case update_and_attend(const char* name, Slots c) {
  return {name, [=](Sample& s) {
            const Dim capacity = s.size(c.capacity);
            const Value starts = s.input({2}, i64);
            const auto start_of = [&](int64_t entry) { return c.used - c.queries - 9 * entry; };
            for (const int entry : {0, 1}) s.inputs.back().set_integer(entry, start_of(entry));
            const auto heads = [&](int64_t count) {
              return c.normalized ? new_heads(s, {2, count, c.queries, c.depth}, false)
                                  : -s.input({2, count, c.queries, c.depth});
            };
            const auto updated = [&] {
              const Value cache = s.input({2, c.groups, capacity, c.depth}, c.dtype);
              Tensor& data = s.inputs.back();
              for (int64_t i = 0; i < data.size(); ++i) {
                if (i / c.depth % c.capacity >= start_of(2 * i / data.size()))
                  data.set_real(i, NAN);
              }
              const Value all =
                  update(cache, cast(heads(c.groups), c.dtype), starts, 2, capacity + c.growth);
              s.output(all);
              return cast(all, f16);
            };
            const Value q = heads(c.heads);
            const Value k = updated();
            const Value v = updated();
            AttentionOptions options{.scale = 0.5, .zero_masked = true};
            options.lengths =
                reshape(starts, {2, 1, 1, 1}) + iota(*s.graph, {1, 1, c.queries, 1}, 2) + 1.0;
            if (c.masked) options.mask = s.input({1, c.heads, 1, k.dim(2)}, f32);
            s.output(attention(q, k, v, options));
          }};
}

/// The last of some new tokens attends to the first slots of a cache, whose number is a size.
Case attend_to_first_slots(const char* name, int64_t entries, DType dtype) {
  return {name, [=](Sample& s) {
            const Dim capacity = s.size(120), past = s.size(70);
            s.input({0, past});
            const auto used = [&] {
              const Value cache = s.input({2, 2, capacity, 32}, dtype);
              const Value added = -s.input({2, 2, entries, 32}, dtype);
              const Value all = update(cache, added, dims_tensor(*s.graph, {past}, {1}), 2);
              s.output(all);
              return cast(slice_axis(all, 2, 0, past + entries), f16);
            };
            const Value q = s.input({2, 4, 1, 32});
            const Value k = used();
            s.output(attention(q, k, used(), {.scale = 0.5}));
          }};
}

/// Only a run tells how many heads share their keys.
void attend_in_open_groups(Sample& s) {
  const Shape cached = {1, s.size(1), s.size(900), 32};
  const Value q = s.input({1, 4, 1, 32});
  const Value k = s.input(cached);
  s.output(attention(q, k, s.input(cached), {.scale = 0.25}));
}

/// Windows that hang over either end, or lie outside.
void update_past_the_ends(Sample& s) {
  const Value starts = s.input({5}, i64);
  const Ints places = {-2, 7, 3, INT64_MIN, INT64_MAX};
  for (size_t i = 0; i < places.size(); ++i) s.inputs.back().set_integer(i, places[i]);
  const Dim slots = s.size(9);
  s.output(update(s.input({5, 2, slots, 8}), s.input({5, 2, 4, 8}), starts, 2));
  s.output(update(s.input({5, slots}, i8), s.input({5, 11}, i8), starts, 1, slots + 3));
  s.output(-update(s.input({5, slots, 3}, f32), s.input({5, 2, 3}, f32), starts, 1));
}

struct Blocks {
  int64_t rows, depth, columns, block = 32;
  DType codes = u4;
  std::optional<DType> zeros;
  bool normalizes = false;
  bool large = false;
};

Value weights_in_blocks(Sample& s, const Blocks& b) {
  const auto table = [&](DType dtype) {
    return cast(s.weight({b.columns, b.depth / b.block, 1}, dtype), f32);
  };
  Value codes = cast(s.weight({b.columns, b.depth / b.block, b.block}, b.codes), f32);
  if (b.zeros) codes = codes - table(*b.zeros);
  return transpose(cast(reshape(codes * table(f16), {b.columns, b.depth}), f16), {1, 0});
}

Value rows_for(Sample& s, const Blocks& b) {
  if (!b.normalizes) return s.input({s.size(b.rows), b.depth});
  const Value normal = normalize(s.input({1, b.depth}), 1e-5, false);
  return normal * s.weight({b.depth});
}

/// gelu(x w) + residual, where w is quantized in blocks along the depth, or plain if its codes are
/// float16.
Case block_quantized(const char* name, Blocks b) {
  return {name,
          [=](Sample& s) {
            const Value weights =
                b.codes == f16 ? s.weight({b.depth, b.columns}) : weights_in_blocks(s, b);
            const Value product = matmul(rows_for(s, b), weights);
            s.output(unary(Op::gelu, product) + s.input(product.shape()));
          },
          b.large};
}

/// Three products of one value with biases, and a gated pair of another.
Case quantized_siblings(const char* name, Blocks b) {
  return {name,
          [=](Sample& s) {
            const Value x = rows_for(s, b);
            for (const int64_t columns : {b.columns, int64_t{8}, int64_t{24}}) {
              Blocks own = b;
              own.columns = columns;
              const Value product = matmul(x, weights_in_blocks(s, own));
              s.output(product + s.weight({columns}));
            }
            const Value y = rows_for(s, b);
            const Value gate = matmul(y, weights_in_blocks(s, b));
            s.output(unary(Op::sigmoid, gate) * matmul(y, weights_in_blocks(s, b)));
          },
          b.large};
}

/// One token against a cache that is only read, as an encoder's is.
void attend_to_inputs(Sample& s) {
  const Shape cached = {1, 2, s.size(333), 128};
  const Value q = s.input({1, 2, 1, 128});
  const Value k = cast(s.input(cached, f32), f16);
  s.output(attention(q, k, cast(s.input(cached, f32), f16), {.scale = 0.25}));
}

/// A norm of one row, and the product that reads it.
Case normalized(const char* name, int64_t depth, bool center, bool fixed_scale) {
  return {
      name, [=](Sample& s) {
        const Value normal = normalize(s.input({1, 1, depth}) + s.input({depth}), 1e-5, center);
        const Value scaled = normal * (fixed_scale ? s.weight({depth}) : s.input({depth}));
        s.output(matmul(reshape(scaled + s.weight({depth}), {1, depth}), s.weight({depth, 37})));
      }};
}

std::vector<Case> make_cases() {
  return {
      dense("dense", 70, 72, 40),
      dense("dense_odd_sizes", 37, 19, 21),
      dense("dense_one_row", 1, 776, 35),
      dense("tf32_dense", 70, 36, 44, f32),
      dense("dense_float64", 9, 5, 7, f64),
      dense("dense_bfloat16", 130, 64, 72, bf16),
      dense("dense_many_tiles", 1100, 320, 520, f16, true),
      dense("dense_deep", 100, 1544, 64, f16, true),
      dense("dense_ragged", 300, 256, 203, f16, true),
      dense("dense_ragged_deep", 70, 1024, 30, f16, true),
      {"product_in_parts",
       [](Sample& s) { s.output(matmul(s.input({2, 9, 8200}), s.input({1, 8200, 12}))); }},
      dense("dense_shallow", 2000, 24, 96, f16, true),
      quantized("int8_conv", i8, i8, 64, true),
      quantized("uint8_dense", u8, i8, 400, false),
      quantized("float8_dense", f8e4m3fn, f8e4m3fn, 48, false),
      quantized("float8_mixed", f8e5m2, f8e4m3fn, 32, false),
      {"four_bit_weights",
       [](Sample& s) {
         const Value weights =
             reshape(cast(s.weight({40, 2, 32}, i4), f16) * s.weight({40, 2, 1}), {40, 64});
         s.output(matmul(s.input({s.size(2), 64}), transpose(weights, {1, 0})));
       }},
      block_quantized("blocks_one_row", {1, 608, 35, 32, u4, u4}),
      block_quantized("blocks_normalized", {1, 256, 24, 32, i4, {}, true}),
      block_quantized("blocks_two_rows", {2, 192, 20, 16, i8, f16}),
      block_quantized("blocks_of_16", {11, 160, 70, 16, u4, f16}),
      block_quantized("blocks_of_bytes", {35, 192, 20, 64, i8}),
      block_quantized("blocks_many_rows", {70, 64, 40, 32, u8, u8}),
      block_quantized("blocks_many_columns", {16, 2048, 8200, 32, u4, u4, false, true}),
      block_quantized("blocks_many_tiles", {600, 512, 288, 32, u4, {}, false, true}),
      block_quantized("blocks_deep", {16, 4352, 24, 128, u4, u4}),
      block_quantized("blocks_deep_tiles", {50, 4128, 136, 32, i4, f16, false, true}),
      block_quantized("blocks_deep_and_tall", {300, 4096, 72, 128, u4, u4, false, true}),
      block_quantized("thin_many_strips", {1, 136, 600, 32, f16, {}, true}),
      block_quantized("thin_deep", {13, 2120, 36, 32, f16}),
      block_quantized("thin_many_columns", {16, 1024, 4104, 32, f16, {}, false, true}),
      quantized_siblings("siblings_one_row", {1, 160, 40, 32, u4, u4, true}),
      quantized_siblings("siblings_many_rows", {200, 256, 136, 32, u4, {}, false, true}),
      update_and_attend("cache_one_token", {200, 150}),
      update_and_attend("cache_grows", {40, 41, 1, 6, 2, 24, 5, f32, true}),
      update_and_attend("cache_few_tokens", {50, 30, 3}),
      update_and_attend("cache_prompt", {150, 100, 70, 2, 1, 32}),
      update_and_attend("cache_of_wide_heads", {20, 15, 2, 2, 1, 264}),
      update_and_attend("cache_of_eight_heads", {700, 690, 1, 16, 2, 128, 0, f16, true}),
      update_and_attend(
          "cache_of_normalized_heads",
          {.capacity = 90, .used = 70, .groups = 2, .depth = 128, .normalized = true}),
      update_and_attend("cache_of_many_turns", {4500, 4400}),
      update_and_attend("cache_grows_in_tiles", {40, 41, 1, 7, 1, 40, 5}),
      attend_to_first_slots("cache_sliced", 1, f32),
      attend_to_first_slots("cache_sliced_in_tiles", 1, f16),
      attend_to_first_slots("cache_last_token", 37, f16),
      {"attend_in_open_groups", attend_in_open_groups},
      {"update_past_the_ends", update_past_the_ends},
      {"batched_matmul_broadcasts",
       [](Sample& s) {
         const Dim depth = s.size(13);
         s.output(matmul(s.input({2, 1, 35, depth}, f32), s.input({1, 3, depth, 40}, f32)));
         const Value square = s.input({9, 9}, i32);
         s.output(matmul(square, square));
       }},
      convolution("conv_3x3", {2, 16, 9, 7}, {24, 16, 3, 3}, window(1, 1)),
      convolution("conv_strided_and_dilated", {3, 72, 11, 12}, {16, 72, 3, 3}, window(2, 2, 2)),
      convolution("conv_1x1_strided", {2, 32, 9, 9}, {40, 32, 1, 1}, window(2, 0)),
      convolution("conv_stem", {2, 3, 21, 19}, {16, 3, 7, 7}, window(2, 3)),
      convolution("conv_small_stem", {2, 3, 12, 14}, {32, 3, 3, 3}, window(1, 1)),
      convolution("conv_stem_of_many_tiles", {3, 3, 150, 171}, {70, 3, 7, 7}, window(2, 3), 1,
                  true),
      convolution("conv_one_channel", {1, 1, 9, 20}, {5, 1, 3, 5}, window(1, 2)),
      convolution("conv_odd_runs", {1, 24, 9, 18}, {40, 24, 3, 3}, window(2, 2, 2)),
      convolution("conv_narrow_many_tiles", {3, 32, 90, 75}, {64, 32, 3, 3}, window(1, 1), 1, true),
      convolution("conv_patches", {2, 3, 17, 16}, {24, 3, 4, 4}, window(4, 0)),
      convolution("conv_groups", {2, 12, 6, 5}, {6, 4, 3, 3}, window(1, 1), 3),
      convolution("conv_many_tiles", {5, 64, 19, 17}, {128, 64, 3, 3}, window(1, 1), 1, true),
      convolution("conv_deep", {1, 256, 7, 7}, {64, 256, 3, 3}, window(1, 1), 1, true),
      convolution("depthwise", {2, 16, 9, 11}, {16, 1, 5, 5}, window(2, 2), 16),
      squeezed("squeezed", {2, 24, 7, 7}, window(1, 1), Reduction::mean),
      {"cropped_and_reduced",
       [](Sample& s) {
         const Value y = conv(s.input({2, 8, 7, 7}), s.weight({8, 1, 3, 3}), window(1, 1), 8);
         s.output(reduce(Reduction::mean, slice_axis(relu(y), 2, 0, 3), {2, 3}));
       }},
      squeezed("squeezed_in_parts", {2, 20, 45, 37}, window(2, 1), Reduction::mean),
      squeezed("squeezed_to_least", {1, 3, 19, 23}, window(1, 1), Reduction::min, f32),
      squeezed("squeezed_large", {9, 144, 28, 30}, window(1, 1), Reduction::mean, f16, true),
      convolution("depthwise_large", {3, 48, 29, 30}, {48, 1, 3, 3}, window(1, 1), 48, true),
      {"conv_1d_and_3d",
       [](Sample& s) {
         s.output(conv(s.input({2, 16, s.size(50)}), s.weight({8, 16, 5}), {{2}, {1}, {3}, {1}}));
         s.output(conv(s.input({1, 2, 4, 5, 3}, f32), s.weight({3, 2, 2, 3, 2}, f32),
                       {{1, 2, 1}, {1, 1, 1}, {1, 0, 1}, {0, 1, 1}}));
       }},
      {"conv_transposed",
       [](Sample& s) {
         const Value x = s.input({2, 16, s.size(5), 6});
         s.output(conv_transpose(x, s.weight({16, 4, 3, 3}), window(2, 1), 2));
         s.output(conv_transpose(x, s.weight({16, 8, 2, 2}), window(2, 0)));
       }},
      {"conv_transposed_by_phases",
       [](Sample& s) {
         const Value x = s.input({2, 16, s.size(5), 6});
         s.output(relu(conv_transpose(x, s.weight({16, 8, 4, 4}), window(2, 1))));
         s.output(conv_transpose(x, s.weight({16, 8, 3, 2}), {{2, 1}, {1, 1}, {1, 0}, {0, 1}}));
         s.output(conv_transpose(s.input({1, 3, 9}), s.weight({3, 5, 8}), {{4}, {1}, {5}, {6}}));
       }},
      {"conv_3d",
       [](Sample& s) {
         const Window how = {{1, 2, 2}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}};
         const Value x = conv(s.input({s.size(2), 3, 4, 9, 10}), s.weight({16, 3, 3, 3, 3}), how);
         s.output(conv(x * 0.125, s.weight({24, 16, 3, 3, 3}), how));
       }},
      {"tf32_conv",
       [](Sample& s) {
         s.output(conv(s.input({s.size(2), 3, 15, 14}, f32), s.weight({40, 3, 3, 3}, f32),
                       window(2, 1)));
         s.output(conv(s.input({2, 36, 9, 8}, f32), s.weight({40, 36, 3, 3}, f32), window(1, 1)));
       }},
      dense("tf32_dense_many_tiles", 1100, 320, 520, f32, true),
      one_nan("conv_nan_7x7", 7, 2),
      one_nan("conv_nan_3x3", 3, 1),
      {"pools_and_means",
       [](Sample& s) {
         const Value x =
             conv(s.input({s.size(2), 8, 13, 12}), s.weight({24, 8, 1, 1}), window(1, 0));
         s.output(pool(Reduction::max, x, {3, 3}, window(2, 1)));
         s.output(pool(Reduction::mean, x, {3, 2}, window(1, 1)));
         s.output(x * unary(Op::sigmoid, reduce(Reduction::mean, x, {2, 3})));
       }},
      {"reductions",
       [](Sample& s) {
         const Value x = s.input({3, s.size(700), 12}, f32);
         s.output(reduce(Reduction::sum, x, {0, 1, 2}));
         s.output(reduce(Reduction::max, x, {0, 2}));
         s.output(reduce(Reduction::mean, s.input({300, 5}, i8), {0}));
         s.output(reduce(Reduction::min, s.input({4, s.size(0)}, f32), {1}));
       }},
      {"extremes_of_negations",
       [](Sample& s) {
         for (const DType dtype : {i32, i8}) {
           const Shape shape = {3, s.size(40)};
           const Value a = s.input(shape, dtype), b = s.input(shape, dtype),
                       c = s.input(shape, dtype);
           for (const Op op : {Op::min, Op::max}) s.output(binary(op, binary(op, -a, b), c));
           s.output(binary(Op::max, unary(Op::abs, a), b));
           s.output(reduce(Reduction::max, -a, {0}));
         }
       }},
      {"rows",
       [](Sample& s) {
         const Value x = s.input({s.size(5), 776});
         s.output(normalize(x + x, 1e-5) * s.weight({776}) + s.weight({776}));
         s.output(softmax(s.input({3, s.size(37)}, f32), 1));
         s.output(normalize(s.input({2, 9001}, f32), 1e-5, false));
       }},
      {"orderings",
       [](Sample& s) {
         const Value x = s.input({2, s.size(300)}, f32);
         s.output(sort(x, true, 7));
         s.output(sort(x, false, x.dim(1)));
         for (const int64_t length : {1, 2, 3, 256, 257, 258}) {
           s.output(sort(s.input({1, s.size(length)}, f32), true, length));
         }
         s.output(arg_reduce(Reduction::max, x, 1, true));
         s.output(scan(Reduction::sum, x, 1));
         s.output(compact(s.input({600}, boolean), 400));
         s.output(scatter(Reduction::none, s.input({6, 3}, f32), s.input({300}, i64),
                          s.input({300, 3}, f32)));
         const Value corner = s.input({2, 7, 2}, f32);
         s.output(suppress(concat({corner, corner + 1.0}, 2), s.input({2, 3, 9}, i64),
                           scalar(*s.graph, f32, 0.2)));
       }},
      {"movement",
       [](Sample& s) {
         const Value x = s.input({s.size(3), s.size(5), 16});
         const Value joined = concat(
             {x, s.input({x.dim(0), s.size(0), 16}), slice_axis(x, 1, x.dim(1) - 1, x.dim(1), -1)},
             1);
         s.output(joined);
         s.output(pad(transpose(joined, {2, 0, 1}), scalar_like(x, 3), {1, 0, 2}, {0, 1, 0}));
         s.output(gather(s.weight({6, 16}), s.input({4, 2}, i64), 0));
         s.output(gather(x, s.input({8}, i32), 2));
         s.output(cast(transpose(s.input({3, 6}, i4), {1, 0}), u4));
         s.output(x);
         s.output(joined);
       }},
      {"channel_shuffles",
       [](Sample& s) {
         const Dim batch = s.size(1);
         Value x = s.input({batch, 232, 2, 3}, f32);
         for (int block = 0; block < 8; ++block) {
           x = concat({slice_axis(x, 1, 0, 116), s.input({batch, 116, 2, 3}, f32)}, 1);
           x = reshape(transpose(reshape(x, {batch, 2, 116, 2, 3}), {0, 2, 1, 3, 4}),
                       {batch, 232, 2, 3});
         }
         s.output(x);
       }},
      {"long_chains_of_views",
       [](Sample& s) {
         for (Value x : {s.input({6, 10}, f32), softmax(s.input({6, 10}, f32))}) {
           for (int i = 0; i < 14; ++i)
             x = reshape(transpose(i % 5 == 4 ? -x : x, {1, 0}), {6, 10});
           s.output(x);
         }
       }},
      {"many_parts",
       [](Sample& s) {
         Values parts;
         for (int i = 0; i < 70; ++i) parts.push_back(s.input({2, 1 + i % 2}, f32));
         s.output(concat(parts, 1));
       }},
      {"sizes_that_are_long_expressions",
       [](Sample& s) {
         const Dim axis = s.input({s.size(1)}).dim(0);
         Shape shape;
         for (int64_t i = 0; i < 3; ++i) {
           shape.push_back(
               select(equal(min(axis, 9) % 3, i), 1, 3 + i - less(min(axis, 9) % 3, i)));
         }
         s.output(-transpose(reshape(s.input({3, 4}), shape), {2, 1, 0}));
       }},
      attend("attention", {.queries = 70, .keys = 133, .depth = 64}),
      attend("attention_masked", {.queries = 33, .keys = 70, .depth = 40, .masked = true}),
      attend("attention_causal_grouped",
             {.queries = 140, .keys = 135, .depth = 32, .groups = 1, .causal = true}),
      attend(
          "attention_long",
          {.queries = 300, .keys = 530, .depth = 128, .groups = 1, .causal = true, .large = true}),
      attend("attention_long_masked",
             {.queries = 260, .keys = 197, .depth = 64, .masked = true, .large = true}),
      attend("attention_decode",
             {.queries = 1, .keys = 300, .depth = 64, .causal = true, .masked = true}),
      attend("attention_head_20", {.queries = 20, .keys = 30, .depth = 20}),
      attend("attention_head_72", {.queries = 200, .keys = 600, .depth = 72, .large = true}),
      attend("attention_head_160",
             {.queries = 300, .keys = 400, .depth = 160, .causal = true, .large = true}),
      attend("attention_head_256", {.queries = 300, .keys = 330, .depth = 256, .large = true}),
      attend("attention_head_512", {.queries = 20, .keys = 40, .depth = 512, .masked = true}),
      attend("tf32_attention",
             {.queries = 40, .keys = 70, .depth = 24, .masked = true, .dtype = f32}),
      attend(
          "tf32_attention_long",
          {.queries = 300, .keys = 330, .depth = 128, .causal = true, .dtype = f32, .large = true}),
      banded("attention_band", 8, 40, -INFINITY, false, false),
      banded("attention_band_long", 64, 64, -INFINITY),
      banded("attention_band_finite", 64, 64, -3e38),
      banded("attention_band_biased", 64, 200, -INFINITY, true),
      banded("attention_padded", 128, 1000, -3e38),
      hidden_nan("attention_hides_nan", 24, 16),
      hidden_nan("attention_hides_nan_from_one_query", 1, 16),
      hidden_nan("attention_hides_nan_in_steps", 8, 264),
      open_image("conv_open_3x3", {40, 48, 3, 3}, window(2, 1)),
      open_image("conv_open_1x1", {40, 32, 1, 1}, window(1, 0)),
      open_image("conv_open_stem", {16, 3, 7, 7}, window(2, 3)),
      decode("decode", {.past = 150}),
      decode("decode_first", {.past = 0, .masked = true}),
      decode("decode_grouped",
             {.past = 300, .depth = 40, .groups = 2, .dtype = f16, .masked = true}),
      decode("decode_few_heads", {.past = 700, .heads = 2, .groups = 1, .masked = true}),
      decode("decode_in_tiles", {.past = 600, .depth = 80, .groups = 2, .dtype = f16}),
      decode("decode_normalized", {.past = 40, .depth = 48, .groups = 2, .normalized = true}),
      decode("decode_first_in_tiles", {.past = 0, .dtype = f16}),
      decode("decode_few_keys", {.past = 1, .depth = 256, .heads = 1, .groups = 1}),
      {"decode_across", attend_to_inputs},
      normalized("norm_gemv", 2056, true, true),
      normalized("rms_norm_gemv", 50, false, false),
      attend("attention_float32", {.queries = 9,
                                   .keys = 7,
                                   .depth = 6,
                                   .groups = 1,
                                   .causal = true,
                                   .masked = true,
                                   .dtype = f32}),
  };
}

}  // namespace

const std::vector<Case>& cases() {
  static const std::vector<Case> all = [] {
    std::vector<Case> list = make_cases();
    std::ranges::copy(fused_cases(), std::back_inserter(list));
    std::ranges::copy(spread_cases(), std::back_inserter(list));
    return list;
  }();
  return all;
}

}  // namespace tk::cuda
