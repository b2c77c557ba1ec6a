#pragma once

#include "kiln/trt/serialization.h"

namespace nvinfer1 {

/// Stands for layers of one form, at one size, on one kind of GPU.
struct TimingCacheKey {
  uint8_t data[16];
};

struct TimingCacheValue {
  uint64_t tacticHash;  ///< The verbose log gives that of each tactic that is timed.
  float timingMSec;
  static constexpr uint64_t kINVALID_TACTIC_HASH = UINT64_MAX;
};

/// The tactics that timing chose, and the kernels that it compiled. Its serialized form is that of
/// an `IRuntimeCache`, so each can be made from the other. Safe to share between threads.
class ITimingCache : public INoCopy {
 public:
  ~ITimingCache() noexcept override = default;

  virtual IHostMemory* serialize() const noexcept = 0;
  /// Adds the entries whose keys are new. A key names its GPU, so caches never mismatch.
  virtual bool combine(const ITimingCache& inputCache, bool ignoreMismatch) noexcept = 0;
  virtual bool reset() noexcept = 0;

  /// The number of choices, or -1 on an error. The first `capacity` keys go into `keyBuffer`,
  /// unless that is null.
  virtual int64_t queryKeys(TimingCacheKey* keyBuffer, int64_t capacity) const noexcept = 0;
  /// An unknown key gives `kINVALID_TACTIC_HASH`.
  virtual TimingCacheValue query(const TimingCacheKey& key) const noexcept = 0;
  /// Replaces the choice for a key that is there. A time of NaN removes it.
  virtual bool update(const TimingCacheKey& key, const TimingCacheValue& value) noexcept = 0;
};

}  // namespace nvinfer1
