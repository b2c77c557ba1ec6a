#include "runtime/run_status.h"

#include <algorithm>
#include <atomic>

#include "ir/index_check.h"

namespace tk {

RunStatus::RunStatus(const Engine& engine, bool ignores_overflow)
    : sites_(engine.fault_sites()), ignores_overflow_(ignores_overflow) {
  if (sites_.empty()) return;
  memory_ = engine.device().allocate_shared(sites_.size() * sizeof(FaultRecord));
  std::uninitialized_fill_n(records(), sites_.size(), FaultRecord());
}

bool RunStatus::is_raised() const {
  return memory_ && std::atomic_ref(records()->is_set).load(std::memory_order_acquire) != 0;
}

bool RunStatus::collect() {
  if (!is_raised()) return !faults_.empty();
  records()[0] = {};
  for (int site = 1; site < std::ssize(sites_); ++site) {
    const FaultRecord record = std::exchange(records()[site], {});
    if (record.is_set == 0) continue;
    const auto& [origin, check] = sites_[site];
    if (!check && !ignores_overflow_) faults_.overflows.push_back(site);
    if (check && !faults_.error)
      faults_.error = index_error(origin, *check, record.index, record.size);
  }
  return !faults_.empty();
}

}  // namespace tk
