#pragma once

#include <kiln/tensor.h>

/// A batch for examples/digits/model.onnx, with the image in seven.npy so many times.
inline kiln::Tensor sevens(int64_t count) {
  constexpr float kImage[8][8] = {
      {0, 0, 2, 13, 16, 14, 1, 0},  //
      {0, 0, 11, 12, 7, 16, 3, 0},  //
      {0, 0, 9, 3, 2, 16, 3, 0},    //
      {0, 0, 0, 0, 9, 11, 0, 0},    //
      {0, 0, 2, 11, 15, 13, 3, 0},  //
      {0, 0, 4, 15, 16, 13, 3, 0},  //
      {0, 0, 0, 14, 8, 0, 0, 0},    //
      {0, 0, 5, 15, 4, 0, 0, 0},
  };
  std::vector<float> pixels;
  for (int64_t i = 0; i < count; ++i) {
    for (const auto& row : kImage) pixels.insert(pixels.end(), row, row + 8);
  }
  return {{count, 1, 8, 8}, pixels};
}
