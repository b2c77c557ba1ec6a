#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

namespace tk {

/// A range of bytes that keeps its owner alive: an allocation, a mapped file, or nothing if
/// borrowed. Copies share the memory.
class Bytes {
 public:
  Bytes() = default;
  Bytes(std::shared_ptr<const void> owner, const void* data, size_t size)
      : owner_(std::move(owner)), data_(static_cast<const std::byte*>(data)), size_(size) {}

  /// Uninitialized, aligned to 64 bytes.
  static Bytes allocate(size_t size);
  /// Takes no memory until it is written. Aligned to 16 bytes.
  static Bytes zeros(size_t size);
  static Bytes copy(const void* data, size_t size);
  static Bytes borrow(const void* data, size_t size) { return {nullptr, data, size}; }

  const std::byte* data() const { return data_; }
  /// For filling memory that the caller allocated or knows to be writable.
  std::byte* mutable_data() const { return const_cast<std::byte*>(data_); }
  size_t size() const { return size_; }
  std::string_view view() const { return {reinterpret_cast<const char*>(data_), size_}; }
  /// Fails if the range does not lie inside.
  Bytes slice(size_t offset, size_t size) const;

 private:
  std::shared_ptr<const void> owner_;
  const std::byte* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace tk
