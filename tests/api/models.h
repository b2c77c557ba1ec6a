#pragma once

// Small ONNX models, whose results can be worked out by hand.

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace api_test {

using Floats = std::vector<float>;
using Ints = std::vector<int64_t>;
using Names = std::vector<std::string>;

/// Writes just enough of ONNX's protobuf. A dimension is a number or a name.
class OnnxModel {
 public:
  static constexpr int kFloat = 1, kInt64 = 7, kDouble = 11;

  OnnxModel& input(const std::string& name, int type, const Names& dimensions) {
    std::string shape;
    for (const std::string& size : dimensions) {
      shape += field(1, size[0] <= '9' ? field(1, std::stoull(size)) : field(2, size));
    }
    return add(11, field(1, name) + field(2, field(1, field(1, type) + field(2, shape))));
  }

  OnnxModel& weights(const std::string& name, const Ints& shape, const Floats& values) {
    const std::string raw(reinterpret_cast<const char*>(values.data()), 4 * values.size());
    return add(5, tensor(name, shape) + field(9, raw));
  }

  OnnxModel& external_weights(const std::string& name, const Ints& shape, const std::string& file) {
    return add(
        5, tensor(name, shape) + field(13, field(1, "location") + field(2, file)) + field(14, 1));
  }

  /// The node is named as its result, with "_node" added. `more` is further fields of the node.
  OnnxModel& node(const std::string& op_type, const Names& inputs, const std::string& result,
                  const std::string& more = "") {
    std::string node;
    for (const std::string& input : inputs) node += field(1, input);
    return add(1, node + field(2, result) + field(3, result + "_node") + field(4, op_type) + more);
  }

  OnnxModel& output(const std::string& name) { return add(12, field(1, name)); }

  std::string bytes() const { return field(1, 9) + field(7, graph_) + field(8, field(2, 18)); }

 private:
  static std::string varint(uint64_t value) {
    std::string bytes;
    for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
    return bytes + static_cast<char>(value);
  }
  static std::string field(int tag, uint64_t value) { return varint(tag << 3) + varint(value); }
  static std::string field(int tag, const std::string& bytes) {
    return varint(tag << 3 | 2) + varint(bytes.size()) + bytes;
  }
  static std::string tensor(const std::string& name, const Ints& shape) {
    std::string sizes;
    for (const int64_t size : shape) sizes += field(1, size);
    return sizes + field(2, kFloat) + field(8, name);
  }
  OnnxModel& add(int tag, const std::string& message) {
    graph_ += field(tag, message);
    return *this;
  }

  std::string graph_;
};

/// y = relu(x W + b): the row (p, q) gives relu(p + 1, 2q, q - p).
inline std::string dense_model(const std::string& batch = "batch") {
  return OnnxModel()
      .input("x", OnnxModel::kFloat, {batch, "2"})
      .weights("W", {2, 3}, {1, 0, -1, 0, 2, 1})
      .weights("b", {3}, {1, 0, 0})
      .node("MatMul", {"x", "W"}, "product")
      .node("Add", {"product", "b"}, "sum")
      .node("Relu", {"sum"}, "y")
      .output("y")
      .bytes();
}
inline const Floats kDenseInput = {1, 2, 5, 3};
inline const Floats kDenseOutput = {2, 4, 1, 6, 6, 0};

/// y = (x x') x, which keeps an n-by-n matrix between its two products.
inline std::string gram_model() {
  return OnnxModel()
      .input("x", OnnxModel::kFloat, {"n", "2"})
      .node("Transpose", {"x"}, "turned")
      .node("MatMul", {"x", "turned"}, "gram")
      .node("MatMul", {"gram", "x"}, "y")
      .output("y")
      .bytes();
}
inline const Floats kGramInput = {1, 2, 3, 4};
inline const Floats kGramOutput = {38, 54, 86, 122};

/// The positions of the elements that are not 0: a size that depends on data.
inline std::string nonzero_model() {
  return OnnxModel()
      .input("x", OnnxModel::kFloat, {"4"})
      .node("NonZero", {"x"}, "y")
      .output("y")
      .bytes();
}

/// x, broadcast to the shape that the values of `size` give.
inline std::string expand_model() {
  return OnnxModel()
      .input("x", OnnxModel::kFloat, {"1"})
      .input("size", OnnxModel::kInt64, {"2"})
      .node("Expand", {"x", "size"}, "y")
      .output("y")
      .bytes();
}

/// y = a + b, of one length.
inline std::string sum_model(int type = OnnxModel::kFloat) {
  return OnnxModel()
      .input("a", type, {"n"})
      .input("b", type, {"n"})
      .node("Add", {"a", "b"}, "y")
      .output("y")
      .bytes();
}

}  // namespace api_test
