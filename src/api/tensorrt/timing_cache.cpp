#include "api/tensorrt/timing_cache.h"

#include <bit>
#include <cmath>

#include "api/tensorrt/serialization.h"

namespace tk::api {
namespace {

using CacheKey = nv::TimingCacheKey;
using CacheValue = nv::TimingCacheValue;

constexpr CacheValue kNoValue = {CacheValue::kINVALID_TACTIC_HASH, -1};

class TimingCache final : public nv::ITimingCache {
 public:
  explicit TimingCache(const Reporter& creator) : reporter_(creator.follower("ITimingCache")) {}

  const std::shared_ptr<RuntimeCache>& entries() const { return entries_; }

  nv::IHostMemory* serialize() const noexcept override {
    return reporter_.attempt(nullptr, [&] {
      const std::string bytes = entries_->serialize();
      return new_host_memory(Bytes::copy(bytes.data(), bytes.size()));
    });
  }
  bool combine(const nv::ITimingCache& other, bool /*ignore_mismatch*/) noexcept override {
    return reporter_.succeeds([&] { entries_->merge(entries_of(other)->serialize()); });
  }
  bool reset() noexcept override {
    return reporter_.succeeds([&] { entries_->reset(); });
  }

  int64_t queryKeys(CacheKey* keys, int64_t capacity) const noexcept override {
    return reporter_.attempt(-1, [&] {
      if (capacity < 0) fail(Fault::invalid_argument, "the capacity {} is negative", capacity);
      int64_t count = 0;
      for (const auto& [key, choice] : entries_->choices()) {
        if (keys && count < capacity) keys[count] = std::bit_cast<CacheKey>(key);
        ++count;
      }
      return count;
    });
  }

  CacheValue query(const CacheKey& key) const noexcept override {
    return reporter_.attempt(kNoValue, [&] {
      const auto choice = entries_->find_choice(std::bit_cast<Digest>(key));
      return choice ? CacheValue{choice->fastest, choice->milliseconds} : kNoValue;
    });
  }

  bool update(const CacheKey& given, const CacheValue& value) noexcept override {
    return reporter_.succeeds([&] {
      const auto key = std::bit_cast<Digest>(given);
      const auto [tactic, time] = value;
      if (!entries_->find_choice(key)) fail(Fault::invalid_argument, "there is no such key");
      if (std::isnan(time)) {
        entries_->erase(key);
      } else if (time < 0 || tactic == CacheValue::kINVALID_TACTIC_HASH) {
        fail(Fault::invalid_argument, "the tactic {:#x} at {} ms is not a valid value", tactic,
             time);
      } else {
        entries_->insert(key, TacticChoice{tactic, tactic, time});
      }
    });
  }

 private:
  Reporter reporter_;
  std::shared_ptr<RuntimeCache> entries_ = std::make_shared<RuntimeCache>();
};

}  // namespace

nv::ITimingCache* new_timing_cache(const void* blob, size_t size, const Reporter& creator) {
  if (size > 0 && !blob) fail(Fault::invalid_argument, "the blob is null");
  auto cache = std::make_unique<TimingCache>(creator);
  if (size > 0) cache->entries()->merge({static_cast<const char*>(blob), size});
  return cache.release();
}

std::shared_ptr<RuntimeCache> entries_of(const nv::ITimingCache& cache) {
  return static_cast<const TimingCache&>(cache).entries();
}

}  // namespace tk::api
