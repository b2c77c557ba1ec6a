#pragma once

#include "graph_nodes.cuh"

namespace kiln {

/// A table has one for each node, and then the nodes' arguments.
struct NodePatch {
  void* node;
  unsigned blocks;        ///< 0 leaves the grid as it is.
  unsigned offset;        ///< Of the arguments among the kernel's parameters.
  unsigned first, count;  ///< In words of eight bytes, from the start of the table.
};

/// Each block gives one later node of its graph its grid and its arguments.
__device__ inline void patch_nodes(const NodePatch* table) {
  const NodePatch patch = table[blockIdx.x];
  const auto* words = reinterpret_cast<const unsigned long long*>(table) + patch.first;
  int status = 0;
  if (threadIdx.x == blockDim.x - 1 && patch.blocks != 0)
    status = cudaGraphKernelNodeSetGridDim(patch.node, {patch.blocks, 1, 1});
  for (unsigned i = threadIdx.x; i < patch.count; i += blockDim.x) {
    const unsigned long long word = words[i];
    status |= cudaGraphKernelNodeSetParam(patch.node, patch.offset + 8 * i, &word, 8);
  }
  if (status != 0) __trap();
}

}  // namespace kiln
