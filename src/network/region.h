#pragma once

#include <functional>
#include <unordered_map>

#include "base/flat_map.h"
#include "network/clamped_ends.h"
#include "network/decisions.h"
#include "network/network.h"
#include "network/shape_arithmetic.h"

namespace tk {

/// A graph while it is being made: the top level, a branch or a loop's body.
class Region {
 public:
  explicit Region(ShapeArithmetic::InputRanges ranges);
  /// A subgraph of `outer`.
  explicit Region(Region* outer);

  Graph& graph() const { return *graph_; }
  const std::shared_ptr<Graph>& shared_graph() const { return graph_; }
  ShapeArithmetic& arithmetic() { return arithmetic_; }
  ClampedEnds& clamped_ends() { return clamped_ends_; }

  /// A value of this graph or of one around it, as a value of this one. What is known before the
  /// run is made anew, and the rest becomes a new input.
  Value import(Value value);
  /// Makes a value of the outer graph an input, unless it is one already.
  Value take_argument(Value outer);
  /// The values of the outer graph that became inputs, in the order of those.
  const Values& arguments() const { return arguments_; }
  /// None if the tensor is not a weight.
  Value weights(const NetworkTensor& tensor);
  /// As `LowerOptions::weights`, for this region and those made inside it.
  using Substitute = std::function<const Tensor*(const NetworkTensor&)>;
  void substitute_weights(Substitute substitute) { substitute_ = std::move(substitute); }

  /// For a lowering whose ranks depend on a condition: its value in the case that is being lowered.
  /// Gives nothing where cases cannot be told apart, as on a size that changes from trip to trip.
  std::optional<bool> decide(const Dim& condition);
  /// Makes this region a case, whose subgraphs share its decisions.
  void set_decisions(Decisions* decisions) { decisions_ = decisions; }

 private:
  Region* outer_ = nullptr;
  std::shared_ptr<Graph> graph_;
  size_t outer_symbols_ = 0;  ///< How many there were before this region.
  Decisions* decisions_ = nullptr;
  ShapeArithmetic arithmetic_;
  ClampedEnds clamped_ends_;
  Values arguments_;
  std::unordered_map<int, Value> inputs_;  ///< By the id of the outer value, as is `imported_`.
  std::unordered_map<int, Value> imported_;
  FlatMap<const NetworkTensor*, Value> weights_;
  Substitute substitute_;
};

/// One trip of a loop that a lowering makes.
struct Trip {
  Region& region;
  Value index;
  Values carried;

  /// A value from outside the loop.
  Value operator[](Value outer) const { return region.import(outer); }
  /// What `outer` holds for this trip along its first axis.
  Value row(Value outer) const;
};

/// Runs `body` `count` times. It gives the next carried values, whose shapes stay the same, and
/// then values to stack along a new first axis; the results are in that order too.
Values repeat(Region& region, const Dim& count, const Values& carried,
              const std::function<Values(const Trip&)>& body);

}  // namespace tk
