#pragma once

// Runs a session on tensors that stay where they are, in the order of the caller's CUDA stream.

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kiln/kiln.h"

namespace kiln {

/// A dense row-major input in the caller's memory, aligned to its element type.
struct InputView {
  std::string name;
  DataType type = DataType::float32;
  Shape shape;
  const void* data = nullptr;
  bool on_gpu = false;  ///< On the session's GPU. One on the host is copied there, which waits.
};

/// Gives the memory for `Session::outputs()[output]`, or null to fail the run. It is called
/// once for each output, also for one without elements, and must not use the session. It may
/// give an input's memory: a cache is then updated in place, and any other input is copied first.
using OutputMemory = std::function<void*(size_t output, const Shape& shape)>;

/// The ordinal of the session's GPU. Nothing on the CPU, where device memory is host memory.
KILN_API std::optional<int> gpu_of(const Session& session);

/// Reads the inputs and writes the outputs, to device memory, in the order of `stream`, a
/// `cudaStream_t`, and waits only where the host needs a value. A session's runs never overlap,
/// whatever their streams. What goes wrong on the GPU afterwards fails a later call, once.
KILN_API Status enqueue(const Session& session, const std::vector<InputView>& inputs,
                        const OutputMemory& outputs, void* stream);
KILN_API Status enqueue(const Session& session, const std::vector<InputView>& inputs,
                        const OutputMemory& outputs, void* stream, const RunLimits& limits);

/// Waits for the runs that were enqueued, and fails if one of them went wrong on the GPU.
KILN_API Status synchronize(const Session& session);

/// Reads the inputs in the same way, but waits, and gives the outputs on the host. Without a stream
/// it uses the session's own.
KILN_API Result<Tensors> run(const Session& session, const std::vector<InputView>& inputs,
                             std::optional<void*> stream);
KILN_API Result<Tensors> run(const Session& session, const std::vector<InputView>& inputs,
                             std::optional<void*> stream, const RunLimits& limits);

/// Runs on the session's own stream, and waits. It writes to the host memory that `outputs` gives.
KILN_API Status run_into(const Session& session, const std::vector<InputView>& inputs,
                         const OutputMemory& outputs);

/// `Session::tune` for such inputs.
KILN_API Status tune(const Session& session, const std::vector<InputView>& inputs,
                     std::optional<void*> stream);
KILN_API Status tune(const Session& session, const std::vector<InputView>& inputs,
                     std::optional<void*> stream, const RunLimits& limits);

}  // namespace kiln
