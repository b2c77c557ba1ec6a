#pragma once

// What the driver offers to kernels since CUDA 12.4. Each gives 0 on success.

struct GridDim {
  unsigned x, y, z;
};

extern "C" __device__ int cudaGraphKernelNodeSetParam(void* node, size_t offset, const void* value,
                                                      size_t size);
extern "C" __device__ int cudaGraphKernelNodeSetGridDim(void* node, GridDim grid);
