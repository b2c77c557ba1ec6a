#include "base/bytes.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/error.h"

namespace tk {

Bytes Bytes::allocate(size_t size) {
  constexpr size_t kAlignment = 64;
  // glibc does not give a freed aligned block out again for the same request, so each run's outputs
  // would lie in new memory, far from the caches. Small blocks stay exact, for the sanitizers.
  constexpr size_t kLarge = size_t{1} << 16;
  size_t space = size < kLarge ? std::max<size_t>(size, 1) : std::max(size + kAlignment, size);
  void* block = size < kLarge ? nullptr : std::malloc(space);
  if (size < kLarge ? posix_memalign(&block, kAlignment, space) != 0 : block == nullptr)
    fail(Fault::out_of_memory, "cannot allocate {} bytes of host memory", size);
  std::shared_ptr<void> owner(block, std::free);
  return {std::move(owner), std::align(kAlignment, size, block, space), size};
}

Bytes Bytes::zeros(size_t size) {
  void* data = std::calloc(size == 0 ? 1 : size, 1);
  if (data == nullptr) fail(Fault::out_of_memory, "cannot allocate {} bytes of host memory", size);
  return {std::shared_ptr<void>(data, std::free), data, size};
}

Bytes Bytes::copy(const void* data, size_t size) {
  Bytes bytes = allocate(size);
  if (size != 0) std::memcpy(bytes.mutable_data(), data, size);
  return bytes;
}

Bytes Bytes::slice(size_t offset, size_t size) const {
  if (offset > size_ || size > size_ - offset) {
    fail(Fault::invalid_model, "{} bytes at offset {} lie outside the {} bytes that exist", size,
         offset, size_);
  }
  return {owner_, data_ + offset, size};
}

}  // namespace tk
