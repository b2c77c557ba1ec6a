#pragma once

// The one case in which a build uses a GPU: the caller has attached a timing cache.

#include "base/bytes.h"
#include "base/log.h"

namespace tk {
class Engine;
class RuntimeCache;
}  // namespace tk

namespace tk::api {

struct TimingRequest {
  std::shared_ptr<RuntimeCache> cache;  ///< Null if there is none, or the build is to ignore it.
  bool keeps_kernels = true;
  bool fails_on_miss = false;
};

using LoadEngine = std::function<std::shared_ptr<const Engine>(const Bytes&)>;

/// Times, where there is a GPU, the layers of `engine` that the cache has no choice for, and adds
/// what it finds to the cache. Gives the engine with all of the cache's choices.
Bytes add_timed_tactics(Bytes engine, const TimingRequest& request, const LoadEngine& load,
                        const Log& log, const Progress& progress);

}  // namespace tk::api
