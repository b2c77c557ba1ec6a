#pragma once

#include <memory>
#include <string>
#include <vector>

#include "emulator/device/machine.cuh"
#include "emulator/memory_map.h"

namespace tk::emulator {

/// A kernel that the host's compiler has built into a shared library, loaded.
struct KernelModule {
  std::shared_ptr<void> library;
  std::string name;
  void (*entry)(const void* parameter) = nullptr;
  const kiln_emulator::Machine** machine = nullptr;
  size_t parameter_size = 0;

  std::vector<Region> regions;  ///< Its constants and its `__shared__` variables.
  size_t static_shared_size = 0;
  size_t dynamic_shared_limit = 0;
};

/// The shared memory that a kernel has unless it asks for more.
constexpr size_t kDefaultSharedLimit = size_t{48} << 10;

KernelModule load_module(const std::string& path);

}  // namespace tk::emulator
