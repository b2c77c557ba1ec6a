#pragma once

// A GPU made of host code, for testing the CUDA device where there is no card. It compiles the real
// kernel source with the host's compiler, and runs each block's threads as fibers.
//
// Every access that a kernel makes is checked for bounds and alignment, and fresh device and shared
// memory is filled with NaNs. A fault fails the launch with a message that names the kernel and the
// thread. Work runs as it is enqueued, so a missing dependency between streams goes unnoticed.

#include <cstddef>

namespace tk::emulator {

/// Threads run one at a time from barrier to barrier, so a race shows in one order or the other.
enum class ThreadOrder {
  forward,
  reverse,      ///< Blocks too.
  alternating,  ///< Changes from block to block, and from launch to launch.
};

struct Options {
  int capability = 80;  ///< Or 75.
  int multiprocessors = 4;
  ThreadOrder order = ThreadOrder::alternating;
  bool kernels_patch_graphs = true;  ///< As from CUDA 12.4 on.
};

/// Puts the emulator in place of the CUDA driver and NVRTC. May be called again with other options.
/// KILN_EMULATOR_ORDER=forward|reverse overrides the order.
void install(const Options& options = {});
/// Gives the system's driver and NVRTC back. Nothing made on the emulator may still be alive.
void uninstall();

/// What has happened since the process began.
struct Counters {
  size_t kernels_run = 0;         ///< Launched directly or by a graph.
  size_t kernels_persisting = 0;  ///< Of those, the ones with a window of persisting accesses.
  size_t graphs_instantiated = 0;
  size_t graphs_launched = 0;
  size_t nodes_patched = 0;
  size_t modules_loaded = 0;
  size_t allocations = 0;
  size_t synchronizations = 0;
};
Counters counters();

}  // namespace tk::emulator
