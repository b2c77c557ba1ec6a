#include "plugins/fields.h"

#include <algorithm>
#include <array>
#include <span>

#include "boundary/arguments.h"

namespace tk::api {
namespace {

using Kind = nv::PluginFieldType;

constexpr auto kNumbers = std::to_array<std::pair<Kind, DType>>({
    {Kind::kFLOAT16, DType::f16},
    {Kind::kFLOAT32, DType::f32},
    {Kind::kFLOAT64, DType::f64},
    {Kind::kBF16, DType::bf16},
    {Kind::kFP8, DType::f8e4m3fn},
    {Kind::kFP4, DType::f4e2m1},
    {Kind::kINT4, DType::i4},
    {Kind::kINT8, DType::i8},
    {Kind::kINT16, DType::i16},
    {Kind::kINT32, DType::i32},
    {Kind::kINT64, DType::i64},
});

std::optional<DType> dtype_of(Kind kind) {
  const auto* found = std::ranges::find(kNumbers, kind, &std::pair<Kind, DType>::first);
  return found == kNumbers.end() ? std::nullopt : std::optional(found->second);
}

Kind kind_of(DType dtype) {
  const auto* found = std::ranges::find(kNumbers, dtype, &std::pair<Kind, DType>::second);
  return found == kNumbers.end() ? Kind::kUNKNOWN : found->first;
}

size_t size_of(const std::string& name, Kind kind, int64_t length) {
  if (length < 0 || length > INT32_MAX) {
    fail(Fault::invalid_argument, "the field '{}' has a length of {}", name, length);
  }
  if (const auto dtype = dtype_of(kind)) return byte_size(*dtype, length);
  if (kind == Kind::kDIMS) return length * sizeof(nv::Dims);
  if (kind == Kind::kCHAR || kind == Kind::kUNKNOWN) return length;
  fail(Fault::invalid_argument, "the field '{}' has the unknown type {}", name,
       static_cast<int>(kind));
}

std::span<const nv::PluginField> span_of(const nv::PluginFieldCollection* fields) {
  if (fields == nullptr || fields->nbFields <= 0) return {};
  if (fields->fields == nullptr) fail(Fault::invalid_argument, "the list of fields is null");
  return {fields->fields, static_cast<size_t>(fields->nbFields)};
}

/// Nothing unless it is a number, a list of them or a tensor.
std::optional<Tensor> as_tensor(const NetworkAttribute& attribute) {
  if (const auto* tensor = std::get_if<Tensor>(&attribute)) return *tensor;
  if (const auto* one = std::get_if<int64_t>(&attribute)) return as_tensor(Ints{*one});
  if (const auto* one = std::get_if<double>(&attribute)) return as_tensor(std::vector{*one});
  if (const auto* list = std::get_if<Ints>(&attribute)) {
    return Tensor::of_integers(DType::i64, {std::ssize(*list)}, *list);
  }
  const auto* list = std::get_if<std::vector<double>>(&attribute);
  if (list == nullptr) return std::nullopt;
  return Tensor::of_reals(DType::f32, {std::ssize(*list)}, *list);
}

/// Floats are rounded. An integer must fit.
Tensor converted(const std::string& name, const Tensor& from, DType dtype) {
  if (from.dtype() == dtype) return from;
  Tensor to(dtype, {from.size()});
  std::ranges::fill_n(to.bytes().mutable_data(), std::ssize(to.bytes()), std::byte{0});
  for (int64_t i = 0; i < from.size(); ++i) {
    to.set_real(i, from.real(i));
    if (is_float(dtype)) continue;
    if (!is_float(from.dtype())) to.set_integer(i, from.integer(i));
    if (to.real(i) != from.real(i)) {
      fail(Fault::invalid_model, "attribute '{}' holds {}, but the plugin takes it as {}", name,
           from.real(i), dtype);
    }
  }
  return to;
}

std::string key(size_t position, std::string_view part) {
  return str("field {} {}", position, part);
}

}  // namespace

Fields Fields::copy(const nv::PluginFieldCollection* fields) {
  Fields copies;
  for (const nv::PluginField& field : span_of(fields)) {
    const std::string name(checked_text(field.name, "a field's name"));
    const size_t size = size_of(name, field.type, field.length);
    if (field.data == nullptr && size != 0) {
      fail(Fault::invalid_argument, "the field '{}' has a length of {} but no data", name,
           field.length);
    }
    copies.add(name, field.type, field.length, Bytes::borrow(field.data, size));
  }
  return copies;
}

Fields Fields::of_node(const NetworkAttributes& attributes,
                       const nv::PluginFieldCollection* declared) {
  Fields fields;
  for (const nv::PluginField& field : span_of(declared)) {
    const std::string name(checked_text(field.name, "a field's name"));
    const auto found = attributes.find(name);
    if (found == attributes.end()) continue;
    const NetworkAttribute& attribute = found->second;
    const auto* text = std::get_if<std::string>(&attribute);
    const auto* texts = std::get_if<std::vector<std::string>>(&attribute);
    const auto* sizes = std::get_if<Ints>(&attribute);
    const std::optional<DType> wanted = dtype_of(field.type);

    if (sizes != nullptr && field.type == Kind::kDIMS) {
      const nv::Dims dims = to_dims(*sizes);
      fields.add(name, Kind::kDIMS, 1, Bytes::borrow(&dims, sizeof dims));
    } else if (const std::optional<Tensor> own = as_tensor(attribute)) {
      const Tensor tensor = converted(name, *own, wanted.value_or(own->dtype()));
      const Kind kind = kind_of(tensor.dtype());
      fields.add(name, kind, kind == Kind::kUNKNOWN ? std::ssize(tensor.bytes()) : tensor.size(),
                 tensor.bytes());
    } else if (text != nullptr || texts != nullptr) {
      const std::string all = text != nullptr ? *text : join(*texts, std::string(1, '\0'));
      fields.add(name, Kind::kCHAR, std::ssize(all), Bytes::borrow(all.data(), all.size()));
    } else {
      fail(Fault::invalid_model, "attribute '{}' is of a kind that no plugin can be given", name);
    }
  }
  return fields;
}

Fields Fields::load(const Attributes& attributes) {
  Fields fields;
  for (size_t i = 0; attributes.find(key(i, "name")) != nullptr; ++i) {
    fields.add(attributes.text(key(i, "name")),
               static_cast<Kind>(attributes.integer(key(i, "type"))),
               attributes.integer(key(i, "length")), attributes.tensor(key(i, "data")).bytes());
  }
  return fields;
}

void Fields::add(std::string name, Kind type, int64_t length, Bytes data) {
  const size_t size = size_of(name, type, length);
  if (data.size() != size) {
    fail(Fault::invalid_model, "the field '{}' has {} bytes, not {}", name, data.size(), size);
  }
  // The copy is aligned, and ends in a zero for the many plugins that read a text up to one.
  const Bytes copy = Bytes::allocate(size + 1);
  *std::copy_n(data.data(), size, copy.mutable_data()) = std::byte{0};
  fields_.push_back({std::move(name), type, static_cast<int32_t>(length), copy.slice(0, size)});
}

void Fields::store(Attributes& attributes) const {
  for (size_t i = 0; i < fields_.size(); ++i) {
    const Field& field = fields_[i];
    attributes.set(key(i, "name"), field.name);
    attributes.set(key(i, "type"), static_cast<int64_t>(field.type));
    attributes.set(key(i, "length"), int64_t{field.length});
    attributes.set(key(i, "data"), Tensor(DType::u8, {std::ssize(field.data)}, field.data));
  }
}

std::map<std::string, double> Fields::numbers() const {
  std::map<std::string, double> values;
  for (const Field& field : fields_) {
    const std::optional<DType> dtype = dtype_of(field.type);
    if (!dtype || field.length != 1) continue;
    values[field.name] = Tensor(*dtype, {1}, field.data).real(0);
  }
  return values;
}

const nv::PluginFieldCollection& Fields::collection() {
  pointers_.clear();
  for (const Field& field : fields_) {
    pointers_.emplace_back(field.name.c_str(), field.data.data(), field.type, field.length);
  }
  collection_ = {static_cast<int32_t>(pointers_.size()), pointers_.data()};
  return collection_;
}

}  // namespace tk::api
