#pragma once

// The places at which a kernel can report a fault: each `check_index`, and each node of the model
// that the build lowered to float16. They are numbered from 1 as an engine loads. A kernel is given
// the number, and writes that record of the run's status.

#include <functional>
#include <optional>

#include "ir/graph.h"

namespace tk {

/// `cuda/kernels/faults.cuh` has the same. Record 0 is set with any other.
struct FaultRecord {
  int64_t is_set = 0;
  int64_t index = 0;  ///< What failed a check,
  int64_t size = 0;   ///< and against what.
};

struct FaultSite {
  Origin origin;
  std::optional<Attributes> check;  ///< Of a `check_index`. Otherwise the fault is an overflow.
};

/// `graph` with the attribute "site" on each check, and `Source::overflow_site` set. `sites` gets
/// them by number, in the order of the nodes, and stays empty if there are none.
std::shared_ptr<const Graph> number_fault_sites(std::shared_ptr<const Graph> graph,
                                                std::vector<FaultSite>& sites);

/// The site of a float16 node that can give an infinity for finite operands, or else 0.
int overflow_site(const Node& node);
/// Whether the primitive's results are small whatever its operands are.
bool is_bounded(Op op);
/// The site that answers for rounding `value` to float16 as it is stored, or 0 if that is always
/// safe. A kernel keeps float32's range for the values that it `computes` itself, but a cast
/// rounds, and answers for itself.
int store_site(Value value, const std::function<bool(Value)>& computes);

}  // namespace tk
