#pragma once

// The twin of src/cuda/kernels/graph_nodes.cuh.

KILN_UNCHECKED inline int cudaGraphKernelNodeSetParam(void* node, size_t offset, const void* value,
                                                      size_t size) {
  return kiln_machine->set_parameter(node, offset, value, size) ? 0 : 1;
}

KILN_UNCHECKED inline int cudaGraphKernelNodeSetGridDim(void* node, kiln_emulator::Dim3 grid) {
  return kiln_machine->set_grid(node, grid) ? 0 : 1;
}
