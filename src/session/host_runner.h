#pragma once

#include <memory>
#include <vector>

#include "kiln/enqueue.h"
#include "runtime/context.h"
#include "session/stream_order.h"

namespace tk::api {

/// The input's position. Fails with the names that there are.
int input_named(const Engine& engine, const std::string& name);

/// A context with a stream and buffers of its own, which runs on host tensors. The buffers only
/// grow, so their addresses settle and a CUDA graph replays unpatched. For one thread at a time.
class HostRunner {
 public:
  /// `ordinal` is what the engine's device was opened with.
  HostRunner(const std::shared_ptr<const Engine>& engine, const ContextOptions& options,
             std::optional<int> ordinal = {});

  /// Checks the inputs, chooses a profile, and puts them where the device reads them. They must
  /// outlive the runs that follow.
  void set_inputs(const kiln::Tensors& inputs);
  /// The same for inputs that may be on the device. What follows happens on `stream`, if given.
  void set_inputs(const std::vector<kiln::InputView>& inputs, std::optional<Stream> stream);
  void enqueue() { context_.enqueue(stream()); }
  /// Waits, and gives the outputs.
  kiln::Tensors run();
  /// Waits, and writes the outputs to the caller's host memory.
  void run_into(const kiln::OutputMemory& memory);
  /// Waits for the runs that were only enqueued, and fails by their faults.
  void synchronize();
  /// Writes the outputs to the caller's device memory, which may be that of an input.
  void enqueue_into(const kiln::OutputMemory& memory);
  /// Those of the latest `enqueue`, once it has finished.
  kiln::Tensors read_outputs();
  /// Repeats the latest run on memory that is full of NaNs, so that a value which the kernels fail
  /// to write, or read too early, cannot be right from before.
  kiln::Tensors rerun_afresh();
  /// Needs the inputs.
  void tune();

  Context& context() { return context_; }
  Stream stream() const { return stream_; }
  std::optional<int> gpu() const { return order_.gpu(); }
  /// The bytes of the latest inputs and outputs.
  size_t io_size() const;

 private:
  struct Slot {
    DeviceMemory memory;
    size_t capacity = 0;
    Ints shape;
    void* lent = nullptr;  ///< The caller's device memory, which serves until the next inputs.
  };

  void begin(Stream stream);
  void place(std::vector<Tensor> inputs);
  void* reserve(int port, size_t size);
  void run_in_order();
  size_t size_of(int port) const;
  bool is_direct(int port) const;
  void* ask(const kiln::OutputMemory& memory, int port) const;
  void lend_direct_outputs(const kiln::OutputMemory& memory);
  void copy_output(const kiln::OutputMemory& memory, int port, Direction direction);
  /// Takes a copy of each input that an output would overwrite, unless it updates it in place.
  void protect_inputs();

  const Engine& engine_;
  Device& device_;
  // The context keeps the device alive, so it must be the last to go.
  Context context_;
  std::shared_ptr<void> own_stream_;
  Stream stream_;
  StreamOrder order_;
  std::vector<Slot> slots_;
  std::vector<std::optional<size_t>> updated_inputs_;  ///< By output.
  std::vector<Tensor> inputs_;
  kiln::Tensors views_;  ///< Owns the host's copies of shape inputs that came on the device.
};

}  // namespace tk::api
