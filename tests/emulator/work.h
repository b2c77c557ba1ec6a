#pragma once

// What streams and graphs have in common.

#include <functional>

#include "emulator/driver_state.h"
#include "emulator/grid.h"

namespace tk::emulator {

struct KernelLaunch {
  std::weak_ptr<KernelModule> module;
  GridShape shape;
  std::vector<std::byte> parameter;
  bool persists = false;
  const void* device_name = nullptr;  ///< By which kernels may patch it.
};

/// One thing that a stream does.
struct Work {
  KernelLaunch launch;
  std::function<void()> transfer;  ///< If it is not a kernel.
};

void perform(const Work& work);

/// `config` is a CUlaunchConfig or a CUDA_KERNEL_NODE_PARAMS, which name their fields alike.
template <class Config>
KernelLaunch describe_launch(CUfunction function, const Config& config, void** parameters) {
  const std::shared_ptr<KernelModule>& module = module_of(function);
  const GridShape shape{{config.gridDimX, config.gridDimY, config.gridDimZ},
                        {config.blockDimX, config.blockDimY, config.blockDimZ},
                        config.sharedMemBytes};
  const auto& [grid, block, shared_size] = shape;
  const auto within = [](uint64_t size, uint64_t limit) { return size >= 1 && size <= limit; };
  if (!within(grid.x, 0x7fffffff) || !within(grid.y, 0xffff) || !within(grid.z, 0xffff) ||
      !within(block.z, 64) || !within(uint64_t{block.x} * block.y * block.z, 1024) ||
      shared_size > module->dynamic_shared_limit) {
    refuse(CUDA_ERROR_INVALID_VALUE,
           "{} cannot run as ({}, {}, {}) blocks of ({}, {}, {}) threads with {} bytes of dynamic "
           "shared memory",
           module->name, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared_size);
  }
  const auto* bytes = static_cast<const std::byte*>(parameters[0]);
  return {module, shape, {bytes, bytes + module->parameter_size}};
}

struct Capture;

/// Null if the stream is not being captured.
Capture* capture_of(CUstream stream);
/// Fails, and spoils the capture, if there is one.
void forbid_in(Capture* capture, const char* call);

template <class Object>
void destroy(Object* object) {
  delete object;
}

}  // namespace tk::emulator

// cuda.h leaves these to the driver to define.

struct CUgraphNode_st {
  tk::emulator::Work work;
  std::vector<CUgraphNode> dependencies;
};

struct CUgraph_st {
  std::vector<std::shared_ptr<CUgraphNode_st>> nodes;  ///< In the order in which they were added.
};
