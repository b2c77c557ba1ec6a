#include "provider/relay.h"

namespace provider {
namespace {

thread_local const Relay* visited = nullptr;

}  // namespace

Relay::Relay(kiln::Options options) : given_(std::move(options)), relayed_(given_) {
  relayed_.log = [this](kiln::Severity severity, const std::string& message) {
    {
      const std::lock_guard lock(mutex_);
      waiting_.emplace_back(severity, message);
    }
    if (visited == this) deliver();
  };
  if (!given_.progress) return;
  relayed_.progress = [this](const std::string& phase, int done, int total) {
    return visited != this || given_.progress(phase, done, total);
  };
}

void Relay::deliver() {
  std::unique_lock lock(mutex_);
  const auto messages = std::exchange(waiting_, {});
  lock.unlock();
  for (const auto& [severity, message] : messages) given_.log(severity, message);
}

Relay::Visit::Visit(Relay& relay) : outer_(visited) {
  relay.deliver();
  visited = &relay;
}

Relay::Visit::~Visit() { visited = outer_; }

}  // namespace provider
