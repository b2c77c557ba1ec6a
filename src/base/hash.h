#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

namespace tk {

/// A 128-bit XXH3 digest: the same on every machine, and wide enough to stand for its contents.
struct Digest {
  uint64_t low = 0;
  uint64_t high = 0;
  auto operator<=>(const Digest&) const = default;
};

Digest digest(std::string_view bytes);
/// 32 hexadecimal digits.
std::string to_string(const Digest& digest);

constexpr uint64_t hash_combine(uint64_t seed, uint64_t value) {
  const uint64_t mixed = (seed ^ (value + 0x9e3779b97f4a7c15)) * 0xff51afd7ed558ccd;
  return mixed ^ (mixed >> 32);
}

}  // namespace tk
