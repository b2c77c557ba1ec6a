#pragma once

// One run of a model in detail: what feeds each layer, where its tensors lie, how long it takes,
// and how long it would take at the device's best. `kiln inspect --html` draws this.

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "kiln/describe.h"
#include "kiln/kiln.h"

namespace kiln {

/// A tensor as a layer reads or writes it. Layers go by their position in `Inspection::layers`.
struct TensorUse {
  enum class Place {
    input,
    output,
    weights,
    arena,
    temporary,  ///< It passes through a branch, a loop or another step of the host's.
  };
  Place place = Place::arena;
  std::string name;  ///< Of an input or an output of the model.
  DataType type = DataType::float32;
  Shape shape;
  /// The axes from the outermost in memory: {0, 2, 3, 1} is channels-last. Empty for a weight that
  /// a library has packed in a way of its own.
  std::vector<int64_t> order;
  size_t bytes = 0;               ///< What the layer has to move, which may be only a part.
  std::optional<size_t> block;    ///< Its position in `Inspection::arena`.
  std::vector<size_t> producers;  ///< The layers that wrote what is read.
};

struct InspectedLayer {
  LayerInfo layer;
  std::vector<std::string> operators;  ///< Of each of `layer.nodes`, as in "Conv".
  std::optional<size_t> parent;        ///< The branch or loop that it is in.
  bool on_host = false;                ///< It is a step of the host's, and is not timed.
  bool timed = false;  ///< Not in a branch that was not taken, whose layers have no tensors either.
  std::vector<TensorUse> reads;
  std::vector<TensorUse> writes;

  /// In a loop, these five are sums over its trips.
  size_t bytes = 0;       ///< Of its reads and writes.
  double flops = 0;       ///< Of matmuls, convolutions and attention: two for each product.
  double ms = 0;          ///< The median of a few passes over the model.
  double compute_ms = 0;  ///< What `flops` take at the device's rate.
  double memory_ms = 0;   ///< What `bytes` take at the device's bandwidth.

  double floor_ms() const { return compute_ms > memory_ms ? compute_ms : memory_ms; }
};

/// Memory that is in use from layer `first` through layer `last`.
struct ArenaBlock {
  size_t offset = 0;
  size_t bytes = 0;
  size_t first = 0;
  size_t last = 0;
};

struct ProductRate {
  DataType factors = DataType::float32;
  double flops_per_second = 0;
};

struct Inspection {
  std::vector<InspectedLayer> layers;  ///< Those of `Description::layers`.
  std::vector<TensorUse> outputs;      ///< The model's, with their producers.
  std::vector<ArenaBlock> arena;
  size_t arena_bytes = 0;  ///< With the libraries' workspace, if there is one.

  /// Measured on the device: a large matmul for each type that the model multiplies, or the fastest
  /// layer if that is faster, and a large elementwise kernel.
  std::vector<ProductRate> product_rates;
  double bytes_per_second = 0;
};

/// Tunes the session for these inputs, and runs it several times.
KILN_API Result<Inspection> inspect(const Session& session, const Tensors& inputs);

}  // namespace kiln
