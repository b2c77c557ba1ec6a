#pragma once

#include <deque>
#include <span>
#include <vector>

#include "runtime/context.h"
#include "runtime/context_memory.h"
#include "runtime/debug_tensors.h"
#include "runtime/program_cache.h"
#include "runtime/run_status.h"
#include "runtime/schedule.h"

namespace tk {

/// Where the caller keeps an input, or wants an output.
struct Endpoint {
  void* address = nullptr;
  OutputAllocator allocator;
};

/// Carries out an engine's schedule for one context.
class Executor {
 public:
  Executor(const Engine& engine, const ContextOptions& options);

  ContextMemory& memory() { return memory_; }
  DebugTensors& debug_tensors() { return debug_tensors_; }
  LaunchOptions& launch_options() { return launch_options_; }
  RunStatus& status() { return status_; }
  void set_poll(std::function<void()> poll) { poll_ = std::move(poll); }
  /// The one that it last took up, which the engine may have replaced since.
  const Schedule& schedule() const { return *schedule_; }
  /// Programs are planned, and the arena is sized, for this profile from now on.
  void select_profile(int index, Stream stream);

  /// `inputs` binds what the engine's inputs give, and meets the requirements on that. There is one
  /// endpoint for each port. With `times`, it waits for each stage and records its layers there.
  /// It fails at a host step if the status has faults, since what it reads then means nothing.
  void run(const Bindings& inputs, std::span<const Endpoint> endpoints, Stream stream,
           std::vector<LayerTime>* times = nullptr);
  /// As the latest run left them, with the sizes that depended on data.
  const Bindings& bindings() const { return bindings_; }

  size_t arena_size(const Bindings& inputs);
  void tune(const Bindings& inputs);
  std::vector<Layer> layers();

 private:
  /// Tensors on their way into or out of a subgraph.
  struct Bundle {
    std::vector<HeldBuffer> buffers;
    Ints sizes;  ///< The dimensions of all of them, in order.
  };
  struct Stack;

  /// Takes up the engine's latest schedule.
  void follow_engine();
  void seed_generators(Stream stream);
  void run_steps(const Subgraph& subgraph);
  void perform(const Launch& launch, const Step& step);
  void perform(const Read& read, const Step& step);
  void perform(const Branch& branch, const Step& step);
  void perform(const Loop& loop, const Step& step);
  void perform(const Deliver& deliver, const Step& step);
  void perform(const Show& show, const Step& step);
  void perform(const Remember& remember, const Step& step);

  Bundle arguments_of(const Invocation& call) const;
  Bundle call(const Subgraph& subgraph, Bundle arguments, const Node& node);
  void take_results(const Invocation& call, Bundle results, const Node& node);
  /// Of `frame_inputs_` and `frame_outputs_`.
  Frame frame_for(int stage, const Program& program);
  /// Nothing, having run nothing, unless the loop is of the kind in `counted_loop.cpp`.
  std::optional<Bundle> run_counted(const Loop& loop, const Node& node, const Bundle& start,
                                    int64_t count);
  /// The integers from 0 on, on the device and 16 bytes apart.
  void* trip_numbers(int64_t count);
  void push(Stack& stack, const HeldBuffer& item, std::span<const int64_t> shape, const Node& node);
  void accept(const Expected& expected, int64_t actual, const Node& node);
  int64_t read(const Scalar& scalar);
  void read(void* to, Slot slot, size_t size);
  void* output_address(int output, size_t size);
  void record(int stage, const std::vector<Layer>& layers, const std::vector<float>& milliseconds);

  const Engine& engine_;
  const Schedule* schedule_ = nullptr;
  Device& device_;
  ProgramOptions options_;
  size_t cached_shapes_;
  bool is_probe_;
  std::function<void()> poll_;
  LaunchOptions launch_options_;
  std::vector<std::shared_ptr<void>> aux_streams_;  ///< For those that the caller does not give.
  ContextMemory memory_;
  DebugTensors debug_tensors_;
  RunStatus status_;
  DeviceMemory generator_states_;
  std::deque<Stage> attached_;          ///< This context's own instances of the plugins.
  std::vector<ProgramCache> programs_;  ///< For each stage.
  /// Of earlier schedules. A graph that the caller captured may refer to them.
  std::vector<ProgramCache> retired_;
  std::vector<HeldBuffer> slots_;
  Bindings bindings_;
  DeviceMemory trip_numbers_;
  int64_t trip_number_count_ = 0;

  // Of the run in progress.
  std::span<const Endpoint> endpoints_;
  Stream stream_ = nullptr;
  std::vector<LayerTime>* times_ = nullptr;
  std::vector<std::vector<size_t>> time_positions_;  ///< Of each stage's layers, in `times_`.

  // Kept only so that a launch allocates nothing.
  std::vector<const void*> frame_inputs_;
  std::vector<void*> frame_outputs_;
};

}  // namespace tk
