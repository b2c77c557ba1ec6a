#include "base/bytes.h"

#include <cstdlib>
#include <cstring>

#include "base/error.h"

namespace tk {

Bytes Bytes::allocate(size_t size) {
  void* data = nullptr;
  if (posix_memalign(&data, 64, size == 0 ? 1 : size) != 0) {
    fail(Fault::out_of_memory, "cannot allocate {} bytes of host memory", size);
  }
  return {std::shared_ptr<void>(data, std::free), data, size};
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
