#include "cuda/handover_cases.h"

namespace tk::cuda {
namespace {

using enum DType;

const Window kPointwise = {{1, 1}, {1, 1}, {0, 0}, {0, 0}};

struct Sizes {
  int64_t rows, width, columns;
};

/// Sums of a few eighths are exact in every type, so a norm of them has one right answer.
Value exact_rows(Sample& s, const Shape& rows, int64_t width, DType dtype = f16) {
  Shape shape = rows;
  shape.push_back(16);
  Ints filter(rows.size() - 1, 1);
  filter.insert(filter.end(), {16, width});
  return matmul(s.input(shape, dtype), s.weight(filter, dtype));
}

/// What a norm is for, beside the product after it.
enum class Use : uint8_t { none, residual, residual_and_more };

/// A transformer's norm.
Case norm(const char* name, Sizes sizes, Use use, bool center = true, DType dtype = f16) {
  return {
      name,
      [=](Sample& s) {
        const auto [count, width, columns] = sizes;
        const Dim rows = s.size(count);
        const Value x = exact_rows(s, {rows}, width, dtype) + s.input({rows, 1}, dtype) * 4.0;
        const Value y = normalize(x, 1e-5, center);
        const Value inner = unary(Op::tanh, matmul(y, s.weight({width, columns}, dtype)) * 0.03125 +
                                                s.weight({1, columns}, dtype));
        const Value residual =
            use != Use::none ? y * s.weight({1, width}, dtype) + s.weight({1, width}, dtype) : x;
        s.output(inner);
        s.output(matmul(inner, s.weight({columns, width}, dtype)) * 0.0625 + residual);
        if (use == Use::residual_and_more)
          s.output(reduce(Reduction::max, y + reduce(Reduction::max, inner, {1}), {0}));
        s.tolerance = dtype == bf16 ? 3e-2 : 4e-3;  // Three products in a row.
      },
      sizes.rows * sizes.width * sizes.columns > 4000000};
}

/// Every other row is constant.
Case far_from_zero(const char* name, int64_t count) {
  return {name,
          [=](Sample& s) {
            const Dim rows = s.size(count);
            const Value varies = cast(s.input({rows, 1}, boolean), f16);
            const Value x = exact_rows(s, {rows}, 96) * varies + 20.0;
            s.output(matmul(normalize(x, 1e-12), s.weight({96, 48})) * 0.125);
          },
          count > 1000};
}

/// A squeeze-and-excite layer's last two steps.
Case excited(const char* name, int64_t side, int64_t channels, int64_t filters) {
  return {name,
          [=](Sample& s) {
            const Dim batch = s.size(3);
            const Value image = move_axis(s.input({batch, side, side, 8}), 3, 1);
            const Value x = conv(image, s.weight({channels, 8, 1, 1}), kPointwise);
            const Value gate = conv(reduce(Reduction::mean, x, {2, 3}),
                                    s.weight({channels, channels, 1, 1}), kPointwise);
            const Value gated = x * unary(Op::sigmoid, gate);
            s.output(conv(gated, s.weight({filters, channels, 1, 1}), kPointwise) * 0.25);
            s.tolerance = 4e-3;
          },
          side * side * channels * filters > 1000000};
}

}  // namespace

std::vector<Case> handover_cases() {
  return {
      norm("norm_between_products", {150, 96, 136}, Use::none),
      norm("norm_that_is_kept", {150, 160, 72}, Use::residual),
      norm("norm_that_is_stored", {150, 160, 72}, Use::residual_and_more),
      norm("norm_of_many_rows_that_is_stored", {1100, 768, 520}, Use::residual_and_more),
      norm("norm_without_a_mean", {70, 64, 40}, Use::residual, false),
      norm("norm_in_bfloat16", {70, 64, 40}, Use::residual, true, bf16),
      norm("norm_of_many_rows", {1100, 768, 520}, Use::residual),
      norm("norm_of_several_tiles_each", {6310, 416, 1096}, Use::residual),
      norm("norm_of_long_rows_without_a_mean", {2060, 1056, 72}, Use::none, false),
      norm("norm_before_a_split", {50, 2048, 64}, Use::residual),
      far_from_zero("norm_far_from_zero", 70),
      far_from_zero("norm_of_many_rows_far_from_zero", 2070),
      {"norm_after_a_split",
       [](Sample& s) {
         const Value x = matmul(s.input({s.size(50), 2048}), s.weight({2048, 64}));
         s.output(matmul(normalize(x, 1e-5), s.weight({64, 48})) * 0.125);
       },
       true},
      {"norm_of_moved_rows_before_gates",
       [](Sample& s) {
         const Dim batch = s.size(2);
         const Value moved = transpose(exact_rows(s, {batch, 6, 7}, 64), {0, 2, 1, 3});
         const Value x = reshape(moved, {batch, 42, 64}) + s.input({batch, 42, 64});
         const Value rows = reshape(normalize(x, 1e-5), {batch * 42, 64});
         const Value both = matmul(rows, s.weight({64, 96})) * 0.125;
         s.output(unary(Op::sigmoid, slice_axis(both, 1, 0, 48)) * slice_axis(both, 1, 48, 48));
       }},
      {"norm_after_a_convolution",
       [](Sample& s) {
         const Value image = move_axis(s.input({s.size(2), 9, 11, 64}), 3, 1);
         const Value x = conv(image, s.weight({64, 64, 3, 3}), {{1, 1}, {1, 1}, {1, 1}, {1, 1}});
         s.output(matmul(normalize(move_axis(x, 1, 3), 1e-5), s.weight({1, 1, 64, 48})) * 0.125);
       }},
      excited("excited_16_channels", 11, 16, 24),
      excited("excited_24_channels", 21, 24, 16),
      excited("excited_144_channels", 29, 144, 40),
      excited("excited_256_channels", 37, 256, 64),
      {"positions_in_a_batch_of_one",
       [](Sample& s) {
         const Value x = exact_rows(s, {s.size(1), 520}, 32);
         const Value gated = x * reduce(Reduction::max, x, {1}) + s.weight({1, 520, 32});
         s.output(matmul(gated, s.weight({1, 32, 24})) * 0.125);
         s.tolerance = 4e-3;
       }},
      {"activated_before_a_product",
       [](Sample& s) {
         const Value x = exact_rows(s, {s.size(1160)}, 72);
         const Value mixed = matmul(x, s.weight({72, 72})) * 0.125;
         const Value scaled = x * reduce(Reduction::max, mixed, {0}) + s.weight({1, 72});
         s.output(matmul(scaled * unary(Op::sigmoid, scaled), s.weight({72, 40})) * 0.125);
         s.tolerance = 4e-3;
       }},
  };
}

}  // namespace tk::cuda
