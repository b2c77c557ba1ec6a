#include "cuda/fused_cases.h"

#include <cmath>

namespace tk::cuda {
namespace {

using enum DType;

Window same(int64_t padding = 1) {
  return {{1, 1}, {1, 1}, {padding, padding}, {padding, padding}};
}

Value sigmoid(Value x) { return unary(Op::sigmoid, x); }

/// A channels-last input.
Value image(Sample& s, const Dim& batch, int64_t channels, const Dim& height, const Dim& width,
            DType dtype = f16) {
  return move_axis(s.input({batch, height, width, channels}, dtype), 3, 1);
}

Case gated(const char* name, int64_t rows, int64_t depth, int64_t width, bool large = false) {
  return {name,
          [=](Sample& s) {
            const Value x = s.input({s.size(rows), depth});
            const Value both =
                matmul(x, s.weight({depth, 2 * width})) * 0.25 + s.weight({1, 2 * width});
            s.output(sigmoid(slice_axis(both, 1, 0, width)) * slice_axis(both, 1, width, width));
          },
          large};
}

/// A step of two directions. The state is float32, and the product float16.
Case cell(const char* name, int64_t gates, int64_t rows, int64_t width, bool large = false) {
  return {name,
          [=](Sample& s) {
            const Dim batch = gates == 3 ? s.size(rows) : rows;
            const Value hidden = cast(s.input({2, batch, width}, f32), f16);
            const Value product = matmul(hidden, s.weight({2, width, gates * width})) * 0.125;
            const Value sums = s.input({2, batch, gates * width}, f32) + cast(product, f32);
            const auto gate = [&](int64_t i) { return slice_axis(sums, 2, i * width, width); };
            const Value kept = sigmoid(gate(2)) * s.input({2, batch, width}, f32);
            const Value state = kept + sigmoid(gate(0)) * unary(Op::tanh, gate(gates - 1));
            s.output(state);
            s.output(sigmoid(gate(1)) * unary(Op::tanh, state));
          },
          large};
}

/// A bilinear resize between two convolutions.
void resized(Sample& s) {
  Value x = conv(image(s, s.size(2), 8, 5, 6), s.weight({8, 8, 3, 3}), same());
  for (const int axis : {2, 3}) {
    const int64_t length = 2 * x.dim(axis).value();
    Ints shape(4, 1);
    shape[axis] = length;
    const auto tap = [&](int64_t shift) {
      Tensor places(i64, {length});
      for (int64_t i = 0; i < length; ++i)
        places.set_integer(i, std::clamp<int64_t>((i + shift) / 2, 0, length / 2 - 1));
      return gather(x, constant(*s.graph, places), axis) * s.weight(shape);
    };
    x = tap(-1) + tap(1);
  }
  s.output(conv(x, s.weight({8, 8, 3, 3}), same()));
}

/// With BERT's epsilon, the last bit of a mean would be all of the result.
Case constant_rows(const char* name, int64_t rows, int64_t length, DType dtype) {
  return {name, [=](Sample& s) {
            const Value x = s.input({rows, length}, dtype) * 0.0 + s.input({rows, 1}, dtype);
            const Value y = normalize(x + (dtype == f32 ? 20.1 : 20.0), 1e-12);
            s.output(rows == 1 ? matmul(y, s.weight({length, 24})) : y);
          }};
}

Case upsampled(const char* name, int64_t taps, int64_t padding, DType dtype) {
  return {name, [=](Sample& s) {
            const Dim batch = s.size(2);
            const Dim height = s.size(5);
            const Value x =
                reshape(image(s, batch, 16, height, 6, dtype), {batch, 16, height, 1, 6, 1});
            const Value twice =
                reshape(expand(x, {x.dim(0), 16, height, 2, 6, 2}), {x.dim(0), 16, 2 * height, 12});
            const Value y = conv(twice, s.weight({24, 16, taps, taps}, dtype), same(padding));
            s.output(move_axis(y + s.weight({24, 1, 1}, dtype), 1, 3));
          }};
}

/// Groups of `size` channels, where one pixel of one group is `poison`.
Case narrow_groups(const char* name, int64_t size, int64_t stride, double poison = 0) {
  return {name, [=](Sample& s) {
            const Value x = image(s, s.size(2), 64, 9, 19);
            s.inputs.back().set_real((3 * 19 + 4) * 64 + 37, poison);
            const Window how = {{stride, stride}, {1, 1}, {1, 1}, {1, 1}};
            const Value y = conv(x, s.weight({64, size, 3, 3}), how, 64 / size);
            s.output(move_axis(select(unary(Op::is_nan, y), scalar_like(y, 99), y), 1, 3));
          }};
}

/// For Hopper, where the taps of a row share a tile.
Case shifted(const char* name, const Ints& input, const Ints& filter, const Window& how) {
  return {name,
          [=](Sample& s) {
            Shape shape = {s.size(input[0])};
            for (size_t axis = 2; axis < input.size(); ++axis) shape.push_back(s.size(input[axis]));
            shape.emplace_back(input[1]);
            const int64_t last = std::ssize(input) - 1;
            const Value y = conv(move_axis(s.input(shape), last, 1), s.weight(filter), how);
            s.output(move_axis(y, 1, last));
          },
          true};
}

}  // namespace

std::vector<Case> fused_cases() {
  return {
      constant_rows("constant_rows", 5, 96, f16),
      constant_rows("constant_rows_in_float32", 5, 1000, f32),
      constant_rows("constant_long_rows", 2, 41000, f32),
      constant_rows("constant_row_before_a_product", 1, 96, f16),
      {"resized", resized},
      gated("gated", 1024, 64, 512, true),
      gated("gated_few_rows", 3, 72, 40),
      gated("gated_deep", 70, 1024, 64, true),
      cell("gated_cell", 4, 5, 24),
      cell("gated_cell_of_three", 3, 18, 40),
      cell("gated_wide_cell", 4, 16, 512, true),
      {"gated_after_a_norm",
       [](Sample& s) {
         const Value both = matmul(normalize(s.input({1, 64}), 1e-5), s.weight({64, 80})) * 0.25;
         s.output(sigmoid(slice_axis(both, 1, 0, 40, 2)) * slice_axis(both, 1, 1, 40, 2));
       }},
      {"gated_beside_an_open_size_of_1",
       [](Sample& s) {
         const Value both = matmul(s.input({3, 16}), s.weight({16, 32})) + s.input({3, s.size(1)});
         s.output(slice_axis(both, 1, 0, 16) * sigmoid(slice_axis(both, 1, 16, 16)));
       }},
      {"cropped",
       [](Sample& s) {
         const Dim batch = s.size(2);
         const Value windows =
             matmul(s.input({batch, 2, 2, 5, 5, 32}), s.weight({1, 1, 1, 1, 32, 40}));
         const Value whole = reshape(transpose(windows, {0, 1, 3, 2, 4, 5}), {batch, 10, 10, 40});
         const Value inner = slice(whole, {0, 1, 0, 0}, {1, 1, 1, 1}, {batch, 7, 9, 40});
         s.output(inner + s.input({batch, 7, 9, 40}));
       }},
      {"concatenated",
       [](Sample& s) {
         const Dim batch = s.size(2);
         const Value both =
             conv(image(s, batch, 16, 7, 9), s.weight({32, 16, 1, 1}), same(0)) * 0.25;
         const Value second = slice_axis(both, 1, 16, 16);
         const Value third = second + conv(second, s.weight({16, 16, 3, 3}), same()) * 0.125;
         const Value pooled = pool(Reduction::max, third, {3, 3}, same());
         const Values parts = {slice_axis(both, 1, 0, 16), second, third,
                               image(s, batch, 8, 7, 9),   pooled, third};
         s.output(conv(concat(parts, 1), s.weight({24, 88, 1, 1}), same(0)));
         s.output(conv(concat({pooled, both}, 1), s.weight({8, 48, 3, 3}), same()));
         s.tolerance = 4e-3;  // Three products in a row.
       }},
      {"dense_block",
       [](Sample& s) {
         Values parts = {sigmoid(image(s, s.size(2), 16, 7, 9)) * 0.5};
         for (const int64_t channels : {16, 24, 32}) {
           parts.push_back(
               sigmoid(conv(concat(parts, 1), s.weight({8, channels, 3, 3}), same()) * 0.25));
         }
         s.output(conv(concat(parts, 1), s.weight({8, 40, 1, 1}), same(0)) +
                  slice_axis(parts[0], 1, 0, 8));
       }},
      {"concatenated_in_short_vectors",
       [](Sample& s) {
         const Value half = conv(image(s, s.size(2), 16, 7, 9), s.weight({12, 16, 1, 1}), same(0));
         const Value rest = conv(half, s.weight({12, 1, 3, 3}), same(), 12);
         s.output(conv(concat({half, rest}, 1), s.weight({8, 24, 1, 1}), same(0)));
         s.tolerance = 4e-3;  // Three products in a row.
       }},
      {"ragged_channels",
       [](Sample& s) {
         const Value x =
             sigmoid(conv(image(s, s.size(2), 16, 7, 9), s.weight({18, 16, 1, 1}), same(0)));
         const Value y = sigmoid(conv(x, s.weight({37, 18, 3, 3}), same()) * 0.25);
         s.output(conv(y, s.weight({18, 37, 1, 1}), same(0)) + x);
       }},
      {"ragged_depth",
       [](Sample& s) {
         const Value x = normalize(s.input({s.size(2), 35, 180}), 1e-5);
         const Value hidden = sigmoid(matmul(x, s.weight({1, 180, 76})) * 0.125);
         const Value y = matmul(hidden, s.weight({1, 76, 181})) * 0.25;
         s.output(matmul(sigmoid(y), s.weight({1, 181, 40})));
         s.output(matmul(x, s.weight({1, 180, 24})));
         s.tolerance = 4e-3;  // Three products in a row.
       }},
      {"ragged_patches",
       [](Sample& s) {
         const Window apart = {{14, 14}, {1, 1}, {0, 0}, {0, 0}};
         s.output(conv(s.input({s.size(2), 3, 28, 45}), s.weight({24, 3, 14, 14}), apart));
       }},
      {"shortcut_and_branches",
       [](Sample& s) {
         const Value x =
             pool(Reduction::max, image(s, s.size(2), 16, s.size(9), 7), {3, 3}, same());
         const Window wide = {{2, 2}, {1, 1}, {1, 1}, {1, 1}};
         const Window narrow = {{2, 2}, {1, 1}, {0, 0}, {0, 0}};
         const Value inner = sigmoid(conv(x, s.weight({8, 16, 3, 3}), wide) +
                                     conv(x, s.weight({8, 16, 1, 1}), narrow));
         const Value last = conv(inner, s.weight({32, 8, 1, 1}), same(0)) + s.weight({32, 1, 1});
         s.output(last + (conv(x, s.weight({32, 16, 1, 1}), narrow) + s.weight({32, 1, 1})));
       }},
      {"strided_shortcut",
       [](Sample& s) {
         const Value x = sigmoid(
             conv(image(s, s.size(2), 16, s.size(9), 14), s.weight({32, 16, 3, 3}), same()));
         const Window wide = {{2, 3}, {1, 1}, {1, 1}, {1, 1}};
         const Window narrow = {{2, 3}, {1, 1}, {0, 0}, {0, 0}};
         const Value inner = sigmoid(conv(x, s.weight({16, 32, 3, 3}), wide));
         s.output(conv(inner, s.weight({64, 16, 1, 1}), same(0)) +
                  conv(x, s.weight({64, 32, 1, 1}), narrow));
       }},
      {"subsampled_in_one_step",
       [](Sample& s) {
         const Value x = conv(image(s, 2, 8, s.size(5), 6), s.weight({8, 8, 3, 3}), same());
         const Value row = slice_axis(x, 2, 0, 1, int64_t{1} << 32);
         s.output(conv(concat({row, s.input(row.shape())}, 1), s.weight({8, 16, 1, 1}), same(0)));
       }},
      {"transposed_in_strips",
       [](Sample& s) {
         const auto level = [&](int64_t side) {
           return reshape(image(s, 2, 44, side, side), {2, 44, side * side});
         };
         const Value scores = sigmoid(concat({level(36), level(12)}, 2));
         s.output(cast(concat({s.input({2, 4, 1440}), scores}, 1), f32));
       }},
      {"large_product_of_activations",
       [](Sample& s) { s.output(matmul(s.input({1024, 512}), -s.input({512, 96})) * 0.125); },
       true},
      upsampled("upsampled", 3, 1, f16),
      upsampled("upsampled_without_padding", 3, 0, f32),
      upsampled("upsampled_1x1", 1, 0, f16),
      upsampled("upsampled_5x5", 5, 2, f16),
      narrow_groups("groups_of_4", 4, 1),
      narrow_groups("groups_of_16_keep_a_nan", 16, 2, NAN),
      narrow_groups("groups_of_32", 32, 1),
      shifted("shifted_3x3", {3, 64, 37, 41}, {64, 64, 3, 3}, same()),
      shifted("shifted_32_channels", {2, 32, 61, 70}, {3, 32, 3, 3}, same()),
      shifted("shifted_16_channels", {2, 16, 61, 70}, {32, 16, 2, 2},
              {{2, 1}, {1, 1}, {1, 0}, {0, 1}}),
      shifted("shifted_without_padding", {2, 72, 40, 39}, {96, 72, 3, 5}, same(0)),
      shifted("shifted_and_dilated", {2, 64, 3000}, {64, 64, 7}, {{1}, {5}, {15}, {15}}),
      shifted("shifted_3d", {1, 64, 5, 20, 22}, {64, 64, 3, 3, 3},
              {{1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}}),
      shifted("shifted_and_split", {2, 640, 16, 16}, {320, 640, 3, 3}, same()),
  };
}

}  // namespace tk::cuda
