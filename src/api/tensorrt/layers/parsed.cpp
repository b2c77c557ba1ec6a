#include "api/tensorrt/layers/parsed.h"

#include <algorithm>

#include "base/error.h"
#include "ir/ops.h"
#include "network/onnx/tensor_proto.h"

namespace tk::api {
namespace {

/// A node as ONNX gave it, and the layer that it is being described as.
class Parsed {
 public:
  Parsed(const NetworkAdapter& network, const NetworkNode& node) : network_(network), node_(node) {
    result.inputs = node.inputs.size();
  }

  ParsedSettings result;

  const NetworkNode& node() const { return node_; }
  bool is(std::string_view op_type) const { return node_.op_type == op_type; }
  const NetworkTensor* input(size_t index) const {
    return index < node_.inputs.size() ? node_.inputs[index] : nullptr;
  }
  const Type& type(size_t index) const {
    if (!input(index)) fail(Fault::invalid_model, "node '{}' has no input {}", node_.name, index);
    return network_.type_of(*node_.inputs[index]);
  }
  DType result_type() const {
    if (node_.outputs.empty() || !node_.outputs[0]) return DType::f32;
    return network_.type_of(*node_.outputs[0]).dtype;
  }
  int64_t rank(size_t index = 0) const { return std::ssize(type(index).shape); }

  template <class T>
  T attribute(std::string_view name, T fallback) const {
    const auto found = node_.attributes.find(name);
    const T* value = found == node_.attributes.end() ? nullptr : std::get_if<T>(&found->second);
    return value != nullptr ? *value : fallback;
  }
  int64_t integer(std::string_view name, int64_t fallback = 0) const {
    return attribute(name, fallback);
  }
  Ints ints(std::string_view name) const { return attribute(name, Ints()); }
  std::string text(std::string_view name, const char* fallback) const {
    return attribute(name, std::string(fallback));
  }
  int64_t axis(int64_t fallback) const { return normalize_axis(integer("axis", fallback), rank()); }

  /// Null, and the description is not exact, unless an initializer or a Constant gives the input.
  const Tensor* constant(size_t index) {
    const NetworkTensor* tensor = input(index);
    if (tensor->weights) return &*tensor->weights;
    for (const NetworkNode* other : network_.model().nodes()) {
      if (other->op_type != "Constant" || std::ranges::count(other->outputs, tensor) == 0) continue;
      const auto value = other->attributes.find("value");
      if (value == other->attributes.end()) break;
      if (const auto* held = std::get_if<Tensor>(&value->second)) return held;
    }
    exact_if(false);
    return nullptr;
  }

  void set(const char* name, NetworkAttribute value) { result.settings[name] = std::move(value); }
  template <class Enum>
  void set_enum(const char* name, Enum value) {
    set(name, static_cast<int64_t>(value));
  }
  void set_type(const char* name, DType dtype) { set(name, std::string(to_string(dtype))); }
  /// If the node has it.
  void copy(const char* from, const char* to) {
    if (node_.attributes.contains(from)) set(to, node_.attributes.at(from));
  }
  /// The position of a text among those that the values of an enum stand for.
  void choose(const char* name, const std::string& text,
              std::initializer_list<std::string_view> options) {
    const auto* found = std::ranges::find(options, text);
    exact_if(found != options.end());
    if (found != options.end()) set(name, found - options.begin());
  }
  void exact_if(bool holds) {
    if (!holds) result.inputs.reset();
  }
  void take_inputs(size_t count) {
    if (result.inputs) result.inputs = std::min(count, node_.inputs.size());
  }

 private:
  const NetworkAdapter& network_;
  const NetworkNode& node_;
};

int64_t mask_of(const Ints& axes, int64_t rank) {
  int64_t mask = 0;
  for (const int64_t axis : axes) mask |= int64_t{1} << normalize_axis(axis, rank);
  return mask;
}
int64_t mask_from(int64_t first, int64_t rank) {
  return (int64_t{1} << rank) - (int64_t{1} << std::min(first, rank));
}

void as_is(Parsed&) {}
void inexact(Parsed& p) { p.exact_if(false); }
/// ONNX adds axes in front where ranks differ.
void broadcasting(Parsed& p) {
  p.set("aligns_ranks", 1);
  p.exact_if(p.node().opset >= 7);
}

void activation(Parsed& p) {
  p.copy("alpha", "alpha");
  p.copy(p.is("Selu") ? "gamma" : "beta", "beta");
  if (p.text("approximate", "") == "tanh") p.set_enum("operation", nv::ActivationType::kGELU_TANH);
}

void clip(Parsed& p) {
  p.copy("min", "alpha");
  p.copy("max", "beta");
  for (const size_t index : {1, 2}) {
    const Tensor* bound = p.input(index) ? p.constant(index) : nullptr;
    if (bound && bound->size() == 1) p.set(index == 1 ? "alpha" : "beta", bound->real(0));
  }
  p.exact_if(is_float(p.type(0).dtype));
  p.take_inputs(1);
}

void conversion(Parsed& p) {
  const DType dtype = dtype_from_onnx(p.integer("to"));
  p.set_type("to", dtype);
  // ONNX has rules of its own for the values that a narrow type does not hold.
  p.exact_if(!is_storage_only(dtype));
}

void elementwise(Parsed& p) {
  broadcasting(p);
  p.exact_if(p.node().inputs.size() == 2);
}

void reduction(Parsed& p) {
  Ints axes = p.ints("axes");
  if (const Tensor* listed = p.input(1) ? p.constant(1) : nullptr) {
    for (int64_t i = 0; i < listed->size(); ++i) axes.push_back(listed->integer(i));
  }
  const bool takes_all = axes.empty() && p.integer("noop_with_empty_axes") == 0;
  const int64_t first = p.node().op_type.starts_with("Global") ? 2 : 0;
  p.set("axes", takes_all ? mask_from(first, p.rank()) : mask_of(axes, p.rank()));
  p.set("keep", p.integer("keepdims", 1));
  p.take_inputs(1);
}

void softmax(Parsed& p) {
  const int64_t axis = p.axis(p.node().opset >= 13 ? -1 : 1);
  p.set("axis", axis);
  p.exact_if(p.node().opset >= 13 || axis == p.rank() - 1);
}

void normalization(Parsed& p) {
  const bool is_layer_norm = p.is("LayerNormalization");
  p.copy("epsilon", "epsilon");
  p.copy("num_groups", "groups");
  p.set("axes", mask_from(is_layer_norm ? p.axis(-1) : 2, p.rank()));
  p.set("aligns_ranks", 1);
  p.exact_if(is_layer_norm && p.node().outputs.size() == 1 && p.input(2));
}

void lrn(Parsed& p) {
  p.copy("size", "size");
  p.set("alpha", p.attribute("alpha", 1e-4));
  p.set("beta", p.attribute("beta", 0.75));
  p.set("bias", p.attribute("bias", 1.0));
  p.exact_if(p.rank() == 4);
}

void matrix_product(Parsed& p) {
  using enum nv::MatrixOperation;
  p.set_enum("first", p.rank(0) == 1 ? kVECTOR : p.integer("transA") ? kTRANSPOSE : kNONE);
  p.set_enum("second", p.rank(1) == 1 ? kVECTOR : p.integer("transB") ? kTRANSPOSE : kNONE);
  p.set("aligns_ranks", 1);
  p.exact_if(!p.input(2) && p.attribute("alpha", 1.0) == 1);
}

void window(Parsed& p) {
  p.copy("kernel_shape", "kernel");
  p.copy("strides", "strides");
  p.copy("dilations", "dilations");
  const std::string mode = p.text("auto_pad", "");
  if (mode == "SAME_UPPER") p.set_enum("padding", nv::PaddingMode::kSAME_UPPER);
  if (mode == "SAME_LOWER") p.set_enum("padding", nv::PaddingMode::kSAME_LOWER);
  const Ints pads = mode == "VALID" ? Ints() : p.ints("pads");
  if (pads.empty()) return;
  const auto middle = pads.begin() + std::ssize(pads) / 2;
  p.set("before", Ints(pads.begin(), middle));
  p.set("after", Ints(middle, pads.end()));
}

void convolution(Parsed& p) {
  window(p);
  const int64_t groups = p.integer("group", 1);
  p.set("groups", groups);
  const Ints shape = constant_shape(p.type(1).shape).value_or(Ints());
  if (shape.size() < 3) return p.exact_if(false);
  p.set("kernel", Ints(shape.begin() + 2, shape.end()));
  p.set("maps", p.is("Conv") ? shape[0] : (Dim(shape[1]) * groups).value());
  if (p.is("Conv")) return;
  const Ints extra = p.ints("output_padding");
  p.exact_if(p.ints("output_shape").empty() && !p.result.settings.contains("padding") &&
             std::ranges::count(extra, 0) == std::ssize(extra));
}

void pooling(Parsed& p) {
  window(p);
  p.set("excludes_padding", 1 - p.integer("count_include_pad"));
  if (p.integer("ceil_mode")) p.set_enum("padding", nv::PaddingMode::kEXPLICIT_ROUND_UP);
  // ONNX drops a last window that starts in the padding.
  p.exact_if(p.integer("ceil_mode") == 0 && p.node().outputs.size() == 1);
}

void resize(Parsed& p) {
  const std::string transform = p.text("coordinate_transformation_mode", "half_pixel");
  const bool is_pytorch = transform == "pytorch_half_pixel";
  p.choose("mode", p.text("mode", "nearest"), {"nearest", "linear", "cubic"});
  if (p.node().opset >= 11) {
    p.choose("transform", is_pytorch ? "half_pixel" : transform,
             {"align_corners", "asymmetric", "half_pixel"});
    p.choose("rounding", p.text("nearest_mode", "round_prefer_floor"),
             {"round_prefer_ceil", "round_prefer_floor", "floor", "ceil"});
  }
  if (is_pytorch) p.set_enum("selector", nv::ResizeSelector::kUPPER);
  p.copy("cubic_coeff_a", "cubic");
  p.copy("exclude_outside", "excludes_outside");
  inexact(p);
}

void grid_sample(Parsed& p) {
  std::string mode = p.text("mode", "linear");
  if (mode.starts_with("bi")) mode.erase(0, 2);
  p.choose("mode", mode, {"nearest", "linear", "cubic"});
  p.choose("outside", p.text("padding_mode", "zeros"), {"", "", "border", "zeros", "reflection"});
  p.copy("align_corners", "aligns_corners");
}

void transposition(Parsed& p) {
  Ints order = p.ints("perm");
  for (int64_t axis = order.empty() ? p.rank() : 0; axis-- > 0;) order.push_back(axis);
  p.set("first", order);
}

void reshaping(Parsed& p) {
  p.copy("shape", "shape");
  p.set("zero_copies", 1 - p.integer("allowzero"));
}

void gathering(Parsed& p) {
  if (!p.is("GatherND")) p.set("axis", p.axis(0));
  p.copy("batch_dims", "shared");
}

void scattering(Parsed& p) {
  if (!p.is("ScatterND")) p.set("axis", p.axis(0));
  p.exact_if(p.text("reduction", "none") == "none");
}

void top_k(Parsed& p) {
  p.set_enum("operation",
             p.integer("largest", 1) ? nv::TopKOperation::kMAX : nv::TopKOperation::kMIN);
  p.set("axis", p.axis(-1));
  p.copy("k", "k");
  p.set_type("indices", DType::i64);
}

void suppression(Parsed& p) {
  p.copy("center_point_box", "format");
  p.set_type("indices", DType::i64);
  inexact(p);
}

void constant(Parsed& p) {
  p.copy("value", "value");
  p.exact_if(p.node().attributes.contains("value"));
  if (p.result.inputs) p.set("shape", p.attribute("value", Tensor()).shape());
}

void fill(Parsed& p) {
  p.set_type("to", p.result_type());
  inexact(p);
}

void quantization(Parsed& p) {
  const bool is_per_tensor = product(p.type(1).shape) == 1;
  p.set("axis", is_per_tensor ? -1 : p.axis(1));
  p.set_type("to", p.result_type());
  p.exact_if(p.integer("block_size") == 0 && p.integer("saturate", 1) == 1);
}

struct Row {
  /// Separated by spaces. With several, the position is the value of the setting "operation", and
  /// a dash holds a place.
  std::string_view op_types;
  nv::LayerType type;
  void (*describe)(Parsed&);
};

using enum nv::LayerType;
constexpr Row kRows[] = {
    {"Relu Sigmoid Tanh LeakyRelu Elu Selu Softsign Softplus - HardSigmoid - ThresholdedRelu Gelu",
     kACTIVATION, activation},
    {"- - - - - - - - Clip", kACTIVATION, clip},
    {"Exp Log Sqrt Reciprocal Abs Neg Sin Cos Tan Sinh Cosh Asin Acos Atan Asinh Acosh Atanh Ceil "
     "Floor Erf Not Sign Round IsInf IsNaN",
     kUNARY, [](Parsed& p) { p.exact_if(p.node().attributes.empty()); }},
    {"Add Mul Max Min Sub Div Pow - And Or Xor Equal Greater Less", kELEMENTWISE, elementwise},
    {"Sum", kELEMENTWISE, elementwise},
    {"PRelu", kPARAMETRIC_RELU, broadcasting},
    {"Where", kSELECT, broadcasting},
    {"BatchNormalization", kSCALE,
     [](Parsed& p) { p.set_enum("mode", nv::ScaleMode::kCHANNEL), p.set("axis", 1), inexact(p); }},
    {"Identity", kIDENTITY, as_is},
    {"Cast", kCAST, conversion},
    {"ReduceSum ReduceProd ReduceMax ReduceMin ReduceMean", kREDUCE, reduction},
    {"- - GlobalMaxPool - GlobalAveragePool", kREDUCE, reduction},
    {"CumSum", kCUMULATIVE,
     [](Parsed& p) { p.copy("exclusive", "exclusive"), p.copy("reverse", "reverse"); }},
    {"Softmax", kSOFTMAX, softmax},
    {"LayerNormalization", kNORMALIZATION, normalization},
    {"InstanceNormalization", kNORMALIZATION, normalization},
    {"GroupNormalization", kNORMALIZATION, normalization},
    {"LRN", kLRN, lrn},
    {"MatMul", kMATRIX_MULTIPLY, matrix_product},
    {"Gemm", kMATRIX_MULTIPLY, matrix_product},
    {"Einsum", kEINSUM, [](Parsed& p) { p.copy("equation", "equation"); }},
    {"Conv", kCONVOLUTION, convolution},
    {"ConvTranspose", kDECONVOLUTION, convolution},
    {"MaxPool AveragePool", kPOOLING, pooling},
    {"Resize", kRESIZE, resize},
    {"Upsample", kRESIZE, resize},
    {"GridSample", kGRID_SAMPLE, grid_sample},
    {"Constant", kCONSTANT, constant},
    {"Range RandomUniform RandomNormal", kFILL, fill},
    {"Shape", kSHAPE, inexact},
    {"Transpose", kSHUFFLE, transposition},
    {"Reshape", kSHUFFLE, reshaping},
    {"Flatten", kSHUFFLE, inexact},
    {"Squeeze", kSQUEEZE, inexact},
    {"Unsqueeze", kUNSQUEEZE, inexact},
    {"Concat", kCONCATENATION, [](Parsed& p) { p.set("axis", p.axis(1)); }},
    {"Slice", kSLICE, inexact},
    {"Gather GatherElements GatherND", kGATHER, gathering},
    {"ScatterElements ScatterND", kSCATTER, scattering},
    {"OneHot", kONE_HOT, [](Parsed& p) { p.set("axis", p.integer("axis", -1)), inexact(p); }},
    {"ReverseSequence", kREVERSE_SEQUENCE,
     [](Parsed& p) { p.copy("batch_axis", "batch_axis"), p.copy("time_axis", "time_axis"); }},
    {"TopK", kTOPK, top_k},
    {"NonZero", kNON_ZERO, [](Parsed& p) { p.set_type("indices", DType::i64); }},
    {"NonMaxSuppression", kNMS, suppression},
    {"QuantizeLinear", kQUANTIZE, quantization},
    {"DequantizeLinear", kDEQUANTIZE, quantization},
};

struct Match {
  const Row* row = nullptr;
  int64_t operation = 0;
};

Match match(const NetworkNode& node) {
  if (!node.domain.empty() || node.op_type == "-") return {};
  for (const Row& row : kRows) {
    std::string_view rest = row.op_types;
    for (int64_t position = 0; !rest.empty(); ++position) {
      const std::string_view name = rest.substr(0, rest.find(' '));
      if (name == node.op_type) return {&row, position};
      rest.remove_prefix(std::min(name.size() + 1, rest.size()));
    }
  }
  return {};
}

}  // namespace

nv::LayerType parsed_layer_type(const NetworkNode& node) {
  const Row* row = match(node).row;
  return row != nullptr ? row->type : kPLUGIN;
}

ParsedSettings parsed_settings(const NetworkAdapter& network, const NetworkNode& node) {
  const auto [row, operation] = match(node);
  if (row == nullptr) return {};
  Parsed parsed(network, node);
  parsed.set("operation", operation);
  row->describe(parsed);
  return parsed.result;
}

}  // namespace tk::api
