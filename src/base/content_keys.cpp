#include "base/content_keys.h"

#include "base/pages.h"

namespace tk {
namespace {

bool are_equal(std::string_view a, std::string_view b) {
  bool equal = a.size() == b.size();
  read_and_release(a, [&](std::string_view part) {
    if (!equal) return;
    read_and_release(b.substr(part.data() - a.data(), part.size()), [&](std::string_view other) {
      equal = equal && other == a.substr(other.data() - b.data(), other.size());
    });
  });
  return equal;
}

}  // namespace

Digest ContentKeys::of(std::string_view bytes) {
  constexpr size_t kLeastSampled = 256 << 10;
  constexpr size_t kSampleSize = 256;
  if (bytes.size() < kLeastSampled) return digest(bytes);
  uint64_t samples = bytes.size();
  for (const size_t start : {size_t{0}, bytes.size() / 2, bytes.size() - kSampleSize})
    samples = hash_combine(samples, digest(bytes.substr(start, kSampleSize)).low);
  const auto [first, is_new] = first_with_samples_.emplace(samples, bytes);
  return is_new || are_equal(first->second, bytes) ? Digest{samples, 0} : digest(bytes);
}

}  // namespace tk
