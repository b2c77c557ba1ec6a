#pragma once

// Small graphs that between them reach every kernel, and the edges of its tiles.

#include <functional>

#include "base/hash.h"
#include "base/text.h"
#include "ir/ops.h"

namespace tk::cuda {

struct Sample {
  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  std::vector<Tensor> inputs;
  Bindings bindings;
  double tolerance = 2e-3;  ///< Two roundings to float16; see `mismatch`.
  uint64_t seed = 0;

  /// Floats are multiples of 1/8 in [-1, 1], exact in every type. Integers lie in [-8, 8].
  Tensor noise(DType dtype, const Ints& shape) {
    Tensor tensor(dtype, shape);
    std::fill_n(tensor.bytes().mutable_data(), tensor.bytes().size(), std::byte{0});
    ++seed;
    for (int64_t i = 0; i < tensor.size(); ++i) {
      const auto eighths = static_cast<int64_t>(hash_combine(hash_combine(seed, i), 1) % 17) - 8;
      if (is_float(dtype)) {
        tensor.set_real(i, static_cast<double>(eighths) / 8);
      } else {
        tensor.set_integer(i, dtype == DType::boolean ? int64_t{eighths > 0} : eighths);
      }
    }
    return tensor;
  }

  /// A size that the graph knows only as a symbol.
  Dim size(int64_t value) {
    Dim symbol = graph->new_symbol(str("n{}", graph->symbols().size()));
    bindings.bind(static_cast<int>(graph->symbols().size()) - 1, value);
    return symbol;
  }
  Value input(const Shape& shape, DType dtype = DType::f16) {
    inputs.push_back(noise(dtype, bindings.evaluate(shape)));
    return graph->add_input(str("x{}", inputs.size()), {dtype, shape});
  }
  Value weight(const Ints& shape, DType dtype = DType::f16) {
    return constant(*graph, noise(dtype, shape));
  }
  void output(Value value) const { graph->add_output(str("y{}", graph->outputs().size()), value); }
};

struct Case {
  const char* name;
  std::function<void(Sample&)> build;
  bool large = false;  ///< Too slow for the emulator.
};

const std::vector<Case>& cases();

}  // namespace tk::cuda
