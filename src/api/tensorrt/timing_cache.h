#pragma once

#include "boundary/reporter.h"
#include "kiln/trt/timing_cache.h"
#include "runtime/runtime_cache.h"

namespace tk::api {

/// For the caller to delete. Fails if the bytes are not a cache.
nv::ITimingCache* new_timing_cache(const void* blob, size_t size, const Reporter& creator);

/// The entries, which may outlive their handle.
std::shared_ptr<RuntimeCache> entries_of(const nv::ITimingCache& cache);

}  // namespace tk::api
