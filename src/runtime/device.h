#pragma once

// What the runtime asks of a device. A `Device` serves one engine, a `Module` is a straight run of
// its primitives, and a `Program` is a module at one set of sizes in one context.

#include <memory>
#include <span>
#include <string>

#include "base/log.h"
#include "format/tactic_choice.h"
#include "ir/graph.h"

namespace tk {

class DeviceWeights;
class RuntimeCache;
struct Layer;

/// A CUstream. The CPU device ignores it.
using Stream = void*;

/// Device memory, released with its last owner.
using DeviceMemory = std::shared_ptr<void>;
/// Gives `size` bytes aligned to 256, or fails.
using Allocator = std::function<DeviceMemory(size_t size)>;

struct DeviceOptions {
  Log log;
  Allocator allocator;  ///< If empty, the device's own.
  int threads = 0;      ///< For computing or compiling; 0 is one for each core.
  bool tf32 = true;
  bool cublas = true;
  bool cudnn = true;
  size_t workspace_limit = SIZE_MAX;  ///< A tactic that needs more scratch memory does not compete.
  size_t shared_limit = SIZE_MAX;     ///< Nor does one that needs more shared memory for a block.
  int max_aux_streams = 0;            ///< Beside the caller's, for layers that are independent.
  int tuning_level = 3;               ///< From 0, which times nothing, to 5, which times all.
  int max_tactics = 0;                ///< Timed for one layer. 0 leaves it to the level.
  TacticChoices tactics;              ///< These go before those of a runtime cache.
  bool streams_weights = false;  ///< Large weights stay on the host until they are given a budget.
};

/// Ranges narrower than the declared ones, by symbol.
using SymbolRanges = std::map<int, Range>;

/// When kernels are compiled for the exact sizes of a program.
enum class Specialization {
  lazy,   ///< In the background once the sizes repeat, and then timed; others serve until then.
  eager,  ///< Before the first run, with candidates timed.
  none,
};

struct ProgramOptions {
  Specialization specialization = Specialization::lazy;
  bool cuda_graphs = false;
  std::shared_ptr<RuntimeCache> cache;  ///< May be null.
  Progress progress;
  SymbolRanges
      ranges;  ///< The sizes lie in these, so the arena must fit `arena_bound_within` them.
};

/// How a GPU is to launch a run. None of it changes a result.
struct LaunchOptions {
  /// At least `Module::aux_stream_count()`. They fork from the run's stream, and rejoin it.
  std::vector<Stream> aux_streams;
  size_t persisting_size = 0;  ///< The bytes of L2 cache in which activations may persist.
  /// Names the NVTX range of each layer. If it is empty, there are none.
  std::function<std::string(const Layer&)> range_name;
};

/// The device addresses for one run. Tensors are dense, row-major and aligned to their type; one
/// without elements may be null. No output overlaps another tensor, but a cache updated in place.
struct Frame {
  std::span<const void* const> inputs;
  std::span<void* const> outputs;
  void* arena = nullptr;  ///< `Program::arena_size()` bytes, aligned to 256, with any contents.
  Stream stream = nullptr;
  /// The same object for all runs of a context. If null, everything goes on `stream`.
  const LaunchOptions* launch = nullptr;
  void* status = nullptr;  ///< The `FaultRecord`s of `runtime/fault_sites.h`. May be null.
  /// A program that keeps the calling thread calls it between kernels. It throws to end the run.
  const std::function<void()>* poll = nullptr;
};

/// A layer's use of one tensor in memory.
struct Access {
  enum class Home : uint8_t { input, output, weight, arena };
  Home home = Home::arena;
  int buffer = -1;  ///< Within a module, the same number is the same memory. -1 is a layer's own.
  int port = 0;     ///< Of an input or an output of the module.
  DType dtype = DType::f32;
  Ints shape;
  Ints order;          ///< The axes from the outermost in memory. Empty if a library packed them.
  size_t offset = 0;   ///< Of the buffer, in the arena.
  size_t size = 0;     ///< Of the whole buffer.
  size_t touched = 0;  ///< The bytes that the layer cannot avoid moving.
};

/// One launch, or one call of a library.
struct Layer {
  std::string name;    ///< The primitives in it, as in "conv+add+max".
  std::string tactic;  ///< Empty until sizes are known.
  Origin origin;
  std::vector<Type> outputs;

  // Only a program gives these four.
  std::vector<Access> reads;
  std::vector<Access> writes;
  double flops = 0;            ///< Of matmuls, convolutions and attention: two for each product.
  DType factors = DType::f32;  ///< What those products multiply.

  int stage = -1;  ///< Set by the runtime: whose module it is in. -1 for a host step.
};

/// Used by one thread at a time. It may be destroyed while its launches are in flight.
class Program {
 public:
  virtual ~Program() = default;

  /// Does not change over the program's life.
  virtual size_t arena_size() const = 0;
  /// Writes every output. On a GPU it only enqueues, and the caller may be capturing the stream.
  virtual void run(const Frame& frame) = 0;
  /// Runs `count` times in a row, on one stream. `frame_of` may be asked for any trip, more than
  /// once, and its result holds until it is asked again.
  virtual void repeat(int64_t count, const std::function<const Frame&(int64_t trip)>& frame_of) {
    for (int64_t trip = 0; trip < count; ++trip) run(frame_of(trip));
  }
  /// Blocks until the fastest kernels are compiled and chosen, using scratch memory of its own.
  virtual void tune() = 0;

  virtual std::vector<Layer> layers() const = 0;
  /// Runs, waits, and gives the milliseconds of each of `layers()`.
  virtual std::vector<float> profile(const Frame& frame) = 0;
};

/// Safe to share between threads. It must outlive its programs.
class Module {
 public:
  virtual ~Module() = default;

  /// No program needs a larger arena, given the ranges of the symbols. Nothing if there is no
  /// bound.
  virtual std::optional<size_t> arena_bound() const = 0;
  /// The same for the programs that are made with these ranges.
  virtual std::optional<size_t> arena_bound_within(const SymbolRanges& /*ranges*/) const {
    return arena_bound();
  }
  virtual int aux_stream_count() const { return 0; }
  virtual std::vector<Layer> layers() const = 0;
  /// `bindings` has every symbol in the graph, and meets the requirements of its nodes.
  virtual std::unique_ptr<Program> program(const Bindings& bindings,
                                           const ProgramOptions& options) const = 0;
};

enum class Direction { to_device, to_host, within_device };

/// Safe to share between threads. It must outlive its modules.
class Device {
 public:
  virtual ~Device() = default;

  /// For people, as in "NVIDIA H100 80GB HBM3".
  virtual std::string name() const = 0;
  /// Whether device addresses are host addresses.
  virtual bool is_host() const = 0;

  virtual DeviceMemory allocate(size_t size) = 0;
  /// Host memory that kernels can write too.
  virtual std::shared_ptr<void> allocate_shared(size_t size) {
    return std::make_shared<int64_t[]>(size / sizeof(int64_t) + 1);
  }
  /// In stream order. Host memory may be read or reused as soon as this returns.
  virtual void copy(void* to, const void* from, size_t size, Direction direction,
                    Stream stream) = 0;
  /// A stream of the caller's own, destroyed with its last owner.
  virtual std::shared_ptr<void> create_stream() = 0;
  virtual void synchronize(Stream stream) = 0;
  /// Whether the caller is recording the stream into a CUDA graph.
  virtual bool is_capturing(Stream /*stream*/) const { return false; }
  /// Calls `enqueue` `count` times, waits, and gives the device's milliseconds for each.
  virtual std::vector<float> time(int count, const std::function<void()>& enqueue,
                                  Stream stream) = 0;

  /// Plans a graph without host steps, whose inputs may have any expressions as sizes, and puts its
  /// weights on the device. Modules share the weights that they have in common.
  virtual std::unique_ptr<Module> load(std::shared_ptr<const Graph> graph) = 0;
  /// The bytes of device memory that weights take.
  virtual size_t weight_size() const = 0;
  /// Null if they can be neither replaced nor streamed.
  virtual DeviceWeights* weights() { return nullptr; }
};

}  // namespace tk
