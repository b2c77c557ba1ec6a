#include "npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <optional>

#include "text.h"

namespace cli {
namespace {

using kiln::DataType;

static_assert(std::endian::native == std::endian::little);

struct Code {
  std::string_view text;
  DataType type;
};

constexpr std::array<Code, 12> kCodes = {{
    {"b1", DataType::boolean},
    {"i1", DataType::int8},
    {"i2", DataType::int16},
    {"i4", DataType::int32},
    {"i8", DataType::int64},
    {"u1", DataType::uint8},
    {"u2", DataType::uint16},
    {"u4", DataType::uint32},
    {"u8", DataType::uint64},
    {"f2", DataType::float16},
    {"f4", DataType::float32},
    {"f8", DataType::float64},
}};

std::string_view code_of(DataType type) {
  for (const Code& code : kCodes) {
    if (code.type == type) return code.text;
  }
  return {};
}

struct Header {
  std::string_view descr;
  bool fortran_order = false;
  kiln::Shape shape;
};

/// Reads the Python literal `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
class HeaderParser {
 public:
  HeaderParser(std::string_view text, const std::string& path) : rest_(text), path_(path) {}

  Header parse() {
    std::optional<std::string_view> descr;
    std::optional<bool> fortran_order;
    std::optional<kiln::Shape> shape;
    expect("{");
    list("}", [&] {
      const std::string_view key = quoted();
      expect(":");
      if (key == "descr") {
        if (take("[")) fail("'{}' holds records with fields; save one array of numbers", path_);
        descr = quoted();
      } else if (key == "fortran_order") {
        fortran_order = take("True");
        if (!*fortran_order) expect("False");
      } else if (key == "shape") {
        expect("(");
        shape.emplace();
        list(")", [&] { shape->push_back(size()); });
      } else {
        damaged(fmt::format("it has the unknown key '{}'", key));
      }
    });
    if (!descr || !fortran_order || !shape) damaged("it lacks descr, fortran_order or shape");
    return {*descr, *fortran_order, *shape};
  }

 private:
  [[noreturn]] void damaged(const std::string& why) const {
    fail("'{}' has a damaged .npy header: {}", path_, why);
  }

  [[noreturn]] void missing(std::string_view what) const {
    damaged(fmt::format("expected {} at \"{}\"", what, rest_.substr(0, 20)));
  }

  void skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool take(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) missing(token);
  }

  /// Items with commas between them, and perhaps one after them.
  template <class Item>
  void list(std::string_view close, const Item& item) {
    while (!take(close)) {
      item();
      if (!take(",")) return expect(close);
    }
  }

  std::string_view quoted() {
    const char quote = take("'") ? '\'' : take("\"") ? '"' : '\0';
    const size_t end = rest_.find(quote);
    if (!quote || end == std::string_view::npos) missing("a string");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  int64_t size() {
    skip_space();
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc() || value < 0) missing("a size");
    rest_.remove_prefix(end - rest_.data());
    take("L");  // Python 2 wrote long integers so.
    return value;
  }

  std::string_view rest_;
  const std::string& path_;
};

/// Removes the magic, the version and the header from `bytes`.
Header take_header(std::string_view& bytes, const std::string& path) {
  const auto take = [&](size_t count) {
    if (bytes.size() < count) fail("'{}' is truncated inside its .npy header", path);
    const std::string_view taken = bytes.substr(0, count);
    bytes.remove_prefix(count);
    return taken;
  };
  if (take(kNpyMagic.size()) != kNpyMagic) fail("'{}' is not a .npy file", path);
  const int version = static_cast<unsigned char>(take(2)[0]);
  if (version < 1 || version > 3) {
    fail("'{}' is a .npy file of version {}; 1 to 3 can be read", path, version);
  }
  const std::string_view length_bytes = take(version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  return HeaderParser(take(length), path).parse();
}

DataType element_type(std::string_view descr, const std::string& path) {
  const std::string_view text = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  for (const Code& code : kCodes) {
    if (code.text == text) return code.type;
  }
  const char* what = text.starts_with('O')           ? "Python objects"
                     : text.starts_with('c')         ? "complex numbers"
                     : text.find_first_of("US") == 0 ? "text"
                                                     : "elements of an unknown type";
  fail("'{}' holds {} ('{}'); save it as float32 or another plain type, or as an ONNX .pb tensor",
       path, what, descr);
}

std::optional<size_t> byte_count(const kiln::Shape& shape, size_t width) {
  if (std::count(shape.begin(), shape.end(), 0) > 0) return 0;
  size_t bytes = width;
  for (const int64_t size : shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) return std::nullopt;
  }
  return bytes;
}

std::string from_fortran_order(std::string_view data, const kiln::Shape& shape, size_t width) {
  std::vector<size_t> strides(shape.size(), width);  // Of the result.
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  std::string result(data.size(), '\0');
  kiln::Shape index(shape.size());
  for (size_t from = 0, to = 0; from < data.size(); from += width) {
    std::memcpy(&result[to], &data[from], width);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      to += strides[axis];
      if (++index[axis] < shape[axis]) break;
      to -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
  return result;
}

}  // namespace

DataType npy_type(DataType type) {
  if (!code_of(type).empty()) return type;
  if (kiln::is_float(type)) return DataType::float32;
  return type == DataType::int4 || type == DataType::int2 ? DataType::int8 : DataType::uint8;
}

kiln::Tensor parse_npy(std::string_view bytes, const std::string& path) {
  const Header header = take_header(bytes, path);
  const DataType type = element_type(header.descr, path);
  const size_t width = kiln::bit_width(type) / 8;
  const std::optional<size_t> needed = byte_count(header.shape, width);
  if (!needed) fail("'{}' claims the impossible shape {}", path, shape_text(header.shape));
  if (bytes.size() != *needed) {
    fail("'{}' {}: {} elements of shape {} take {} bytes, and it has {}", path,
         bytes.size() < *needed ? "is truncated" : "holds more than one array",
         kiln::to_string(type), shape_text(header.shape), *needed, bytes.size());
  }

  std::string data =
      header.fortran_order ? from_fortran_order(bytes, header.shape, width) : std::string(bytes);
  if (header.descr.starts_with('>')) {
    for (size_t i = 0; i < data.size(); i += width) std::reverse(&data[i], &data[i] + width);
  }
  if (type == DataType::boolean) {
    for (char& byte : data) byte = byte != 0;  // NumPy takes any other byte for true as well.
  }
  return kiln::Tensor::copy(type, header.shape, data.data(), data.size()).value();
}

std::string npy_header(const kiln::Tensor& tensor) {
  std::string sizes;
  for (const int64_t size : tensor.shape()) sizes += fmt::format("{}, ", size);
  std::string text =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                  kiln::bit_width(tensor.type()) == 8 ? '|' : '<', code_of(tensor.type()), sizes);
  constexpr size_t kPrefix = kNpyMagic.size() + 4;  // The version and the length take two each.
  text.append(63 - (kPrefix + text.size()) % 64, ' ') += '\n';  // The data is aligned to 64.
  const std::string version_and_length = {1, 0, static_cast<char>(text.size()),
                                          static_cast<char>(text.size() >> 8)};
  return std::string(kNpyMagic) + version_and_length + text;
}

}  // namespace cli
