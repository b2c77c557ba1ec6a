#include "base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/pages.h"
#include "base/text.h"

namespace tk {
namespace {

/// All of a model's weights are hashed, which must not bring them into memory all at once.
XXH128_hash_t hash_in_parts(std::string_view bytes) {
  XXH3_state_t state{};
  XXH3_128bits_reset(&state);
  read_and_release(
      bytes, [&](std::string_view part) { XXH3_128bits_update(&state, part.data(), part.size()); });
  return XXH3_128bits_digest(&state);
}

}  // namespace

Digest digest(std::string_view bytes) {
  constexpr size_t kLarge = 2 << 20;
  const XXH128_hash_t hash =
      bytes.size() < kLarge ? XXH3_128bits(bytes.data(), bytes.size()) : hash_in_parts(bytes);
  return {hash.low64, hash.high64};
}

std::string to_string(const Digest& digest) {
  return str("{:016x}{:016x}", digest.high, digest.low);
}

}  // namespace tk
