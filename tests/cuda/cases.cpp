#include "cuda/cases.h"

#include <algorithm>
#include <cmath>

#include "cuda/attention_cases.h"
#include "cuda/batched_cases.h"
#include "cuda/fused_cases.h"
#include "cuda/handover_cases.h"
#include "cuda/loop_cases.h"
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

/// One pixel is NaN, which must reach only the results whose window holds it.
Case one_nan(const char* name, int64_t taps, int64_t stride) {
  return {name, [=](Sample& s) {
            const Value x = s.input({1, 3, 20, 20});
            s.inputs.back().set_real(9 * 20 + 10, NAN);
            s.output(unary(Op::is_nan, conv(x, s.weight({8, 3, taps, taps}), window(stride, 1))));
          }};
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

/// A norm of one row, and the product that reads it.
Case normalized(const char* name, int64_t depth, bool center, bool fixed_scale, DType type = f16) {
  return {name, [=](Sample& s) {
            const Value x = s.input({1, 1, depth}, type) + s.input({depth}, type);
            const Value scale = fixed_scale ? s.weight({depth}, type) : s.input({depth}, type);
            const Value row = normalize(x, 1e-5, center) * scale + s.weight({depth}, type);
            s.output(matmul(reshape(row, {1, depth}), s.weight({depth, 37}, type)));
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
      convolution("conv_stem_of_many_tiles", {9, 3, 150, 171}, {70, 3, 7, 7}, window(2, 3), 1,
                  true),
      convolution("conv_stem_in_rounds", {2, 3, 41, 50}, {8, 3, 3, 3}, window(1, 1)),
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
      convolution("depthwise_in_rows", {2, 32, 23, 25}, {32, 1, 3, 3}, window(1, 1), 32),
      convolution("depthwise_large", {9, 144, 29, 30}, {144, 1, 3, 3}, window(1, 1), 144, true),
      convolution("depthwise_large_strided", {10, 128, 57, 59}, {128, 1, 5, 5}, window(2, 2), 128,
                  true),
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
      open_image("conv_open_3x3", {40, 48, 3, 3}, window(2, 1)),
      open_image("conv_open_1x1", {40, 32, 1, 1}, window(1, 0)),
      open_image("conv_open_stem", {16, 3, 7, 7}, window(2, 3)),
      normalized("norm_gemv", 2056, true, true),
      normalized("norm_gemv_float32", 772, true, true, f32),
      normalized("rms_norm_gemv", 50, false, false),
  };
}

}  // namespace

const std::vector<Case>& cases() {
  static const std::vector<Case> all = [] {
    std::vector<Case> list = make_cases();
    std::ranges::copy(attention_cases(), std::back_inserter(list));
    std::ranges::copy(batched_cases(), std::back_inserter(list));
    std::ranges::copy(fused_cases(), std::back_inserter(list));
    std::ranges::copy(handover_cases(), std::back_inserter(list));
    std::ranges::copy(loop_cases(), std::back_inserter(list));
    std::ranges::copy(spread_cases(), std::back_inserter(list));
    return list;
  }();
  return all;
}

}  // namespace tk::cuda
