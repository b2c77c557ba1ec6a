#include "cuda/compile/launchers.h"

#include <algorithm>

#include "base/error.h"

namespace tk::cuda {

std::unique_ptr<Launcher> Launchers::make() const {
  Executable executable(plan_.environment(), plan_.plan(), tactics_, plan_.result_counts(),
                        plan_.streams().count == 1);
  return std::make_unique<Launcher>(plan_.environment(), std::move(executable), plan_.streams(),
                                    patching_);
}

void Launchers::record(const Bindings& sizes, const Bindings& largest, const JitOptions& jit) {
  // The host patches fewer nodes than these as quickly as it sends a table.
  constexpr size_t kFewestSteps = 8;
  const auto record_spare = [&] {
    spare_ = make();
    spare_->record(sizes, largest);
  };
  if (patching_.sizes_vary && tactics_.size() >= kFewestSteps) {
    try {
      patching_.on_device = PatchTable::kernel(plan_.environment(), jit);
      return record_spare();
    } catch (const Error&) {
      patching_.on_device = {};  // The driver or NVRTC is too old for that.
    }
  }
  record_spare();
}

std::shared_ptr<Launcher> Launchers::lend(const LaunchOptions* context) {
  std::unique_lock lock(mutex_);
  if (const auto found = lent_.find(context); found != lent_.end()) {
    if (auto shared = found->second.lock()) return shared;
  }
  std::unique_ptr<Launcher> launcher;
  if (spare_of_ == nullptr || spare_of_ == context) launcher = std::move(spare_);
  lock.unlock();
  if (!launcher) launcher = make();
  if (context == nullptr) return launcher;

  const auto take_back = [context, owner = weak_from_this()](Launcher* done) {
    std::unique_ptr<Launcher> returned(done);
    const std::shared_ptr<Launchers> launchers = owner.lock();
    if (!launchers) return;
    const std::scoped_lock lock(launchers->mutex_);
    launchers->spare_.swap(returned);
    launchers->spare_of_ = context;
  };
  std::shared_ptr<Launcher> shared(launcher.release(), take_back);
  lock.lock();
  std::erase_if(lent_, [](const auto& entry) { return entry.second.expired(); });
  lent_[context] = shared;
  return shared;
}

}  // namespace tk::cuda
