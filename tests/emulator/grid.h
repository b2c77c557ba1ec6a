#pragma once

#include "emulator/emulator.h"
#include "emulator/kernel_module.h"

namespace tk::emulator {

struct GridShape {
  kiln_emulator::Dim3 grid{};
  kiln_emulator::Dim3 block{};
  size_t shared_size = 0;
};

/// Runs every block to its end on this thread, or throws a `Failure`. One call at a time.
void run_grid(const KernelModule& kernel, const GridShape& shape, const void* parameter,
              const MemoryMap& memory, ThreadOrder order);

/// What a kernel asks of the driver; see `Machine`.
bool set_node_parameter(void* node, size_t offset, const void* value, size_t size);
bool set_node_grid(void* node, kiln_emulator::Dim3 grid);

}  // namespace tk::emulator
