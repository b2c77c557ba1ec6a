#include "emulator/memory_map.h"

#include <array>

#include "base/text.h"

namespace tk::emulator {

const Region* MemoryMap::find(const void* address, size_t size) const {
  auto after = regions_.upper_bound(address);
  if (after == regions_.begin()) return nullptr;
  const Region& region = (--after)->second;
  return region.contains(address, size) ? &region : nullptr;
}

std::string MemoryMap::locate(const void* address) const {
  constexpr std::array kNames = {"device", "pinned", "shared", "constant"};
  std::string text = str("{}, far from any device memory", address);
  int64_t nearest = 1 << 24;
  for (const auto& [start, region] : regions_) {
    const int64_t offset = reinterpret_cast<intptr_t>(address) - reinterpret_cast<intptr_t>(start);
    const int64_t distance = offset < 0 ? -offset : offset - static_cast<int64_t>(region.size);
    if (distance >= nearest) continue;
    nearest = distance;
    text = str("offset {} of {} bytes of {} memory", offset, region.size,
               kNames.at(static_cast<size_t>(region.space)));
  }
  return text;
}

}  // namespace tk::emulator
