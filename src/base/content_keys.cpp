#include "base/content_keys.h"

namespace tk {

Digest ContentKeys::of(std::string_view bytes) {
  constexpr size_t kLeastSampled = 256 << 10;
  constexpr size_t kSampleSize = 256;
  if (bytes.size() < kLeastSampled) return digest(bytes);
  uint64_t samples = bytes.size();
  for (const size_t start : {size_t{0}, bytes.size() / 2, bytes.size() - kSampleSize})
    samples = hash_combine(samples, digest(bytes.substr(start, kSampleSize)).low);
  const auto [first, is_new] = first_with_samples_.emplace(samples, bytes);
  return is_new || first->second == bytes ? Digest{samples, 0} : digest(bytes);
}

}  // namespace tk
