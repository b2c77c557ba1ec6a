#pragma once

// What the parts of the emulated driver share: `device_calls.cpp` has contexts, memory and modules,
// `stream_calls.cpp` what is enqueued or captured, and `graph_calls.cpp` graphs.

#include <mutex>

#include "cuda/driver/driver.h"
#include "emulator/emulator.h"
#include "emulator/failure.h"
#include "emulator/kernel_module.h"

namespace tk::emulator {

struct DriverState {
  std::mutex mutex;  ///< Held throughout every call.
  Options options;
  Counters counters;
  MemoryMap memory;
  size_t allocated = 0;
  /// By handle. A module and its one function have the same.
  std::map<const void*, std::shared_ptr<KernelModule>> modules;
};

DriverState& state();

void add_device_calls(cuda::Driver& table);
void add_stream_calls(cuda::Driver& table);
void add_graph_calls(cuda::Driver& table);

void require_context();
const std::shared_ptr<KernelModule>& module_of(const void* handle);
/// For a call that a stream capture forbids unless this thread's capture mode is relaxed.
void require_no_strict_capture(const char* call);

inline void* pointer_to(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

/// Keeps the message for `cuGetErrorString`, and gives the code.
CUresult report(const Failure& failure);

template <auto Function>
struct Call;

/// Makes a driver function of one that throws.
template <class... Arguments, void (*Function)(Arguments...)>
struct Call<Function> {
  static CUresult entry(Arguments... arguments) {
    const std::scoped_lock lock(state().mutex);
    try {
      Function(arguments...);
      return CUDA_SUCCESS;
    } catch (const Failure& failure) {
      return report(failure);
    }
  }
};

template <auto Function>
constexpr auto call = &Call<Function>::entry;

}  // namespace tk::emulator
