#pragma once

#include <string>
#include <vector>

#include "base/tensor.h"

namespace tk {

/// Walks the fields of one protobuf message. Whatever breaks the wire format, or is read as a type
/// that it does not have, fails with `Fault::invalid_model`.
class Fields {
 public:
  explicit Fields(Bytes message) : message_(std::move(message)), rest_(message_.view()) {}

  /// Moves to the next field, if there is one.
  bool next();
  uint32_t number() const { return number_; }

  int64_t integer() const;
  float real() const;
  std::string_view text() const;
  /// A nested message or a byte string, which shares the outer message's memory.
  Bytes bytes() const;

  /// These add to a repeated field, whether it is packed or not.
  void append_integers(Ints& values) const;
  /// The little-endian bytes of floats (`width` 4) or doubles (8).
  void append_fixed(size_t width, std::string& raw) const;

 private:
  enum class Encoding : uint8_t { varint, fixed32, fixed64, delimited };
  void expect(Encoding encoding) const;

  Bytes message_;
  std::string_view rest_;
  uint32_t number_ = 0;
  Encoding encoding_ = Encoding::varint;
  uint64_t scalar_ = 0;
  std::string_view payload_;
};

}  // namespace tk
