#pragma once

// A graph cut at its host steps into what a device can run straight through. A schedule belongs to
// an engine and never changes; an `Executor` carries it out.

#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "runtime/device.h"
#include "runtime/plugin_module.h"

namespace tk {

/// Where an executor keeps the address of a value that passes from one step to another.
using Slot = int;
using Slots = std::vector<Slot>;

/// A declared size or value, which is going to meet an actual one.
struct Expected {
  Dim dim;
  /// `dim` is a symbol that is not bound yet, and takes the value. Otherwise they must be equal.
  bool binds = false;

  /// Whether `actual` is acceptable. A symbol accepts only what lies in its range.
  bool accept(int64_t actual, Bindings& bindings) const;
  /// Fails with the reason why it was not.
  [[noreturn]] void refuse(int64_t actual, const Bindings& bindings, const Origin& origin) const;
};
using Expectations = std::vector<Expected>;

/// A count or a condition. The host computes it where it can, to avoid waiting for the device.
struct Scalar {
  std::optional<Dim> known;
  Slot slot = 0;
  DType dtype = DType::i64;
};

/// A straight run of primitives, or one plugin.
struct Stage {
  std::shared_ptr<Module> module;
  std::vector<int> symbols;  ///< Those that its sizes depend on.
  std::vector<Type> outputs;
  /// It always runs, with sizes that follow from the inputs, so it can be prepared before a run.
  bool is_certain = false;
  /// Its share of `Engine::arena_size()`. Nothing if it has no bound or depends on data.
  std::optional<size_t> arena_bound;
  const PluginModule* plugin = nullptr;  ///< `module`, if it is one.
};

struct Step;

/// The top-level graph, a branch or a loop's body.
struct Subgraph {
  /// Nothing for an argument that is not read, or that is a constant and became part of the stages.
  std::vector<std::optional<Slot>> inputs;
  Expectations input_sizes;                      ///< The dimensions of all inputs, in order.
  std::vector<const Requirement*> requirements;  ///< Those that can be checked on entry.
  std::vector<Step> steps;
  Scalar proceed;  ///< Of a loop's body, where it is left out of `outputs`.
  Slots outputs;
  std::vector<Type> output_types;
};

struct Launch {
  struct Result {
    Slot slot;
    std::optional<int> output;  ///< The engine's output that it is written straight into.
  };
  int stage;
  Slots inputs;
  std::vector<Result> results;
};

struct Read {
  Slot slot;
  Expectations values;
};

/// What a branch and a loop have in common.
struct Invocation {
  std::vector<std::optional<Slot>> arguments;
  Dims argument_sizes;
  Slots results;
  Expectations result_sizes;
};

struct Branch : Invocation {
  Scalar condition;
  Subgraph then_subgraph;
  Subgraph else_subgraph;
};

/// The first `carried` arguments and results are the carried values.
struct Loop : Invocation {
  Scalar limit;
  Scalar proceed;
  size_t carried = 0;
  Subgraph body;
};

/// Copies the result of a branch or a loop into one of the engine's outputs.
struct Deliver {
  Slot slot;
  int output;
};

/// Offers a tensor to the debug listener.
struct Show {
  Slot slot;
  const Node* node;
};

/// Makes the value that a `draw` has just given the one that its next follows from.
struct Remember {
  Slot drawn;
  Slot state;
};

struct Step {
  std::variant<Launch, Read, Branch, Loop, Deliver, Show, Remember> action;
  const Node* node = nullptr;                    ///< Of a step at which the host waits.
  std::vector<const Requirement*> requirements;  ///< Those whose last symbol it binds.
  Slots releases;                                ///< Those that no later step reads.
};

/// The elements of a shape input, which are read from host memory before a run.
struct ShapeRead {
  int input;
  Expectations values;
  const Node* node;
};

/// A `draw` goes from one value to the next on the device, so that a captured graph does too.
struct Generator {
  Slot state;  ///< Of one uint64 that lasts as long as the context.
  std::optional<int64_t> seed;
};

struct Schedule {
  Subgraph main;
  std::vector<ShapeRead> shape_reads;
  std::vector<Stage> stages;
  std::vector<const Node*> debug_nodes;
  std::vector<Generator> generators;
  int slot_count = 0;
  bool is_widened = false;  ///< It has replaced the schedule whose arena size the caller was told.
};

/// Loads the stages onto the device. A graph without host steps gives one. The schedule points into
/// `graph`. Fails if a symbol is used where nothing has bound it. The caller gives the shapes
/// of `inputs`, which are the graph's own unless a format has changed those.
Schedule make_schedule(const Graph& graph, const Values& inputs, Device& device,
                       const PluginLoader& plugins = {});
/// The same for a widened form of the graph of `earlier`, whose plugins it shares.
Schedule make_schedule(const Graph& graph, const Values& inputs, Device& device,
                       const Schedule& earlier);

/// The host steps, and between them what `layers_of` gives for each stage.
std::vector<Layer> list_layers(const Subgraph& subgraph,
                               const std::function<std::vector<Layer>(int stage)>& layers_of);

/// What completes "it must be": "3", "at least 1", "from 1 to 8".
std::string describe_range(Range range);

/// Fails with `Fault::invalid_argument` and the explanation of the first one that does not hold.
void check_requirements(std::span<const Requirement* const> requirements, const Bindings& bindings);

}  // namespace tk
