#pragma once

#include <memory>
#include <optional>
#include <string>

#include "runtime/device.h"

namespace tk::api {

struct DeviceChoice {
  enum class Kind { automatic, cuda, cpu };
  Kind kind = Kind::automatic;
  std::optional<int> ordinal;
};

/// Reads "auto", "cpu", "cuda" or "cuda:N". An empty name stands for KILN_DEVICE, or else "auto".
DeviceChoice choose_device(const std::string& name);

/// Who allocates the inputs and outputs. A caller that has a GPU puts them there, where the CPU
/// cannot read them, so for such a caller `auto` must not fall back.
enum class Buffers { ours, callers };

/// Warns, once in a process, if `auto` falls back to the CPU.
std::shared_ptr<Device> open_device(const DeviceChoice& choice, const DeviceOptions& options,
                                    Buffers buffers);

/// Records a CUevent in a stream of the GPU.
void record_event(void* event, Stream stream);

}  // namespace tk::api
