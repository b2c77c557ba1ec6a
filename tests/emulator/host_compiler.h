#pragma once

#include "cuda/jit/compiler.h"

namespace tk::emulator {

/// Builds a kernel into a shared library, and gives its path as the module's image. Libraries are
/// kept from run to run in KILN_EMULATOR_CACHE, or else in the build folder.
const cuda::Compiler& host_compiler();

/// The files of `device/`. They take the place of the kernel headers of the same names.
std::span<const cuda::KernelHeader> device_headers();

}  // namespace tk::emulator
