#pragma once

#include <memory>
#include <vector>

#include "kiln/tensor.h"
#include "runtime/context.h"

namespace tk::api {

/// The input's position. Fails with the names that there are.
int input_named(const Engine& engine, const std::string& name);

/// A context with a stream and buffers of its own, which runs on host tensors. The buffers only
/// grow, so their addresses settle and a CUDA graph replays unpatched. For one thread at a time.
class HostRunner {
 public:
  HostRunner(const std::shared_ptr<const Engine>& engine, const ContextOptions& options);

  /// Checks the inputs, chooses a profile, and puts them where the device reads them. They must
  /// outlive the runs that follow.
  void set_inputs(const kiln::Tensors& inputs);
  void enqueue() { context_.enqueue(stream()); }
  /// Those of the latest run, once it has finished.
  kiln::Tensors read_outputs();
  /// Needs the inputs.
  void tune();

  Context& context() { return context_; }
  Stream stream() const { return stream_.get(); }
  /// The bytes of the latest inputs and outputs.
  size_t io_size() const;

 private:
  struct Slot {
    DeviceMemory memory;
    size_t capacity = 0;
    Ints shape;
  };

  void* reserve(int port, size_t size);

  const Engine& engine_;
  Device& device_;
  // The context keeps the device alive, so it must be the last to go.
  Context context_;
  std::shared_ptr<void> stream_;
  std::vector<Slot> slots_;
  std::vector<Tensor> inputs_;
};

}  // namespace tk::api
