#include "network/onnx/wire.h"

#include <bit>
#include <protozero/pbf_reader.hpp>

#include "base/error.h"

namespace tk {
namespace {

[[noreturn]] void fail_truncated() {
  fail(Fault::invalid_model, "it is truncated, or is not ONNX: a field runs past the end");
}

[[noreturn]] void fail_malformed() {
  fail(Fault::invalid_model, "it is damaged, or is not ONNX: its protobuf encoding is broken");
}

}  // namespace

bool Fields::next() {
  protozero::pbf_reader reader(rest_.data(), rest_.size());
  try {
    if (!reader.next()) return false;
    number_ = reader.tag();
    switch (reader.wire_type()) {
      case protozero::pbf_wire_type::varint:
        encoding_ = Encoding::varint;
        scalar_ = reader.get_uint64();
        break;
      case protozero::pbf_wire_type::fixed32:
        encoding_ = Encoding::fixed32;
        scalar_ = reader.get_fixed32();
        break;
      case protozero::pbf_wire_type::fixed64:
        encoding_ = Encoding::fixed64;
        scalar_ = reader.get_fixed64();
        break;
      default: {
        encoding_ = Encoding::delimited;
        const protozero::data_view view = reader.get_view();
        payload_ = {view.data(), view.size()};
      }
    }
  } catch (const protozero::end_of_buffer_exception&) {
    fail_truncated();
  } catch (const protozero::exception&) {
    fail_malformed();
  }
  rest_.remove_prefix(rest_.size() - reader.length());
  return true;
}

void Fields::expect(Encoding encoding) const {
  if (encoding_ != encoding) fail_malformed();
}

int64_t Fields::integer() const {
  expect(Encoding::varint);
  return static_cast<int64_t>(scalar_);
}

float Fields::real() const {
  expect(Encoding::fixed32);
  return std::bit_cast<float>(static_cast<uint32_t>(scalar_));
}

std::string_view Fields::text() const {
  expect(Encoding::delimited);
  return payload_;
}

Bytes Fields::bytes() const {
  return message_.slice(text().data() - message_.view().data(), payload_.size());
}

void Fields::append_integers(Ints& values) const {
  if (encoding_ != Encoding::delimited) {
    values.push_back(integer());
    return;
  }
  const char* const end = payload_.data() + payload_.size();
  try {
    for (const char* at = payload_.data(); at != end;) {
      values.push_back(static_cast<int64_t>(protozero::decode_varint(&at, end)));
    }
  } catch (const protozero::exception&) {
    fail_malformed();
  }
}

void Fields::append_fixed(size_t width, std::string& raw) const {
  if (encoding_ == Encoding::delimited) {
    if (payload_.size() % width != 0) fail_malformed();
    raw.append(payload_);
    return;
  }
  expect(width == 4 ? Encoding::fixed32 : Encoding::fixed64);
  raw.append(reinterpret_cast<const char*>(&scalar_), width);
}

}  // namespace tk
