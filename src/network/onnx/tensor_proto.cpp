#include "network/onnx/tensor_proto.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <protozero/pbf_writer.hpp>

#include "base/element.h"
#include "base/error.h"
#include "network/model_limits.h"
#include "network/onnx/external_data.h"
#include "network/onnx/wire.h"

namespace tk {
namespace {

/// By `TensorProto.DataType`.
// clang-format off
constexpr std::array<std::string_view, 29> kTypeNames = {
    "undefined", "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool",
    "float16", "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16",
    "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4", "int4",
    "float4e2m1", "float8e8m0", "uint2", "int2", "float6e2m3", "float6e3m2"};

namespace field {
constexpr uint32_t kDims = 1, kDataType = 2, kFloats = 4, kInt32s = 5, kInt64s = 7, kName = 8,
                   kRaw = 9, kDoubles = 10, kUint64s = 11, kExternal = 13, kLocation = 14;
}
// clang-format on

/// Where a TensorProto may keep its elements.
struct Storage {
  std::optional<Bytes> raw;
  std::string reals;
  Ints integers;  ///< Bit patterns, for every type but float32 and float64.
  bool is_external = false;
  std::map<std::string, std::string> external;
};

void read_entry(const Bytes& message, std::map<std::string, std::string>& entries) {
  std::string key;
  std::string value;
  for (Fields entry(message); entry.next();) {
    if (entry.number() == 1) key = entry.text();
    if (entry.number() == 2) value = entry.text();
  }
  entries[key] = value;
}

size_t parse_offset(const std::string& text) {
  size_t offset = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, offset);
  if (!text.empty() && (parsed.ec != std::errc() || parsed.ptr != end)) {
    fail(Fault::invalid_model, "'{}' is no offset or length of external data", text);
  }
  return offset;
}

Bytes elements_of(Storage& storage, DType dtype, size_t size, ExternalData& external) {
  if (storage.is_external) {
    const size_t length = parse_offset(storage.external["length"]);
    return external.read(storage.external["location"], parse_offset(storage.external["offset"]),
                         length == 0 ? size : length);
  }
  if (storage.raw) return *storage.raw;
  if (storage.integers.empty()) return Bytes::copy(storage.reals.data(), storage.reals.size());
  // Types under 8 bits come packed, a byte to an entry.
  const size_t width = std::max(bit_width(dtype) / 8, 1);
  Bytes bytes = Bytes::allocate(storage.integers.size() * width);
  for (size_t i = 0; i < storage.integers.size(); ++i) {
    std::memcpy(bytes.mutable_data() + i * width, &storage.integers[i], width);
  }
  return bytes;
}

/// Kernels take a bool to be 0 or 1.
Bytes canonical_bools(const Bytes& bytes) {
  if (bytes.view().find_first_not_of(std::string_view("\0\1", 2)) == std::string_view::npos) {
    return bytes;
  }
  Bytes bools = Bytes::allocate(bytes.size());
  std::transform(bytes.data(), bytes.data() + bytes.size(), bools.mutable_data(),
                 [](std::byte b) { return static_cast<std::byte>(b != std::byte{0}); });
  return bools;
}

Tensor make_tensor(int64_t data_type, Ints shape, Storage& storage, ExternalData& external) {
  const DType dtype = dtype_from_onnx(data_type);
  const size_t size = byte_size(dtype, element_count(shape));
  const Bytes bytes = elements_of(storage, dtype, size, external);
  if (bytes.size() != size) {
    fail(Fault::invalid_model, "{}{} takes {} bytes, but it has {}", dtype, shape, size,
         bytes.size());
  }
  return {dtype, std::move(shape), dtype == DType::boolean ? canonical_bools(bytes) : bytes};
}

/// `indices` is [N] of flat positions, or [N, rank] of coordinates.
int64_t sparse_position(const Tensor& indices, int64_t entry, const Ints& shape) {
  if (indices.shape().size() == 1) return indices.integer(entry);
  int64_t position = 0;
  int64_t next = entry * std::ssize(shape);
  for (const int64_t size : shape) {
    const int64_t coordinate = indices.integer(next++);
    if (coordinate < 0 || coordinate >= size) return -1;
    position = position * size + coordinate;
  }
  return position;
}

}  // namespace

std::string unsupported_onnx_type(int64_t data_type) {
  if (data_type < 0 || data_type >= std::ssize(kTypeNames)) return str("number {}", data_type);
  return parse_dtype(kTypeNames[data_type]) ? "" : std::string(kTypeNames[data_type]);
}

DType dtype_from_onnx(int64_t data_type) {
  if (data_type == 0) fail(Fault::invalid_model, "it has no element type");
  if (data_type > 0 && data_type < std::ssize(kTypeNames)) {
    if (const auto dtype = parse_dtype(kTypeNames[data_type])) return *dtype;
  }
  const std::string name = unsupported_onnx_type(data_type);
  fail(Fault::unsupported, "element type {} is not supported{}", name,
       name == "string" ? kProviderAdvice : "");
}

NamedTensor read_tensor_proto(const Bytes& message, ExternalData& external) {
  std::string name;
  int64_t data_type = 0;
  Ints shape;
  Storage storage;
  for (Fields fields(message); fields.next();) {
    switch (fields.number()) {
      case field::kDims: fields.append_integers(shape); break;
      case field::kDataType: data_type = fields.integer(); break;
      case field::kName: name = fields.text(); break;
      case field::kRaw: storage.raw = fields.bytes(); break;
      case field::kFloats: fields.append_fixed(4, storage.reals); break;
      case field::kDoubles: fields.append_fixed(8, storage.reals); break;
      case field::kInt32s:
      case field::kInt64s:
      case field::kUint64s: fields.append_integers(storage.integers); break;
      case field::kExternal: read_entry(fields.bytes(), storage.external); break;
      case field::kLocation: storage.is_external = fields.integer() == 1; break;
      default: break;
    }
  }
  try {
    return {name, make_tensor(data_type, std::move(shape), storage, external)};
  } catch (const Error& error) {
    fail(error.fault(), "tensor '{}': {}", name, error.what());
  }
}

NamedTensor read_tensor_proto(const Bytes& message) {
  ExternalData none;
  return read_tensor_proto(message, none);
}

NamedTensor read_sparse_tensor_proto(const Bytes& message, ExternalData& external) {
  NamedTensor values;
  Tensor indices;
  Ints shape;
  for (Fields fields(message); fields.next();) {
    if (fields.number() == 1) values = read_tensor_proto(fields.bytes(), external);
    if (fields.number() == 2) indices = read_tensor_proto(fields.bytes(), external).tensor;
    if (fields.number() == 3) fields.append_integers(shape);
  }
  const DType dtype = values.tensor.dtype();
  const int64_t count = values.tensor.size();
  if (byte_size(dtype, element_count(shape)) > kMaxDensifiedBytes) {
    fail(Fault::unsupported, "sparse tensor '{}' of shape {} is past the limit of {} dense bytes",
         values.name, shape, kMaxDensifiedBytes);
  }
  if (indices.shape() != Ints{count} && indices.shape() != Ints{count, std::ssize(shape)}) {
    fail(Fault::invalid_model, "sparse tensor '{}' has {} values, but indices of shape {}",
         values.name, count, indices.shape());
  }
  const Tensor dense(dtype, shape);
  std::fill_n(dense.bytes().mutable_data(), dense.bytes().size(), std::byte{0});
  for (int64_t entry = 0; entry < count; ++entry) {
    const int64_t position = sparse_position(indices, entry, shape);
    if (position < 0 || position >= dense.size()) {
      fail(Fault::invalid_model, "sparse tensor '{}' has an index outside {}", values.name, shape);
    }
    write_bits(dense.bytes().mutable_data(), bit_width(dtype), position,
               read_bits(values.tensor.bytes().data(), bit_width(dtype), entry));
  }
  return {values.name, dense};
}

std::string write_tensor_proto(std::string_view name, const Tensor& tensor) {
  const std::string_view raw = tensor.bytes().view();
  if (raw.size() >= size_t{1} << 31) {
    fail(Fault::unsupported, "'{}' has {} bytes, and a TensorProto holds under 2 GiB; use .npy",
         name, raw.size());
  }
  const auto* type = std::find(kTypeNames.begin(), kTypeNames.end(), to_string(tensor.dtype()));
  KILN_ASSERT(type != kTypeNames.end());
  std::string message;
  protozero::pbf_writer writer(message);
  for (const int64_t size : tensor.shape()) writer.add_int64(field::kDims, size);
  writer.add_int64(field::kDataType, type - kTypeNames.begin());
  writer.add_string(field::kName, name.data(), name.size());
  writer.add_bytes(field::kRaw, raw.data(), raw.size());
  return message;
}

}  // namespace tk
