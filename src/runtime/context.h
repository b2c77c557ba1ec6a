#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "runtime/engine.h"

namespace tk {

class DebugTensors;

enum class ArenaStrategy {
  reserved,     ///< `Engine::arena_size()` bytes, allocated with the context.
  per_profile,  ///< Enough for the selected profile, allocated as it is selected.
  on_demand,    ///< Grown when a shape needs more.
  caller,       ///< Given through `Context::set_arena`.
};

struct ContextOptions {
  ArenaStrategy arena = ArenaStrategy::reserved;
  ProgramOptions programs;
  /// How many sets of sizes keep their programs. The least recently used goes first.
  size_t cached_shapes = 128;
  /// Told of a widening, and of a fault that is still unreported as the context goes.
  Log log;
  /// For an analysis, which compares runs: an overflow is left as it is, and every run draws the
  /// same random numbers.
  bool is_probe = false;
};

/// Supplies an output's memory once its size is known. Both are called in each run, before
/// `enqueue` returns: once, but for `allocate` if an overflow makes the run start again.
struct OutputAllocator {
  /// Gives device memory, or null on failure. `size` is never 0.
  std::function<void*(size_t size, Stream stream)> allocate;
  /// May be empty.
  std::function<void(const Ints& shape)> notify_shape;
};

struct LayerTime {
  Layer layer;
  float milliseconds = 0;  ///< Summed over the trips of a loop.
};

/// The state of one sequence of runs, used by one thread at a time. `port` is a position in
/// `Engine::ports()`. A call that fails leaves the context usable.
class Context {
 public:
  explicit Context(std::shared_ptr<const Engine> engine, const ContextOptions& options = {});
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  const Engine& engine() const;

  /// Starts at 0. A change forgets the input shapes. Memory that earlier runs used may be released
  /// once `stream` is idle.
  void select_profile(int index, Stream stream = nullptr);
  int selected_profile() const;

  /// Fails on a wrong rank or a size outside the profile. An input that the profile allows only one
  /// shape needs no call.
  void set_input_shape(int port, std::span<const int64_t> shape);
  /// A device address, or a host address for a shape tensor. Null unsets it.
  void set_address(int port, const void* address);
  const void* address(int port) const;
  /// It takes precedence over the output's address. An empty one unsets it.
  void set_output_allocator(int port, OutputAllocator allocator);

  /// The inputs that still need a shape, and the shape inputs that still need an address.
  std::vector<int> unspecified_inputs() const;
  /// Fails if an input is unspecified, if two disagree, or if the model cannot take their sizes.
  void check_shapes();
  /// Checks the shapes, and writes each shape output that has an address. A run does this too.
  void infer_shapes();
  /// -1 for a size that is not known yet. Those that depend on data are known from the end of a run
  /// until the inputs' shapes change. For an output, once no input is unspecified, it fails as
  /// `check_shapes` does.
  Ints shape(int port);
  /// The most bytes that an output takes with these input shapes, or within the profiles while an
  /// input is unspecified. Nothing if there is no bound.
  std::optional<size_t> max_output_size(int port);

  /// What the arena must hold for these input shapes.
  size_t arena_size();
  /// The caller's memory, aligned to 256, replaces the context's own. Null unsets it.
  void set_arena(void* memory, size_t size);
  /// For what the engine's arena size leaves out. A run that uses it waits, and frees all of it. If
  /// it is empty, the device allocates.
  void set_temporary_allocator(Allocator allocator);

  DebugTensors& debug_tensors() const;
  /// The context supplies the auxiliary streams that these lack.
  LaunchOptions& launch_options();

  /// Called before each subgraph runs, and between the CPU's kernels. It throws to end the run.
  void set_poll(std::function<void()> poll);

  /// For an engine that `is_capturable` and shapes that it has seen, this allocates nothing, takes
  /// no shared lock and does not wait. On the CPU it is `run`.
  ///
  /// A fault that a kernel reports afterwards fails the first call that sees it, which then does
  /// not run. If it is an overflow, the engine has been widened by then.
  void enqueue(Stream stream);
  /// Waits, and so fails by its own faults. After an overflow it widens the engine and runs again.
  void run(Stream stream);
  /// Waits, and fails by the faults of the runs that were only enqueued.
  void synchronize(Stream stream);
  /// Runs, waits, and gives the layers that ran.
  std::vector<LayerTime> profile(Stream stream);
  /// Chooses the fastest kernels for these input shapes. Where there are host steps, the work after
  /// them is tuned at the sizes of the latest run.
  void tune();
  /// `Engine::layers()`, with tactics and sizes where the latest run or `tune` settled them.
  std::vector<Layer> layers() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tk
