#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace tk::emulator {

/// NaN in every float type that has one, and -1 as an integer.
constexpr int kPoison = 0xff;

enum class Space { global, pinned, shared, constant };

struct Region {
  const void* start = nullptr;
  size_t size = 0;
  Space space = Space::global;

  bool contains(const void* address, size_t count) const {
    const size_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(start);
    return offset < size && count <= size - offset;
  }
};

/// The memory that a kernel may touch.
class MemoryMap {
 public:
  void add(const Region& region) { regions_[region.start] = region; }
  void remove(const void* start) { regions_.erase(start); }

  /// The region that holds all of the range, or null.
  const Region* find(const void* address, size_t size) const;
  /// Where `address` lies in relation to the nearest region, for a message.
  std::string locate(const void* address) const;

 private:
  std::map<const void*, Region> regions_;
};

}  // namespace tk::emulator
