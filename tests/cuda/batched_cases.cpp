#include "cuda/batched_cases.h"

#include <cmath>

namespace tk::cuda {
namespace {

using enum DType;

Value swapped(Value x) { return move_axis(x, -1, -2); }

struct Sizes {
  int64_t batch, rows, depth, columns;
};

/// a b + residual, where b lies along the depth or along the columns.
Case product(const char* name, Sizes z, bool along_depth, DType dtype = f16) {
  return {name,
          [=](Sample& s) {
            const Dim batch = z.batch == 1 ? 1 : s.size(z.batch);
            const Value b = along_depth ? swapped(s.input({batch, z.columns, z.depth}, dtype))
                                        : s.input({batch, z.depth, z.columns}, dtype);
            const Value sums = matmul(s.input({batch, s.size(z.rows), z.depth}, dtype), b);
            s.output(sums * 0.25 + s.input(sums.shape(), dtype));
            if (dtype == bf16) s.tolerance = 2e-2;
          },
          z.batch * z.rows * z.depth * z.columns > 1 << 21};
}

Case grouped(const char* name, int64_t groups, int64_t channels, int64_t filters, int64_t taps,
             int64_t side) {
  return {
      name,
      [=](Sample& s) {
        const Value x = move_axis(s.input({s.size(2), side, side + 1, groups * channels}), 3, 1);
        const Window same = {{1, 1}, {1, 1}, {taps / 2, taps / 2}, {taps / 2, taps / 2}};
        const Value y = conv(x, s.weight({groups * filters, channels, taps, taps}), same, groups);
        s.output(move_axis(y + s.weight({groups * filters, 1, 1}), 1, 3));
      },
      true};
}

}  // namespace

std::vector<Case> batched_cases() {
  return {
      product("batched_along_columns", {3, 70, 72, 40}, false),
      product("batched_along_depth", {3, 70, 72, 40}, true),
      product("batched_in_whole_blocks", {3, 70, 72, 96}, true),
      product("batched_ragged", {2, 70, 24, 37}, true),
      product("batched_shallow", {5, 130, 16, 136}, false, bf16),
      product("tf32_batched", {3, 70, 36, 44}, true, f32),
      product("batched_of_many_tiles", {40, 300, 200, 392}, false),
      product("batched_and_split", {2, 70, 1544, 136}, false),
      product("one_product_along_columns", {1, 300, 200, 264}, false),
      {"products_of_heads",
       [](Sample& s) {
         const Dim batch = s.size(2);
         const auto heads = [&](int64_t tokens) {
           return transpose(s.input({batch, tokens, 3, 24}), {0, 2, 1, 3});
         };
         const Value scores = matmul(heads(70), swapped(heads(72))) * 0.125;
         s.output(scores);
         s.output(matmul(scores, heads(72)));
         s.output(matmul(heads(70), s.input({1, 3, 24, 40})));
         s.output(matmul(s.input({batch, 1, 70, 72}), heads(72)));
         s.output(matmul(s.weight({1, 1, 80, 72}), heads(72)));
         s.output(matmul(heads(70), s.weight({1, 3, 24, 40})));
         s.tolerance = 4e-3;  // Two products in a row.
       }},
      grouped("wide_groups", 2, 64, 128, 3, 30),
      grouped("wide_groups_of_96", 3, 96, 96, 3, 9),
      grouped("groups_of_24", 5, 24, 24, 3, 21),
      grouped("groups_of_56", 3, 56, 64, 3, 9),
      grouped("few_filters", 1, 32, 3, 9, 21),
      {"groups_of_48_keep_a_nan",
       [](Sample& s) {
         const Value x = move_axis(s.input({s.size(2), 150, 144}), 2, 1);
         s.inputs.back().set_real(70 * 144 + 48, NAN);
         const Value y = conv(x, s.weight({144, 48, 16}), {{1}, {1}, {8}, {8}}, 3);
         s.output(select(unary(Op::is_nan, y), scalar_like(y, 100), y));
       },
       true},
      grouped("wide_groups_1x1", 4, 40, 32, 1, 20),
  };
}

}  // namespace tk::cuda
