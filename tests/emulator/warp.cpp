#include "emulator/warp.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "base/float_formats.h"
#include "emulator/failure.h"

namespace tk::emulator {
namespace {

using kiln_emulator::WarpCall;
using kiln_emulator::WarpOp;

int source_lane(const WarpCall& call, int lane) {
  const int first = lane & -call.width;
  const int selector = call.selector & (kWarpSize - 1);
  switch (call.op) {
    case WarpOp::shuffle_up: return lane - selector >= first ? lane - selector : lane;
    case WarpOp::shuffle_down: return lane + selector < first + call.width ? lane + selector : lane;
    case WarpOp::shuffle_xor:
      return (lane ^ selector) < first + call.width ? lane ^ selector : lane;
    default: return first + (selector & (call.width - 1));
  }
}

void shuffle(const WarpCalls& calls) {
  std::array<uint64_t, kWarpSize> values{};
  for (int lane = 0; lane < kWarpSize; ++lane) {
    values[lane] = calls[lane] != nullptr ? calls[lane]->value : ~uint64_t{0};
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    if (calls[lane] != nullptr) calls[lane]->value = values[source_lane(*calls[lane], lane)];
  }
}

void ballot(const WarpCalls& calls) {
  uint32_t votes = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    if (calls[lane] != nullptr && calls[lane]->value != 0) votes |= 1U << lane;
  }
  for (WarpCall* call : calls) {
    if (call != nullptr) call->value = votes;
  }
}

void load_matrices(const WarpCalls& calls, bool transposed) {
  for (int matrix = 0; matrix < 4; ++matrix) {
    std::array<std::array<uint16_t, 8>, 8> rows{};
    for (int row = 0; row < 8; ++row) {
      std::memcpy(rows[row].data(), calls[8 * matrix + row]->row, sizeof rows[row]);
    }
    const auto at = [&](int i, int j) -> uint32_t { return transposed ? rows[j][i] : rows[i][j]; };
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const int column = lane % 4 * 2;
      calls[lane]->a[matrix] = at(lane / 4, column) | at(lane / 4, column + 1) << 16;
    }
  }
}

/// The elements of a register, with zeros after them if there are fewer than four.
std::array<float, 4> elements(WarpOp op, uint32_t word, bool is_signed) {
  const auto byte = [&](int i) {
    const auto bits = static_cast<uint8_t>(word >> 8 * i);
    return is_signed ? static_cast<float>(static_cast<int8_t>(bits)) : static_cast<float>(bits);
  };
  switch (op) {
    case WarpOp::mma_bytes: return {byte(0), byte(1), byte(2), byte(3)};
    case WarpOp::mma_f16: return {from_f16(word & 0xffff), from_f16(word >> 16)};
    case WarpOp::mma_bf16:
      return {std::bit_cast<float>(word << 16), std::bit_cast<float>(word & 0xffff0000)};
    default: return {std::bit_cast<float>(word & 0xffffe000), 0};
  }
}

void multiply_accumulate(WarpOp op, const WarpCalls& calls) {
  std::array<std::array<float, 32>, 16> a{};  // [m][k]
  std::array<std::array<float, 8>, 32> b{};   // [k][n]
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int i = 0; i < 4; ++i) {
      const auto run = elements(op, calls[lane]->a[i], calls[lane]->is_signed[0]);
      for (int j = 0; j < 4; ++j) a[lane / 4 + i % 2 * 8][lane % 4 * 4 + i / 2 * 16 + j] = run[j];
    }
    for (int i = 0; i < 2; ++i) {
      const auto run = elements(op, calls[lane]->b[i], calls[lane]->is_signed[1]);
      for (int j = 0; j < 4; ++j) b[lane % 4 * 4 + i * 16 + j][lane / 4] = run[j];
    }
  }
  for (int m = 0; m < 16; ++m) {
    std::array<float, 8> sums{};
    for (int k = 0; k < 32; ++k) {
      for (int n = 0; n < 8; ++n) sums[n] += a[m][k] * b[k][n];
    }
    for (int n = 0; n < 8; ++n) calls[m % 8 * 4 + n / 2]->c[m / 8 * 2 + n % 2] += sums[n];
  }
}

void require_whole_warp(const WarpCalls& calls) {
  if (std::find(calls.begin(), calls.end(), nullptr) == calls.end()) return;
  refuse(CUDA_ERROR_ILLEGAL_INSTRUCTION, "ldmatrix and mma need all 32 lanes of a warp");
}

}  // namespace

void execute(WarpOp op, const WarpCalls& calls) {
  switch (op) {
    case WarpOp::sync: break;
    case WarpOp::shuffle:
    case WarpOp::shuffle_xor:
    case WarpOp::shuffle_up:
    case WarpOp::shuffle_down: shuffle(calls); break;
    case WarpOp::ballot: ballot(calls); break;
    case WarpOp::ldmatrix:
    case WarpOp::ldmatrix_trans:
      require_whole_warp(calls);
      load_matrices(calls, op == WarpOp::ldmatrix_trans);
      break;
    case WarpOp::mma_f16:
    case WarpOp::mma_bf16:
    case WarpOp::mma_tf32:
    case WarpOp::mma_bytes:
      require_whole_warp(calls);
      multiply_accumulate(op, calls);
      break;
  }
}

float from_f16(uint16_t bits) {
  static const std::vector<float> table = [] {
    std::vector<float> values(1 << 16);
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = decode_float(DType::f16, static_cast<uint16_t>(i));
    }
    return values;
  }();
  return table[bits];
}

}  // namespace tk::emulator
