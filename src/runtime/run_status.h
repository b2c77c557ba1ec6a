#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/error.h"
#include "runtime/engine.h"

namespace tk {

/// What went wrong in the runs since the status was last taken.
struct Faults {
  std::vector<int> overflows;  ///< Their sites, in the order of the nodes.
  std::optional<Error> error;  ///< Of the first check that failed.

  bool empty() const { return overflows.empty() && !error; }
};

/// One context's `FaultRecord`s. They lie in host memory that kernels write only on a fault, so a
/// run without one pays no copy, and a captured graph reports as any other run does.
class RunStatus {
 public:
  RunStatus(const Engine& engine, bool ignores_overflow);

  /// Null if the engine has nothing to report.
  void* address() const { return memory_.get(); }
  /// Whether a kernel has reported since the last `collect`. Runs may be in flight.
  bool is_raised() const;
  /// Reads and clears the records, which no run may be writing. Says whether there are faults.
  bool collect();
  /// All that has been collected.
  Faults take() { return std::exchange(faults_, {}); }

 private:
  FaultRecord* records() const { return static_cast<FaultRecord*>(memory_.get()); }

  const std::vector<FaultSite>& sites_;
  bool ignores_overflow_;
  std::shared_ptr<void> memory_;
  Faults faults_;
};

}  // namespace tk
