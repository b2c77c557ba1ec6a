#pragma once

#include <memory>

#include "ir/graph.h"

namespace tk::cpu {

/// Computes a value in pieces where the way to it leads through temporaries that outweigh both the
/// cache and the model, as in a Fourier transform. Those of a piece take about `piece_size` bytes.
std::shared_ptr<const Graph> split_work(std::shared_ptr<const Graph> graph, int64_t piece_size);

}  // namespace tk::cpu
