#include <cctype>

#include "api/tensorrt/layers/layer.h"

namespace tk::api {
namespace {

using enum nv::LayerType;
using enum nv::DataType;

struct ActivationLayer final : LayerAdapter<nv::IActivationLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kACTIVATION, "Activation"}; }

  void setActivationType(nv::ActivationType value) noexcept override {
    set_enum("operation", value);
  }
  nv::ActivationType getActivationType() const noexcept override {
    return get<nv::ActivationType>("operation");
  }
  void setAlpha(float value) noexcept override { set_real("alpha", value); }
  void setBeta(float value) noexcept override { set_real("beta", value); }
  float getAlpha() const noexcept override { return parameter("alpha", defaults().alpha); }
  float getBeta() const noexcept override { return parameter("beta", defaults().beta); }

 private:
  ActivationParameters defaults() const {
    return default_activation_parameters(integer("operation"));
  }
  float parameter(const char* name, double fallback) const {
    return static_cast<float>(find(name) ? real(name) : fallback);
  }
};

struct ParametricReLULayer final : LayerAdapter<nv::IParametricReLULayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kPARAMETRIC_RELU, "ParametricReLU"}; }
};

struct UnaryLayer final : LayerAdapter<nv::IUnaryLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kUNARY, "Unary"}; }

  void setOperation(nv::UnaryOperation value) noexcept override { set_enum("operation", value); }
  nv::UnaryOperation getOperation() const noexcept override {
    return get<nv::UnaryOperation>("operation");
  }
};

struct ElementWiseLayer final : LayerAdapter<nv::IElementWiseLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kELEMENTWISE, "ElementWise"}; }

  void setOperation(nv::ElementWiseOperation value) noexcept override {
    set_enum("operation", value);
  }
  nv::ElementWiseOperation getOperation() const noexcept override {
    return get<nv::ElementWiseOperation>("operation");
  }
};

struct SelectLayer final : LayerAdapter<nv::ISelectLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kSELECT, "Select"}; }
};

struct ScaleLayer final : LayerAdapter<nv::IScaleLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kSCALE, "Scale"}; }

  void setMode(nv::ScaleMode value) noexcept override { set_enum("mode", value); }
  nv::ScaleMode getMode() const noexcept override { return get<nv::ScaleMode>("mode"); }
  void setShift(nv::Weights value) noexcept override { set_weights(2, LayerRole::shift, value); }
  nv::Weights getShift() const noexcept override { return weights(2); }
  void setScale(nv::Weights value) noexcept override { set_weights(1, LayerRole::scale, value); }
  nv::Weights getScale() const noexcept override { return weights(1); }
  void setPower(nv::Weights value) noexcept override { set_weights(3, LayerRole::other, value); }
  nv::Weights getPower() const noexcept override { return weights(3); }
  int32_t getChannelAxis() const noexcept override { return axis_or_default("axis"); }
  void setChannelAxis(int32_t value) noexcept override { set_integer("axis", value, Range()); }

  void configure(nv::ScaleMode mode, nv::Weights shift, nv::Weights scale, nv::Weights power) {
    setMode(mode);
    setShift(shift);
    setScale(scale);
    setPower(power);
  }
};

struct IdentityLayer final : LayerAdapter<nv::IIdentityLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kIDENTITY, "Identity"}; }
};

struct CastLayer final : LayerAdapter<nv::ICastLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kCAST, "Cast", 1, {{"to", "float32"}}}; }

  void setToType(nv::DataType value) noexcept override { set_type("to", value); }
  nv::DataType getToType() const noexcept override { return type("to"); }
};

struct ReduceLayer final : LayerAdapter<nv::IReduceLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kREDUCE, "Reduce"}; }

  void setOperation(nv::ReduceOperation value) noexcept override {
    set_integer("operation", static_cast<int64_t>(value),
                {0, static_cast<int64_t>(nv::ReduceOperation::kAVG)});
  }
  nv::ReduceOperation getOperation() const noexcept override {
    return get<nv::ReduceOperation>("operation");
  }
  void setReduceAxes(uint32_t value) noexcept override { set_integer("axes", value); }
  uint32_t getReduceAxes() const noexcept override { return get<uint32_t>("axes"); }
  void setKeepDimensions(bool value) noexcept override { set_integer("keep", value); }
  bool getKeepDimensions() const noexcept override { return get<bool>("keep"); }
};

struct CumulativeLayer final : LayerAdapter<nv::ICumulativeLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kCUMULATIVE, "Cumulative"}; }

  bool setOperation(nv::CumulativeOperation value) noexcept override {
    return set_enum("operation", value);
  }
  nv::CumulativeOperation getOperation() const noexcept override {
    return get<nv::CumulativeOperation>("operation");
  }
  void setExclusive(bool value) noexcept override { set_integer("exclusive", value); }
  bool getExclusive() const noexcept override { return get<bool>("exclusive"); }
  void setReverse(bool value) noexcept override { set_integer("reverse", value); }
  bool getReverse() const noexcept override { return get<bool>("reverse"); }
};

struct SoftMaxLayer final : LayerAdapter<nv::ISoftMaxLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kSOFTMAX, "Softmax"}; }

  void setAxes(uint32_t value) noexcept override { set_axis_bit("axis", value); }
  uint32_t getAxes() const noexcept override { return 1U << axis_or_default("axis"); }
};

struct RaggedSoftMaxLayer final : LayerAdapter<nv::IRaggedSoftMaxLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kRAGGED_SOFTMAX, "RaggedSoftmax"}; }
};

struct NormalizationLayer final : LayerAdapter<nv::INormalizationLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() {
    return {kNORMALIZATION, "Normalization", 3, {{"epsilon", 1e-5}, {"groups", 1}}};
  }

  void setEpsilon(float value) noexcept override { set_real("epsilon", value); }
  float getEpsilon() const noexcept override { return static_cast<float>(real("epsilon")); }
  void setAxes(uint32_t value) noexcept override { set_integer("axes", value); }
  uint32_t getAxes() const noexcept override { return get<uint32_t>("axes"); }
  void setNbGroups(int64_t value) noexcept override {
    set_integer("groups", value, {1, Range::kUnbounded});
  }
  int64_t getNbGroups() const noexcept override { return integer("groups"); }
  void setComputePrecision(nv::DataType value) noexcept override {
    set_type("compute", value, {kFLOAT, kHALF, kBF16});
  }
  nv::DataType getComputePrecision() const noexcept override { return type("compute"); }
  bool isV2() const noexcept override { return get<bool>("scales_channels"); }
};

struct LRNLayer final : LayerAdapter<nv::ILRNLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kLRN, "LRN"}; }

  void setWindowSize(int64_t value) noexcept override {
    edit([&] {
      if (value < 1 || value > 15 || value % 2 == 0) {
        fail(Fault::invalid_argument, "the window must be odd and from 1 to 15, not {}", value);
      }
      settings_to_edit()["size"] = value;
    });
  }
  int64_t getWindowSize() const noexcept override { return integer("size"); }
  void setAlpha(float value) noexcept override { set_real("alpha", value); }
  float getAlpha() const noexcept override { return static_cast<float>(real("alpha")); }
  void setBeta(float value) noexcept override { set_real("beta", value); }
  float getBeta() const noexcept override { return static_cast<float>(real("beta")); }
  void setK(float value) noexcept override { set_real("bias", value); }
  float getK() const noexcept override { return static_cast<float>(real("bias")); }
};

struct MatrixMultiplyLayer final : LayerAdapter<nv::IMatrixMultiplyLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kMATRIX_MULTIPLY, "MatrixMultiply"}; }

  void setOperation(int32_t index, nv::MatrixOperation op) noexcept override {
    if (const char* name = operand(index)) set_enum(name, op);
  }
  nv::MatrixOperation getOperation(int32_t index) const noexcept override {
    const char* name = operand(index);
    return name ? get<nv::MatrixOperation>(name) : nv::MatrixOperation::kNONE;
  }

 private:
  const char* operand(int32_t index, Method method = __builtin_FUNCTION()) const {
    const auto work = [&] { return checked_index(index, 2, "input") == 0 ? "first" : "second"; };
    return reporter().attempt(nullptr, work, method);
  }
};

/// Letters and ellipses, with commas before the one arrow that there may be.
bool is_equation(std::string_view rest) {
  for (bool is_result = false; !rest.empty();) {
    const bool is_arrow = !is_result && rest.starts_with("->");
    const bool is_single = std::isalpha(static_cast<unsigned char>(rest[0])) != 0 ||
                           rest[0] == ' ' || (rest[0] == ',' && !is_result);
    if (!is_arrow && !is_single && !rest.starts_with("...")) return false;
    rest.remove_prefix(is_single ? 1 : is_arrow ? 2 : 3);
    is_result = is_result || is_arrow;
  }
  return true;
}

struct EinsumLayer final : LayerAdapter<nv::IEinsumLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kEINSUM, "Einsum"}; }

  bool setEquation(const char* value) noexcept override {
    return edit([&] {
      if (!is_equation(checked_text(value, "the equation"))) {
        fail(Fault::invalid_argument, "'{}' is not an equation such as 'ij,jk->ik'", value);
      }
      settings_to_edit()["equation"] = std::string(value);
    });
  }
  const char* getEquation() const noexcept override { return text("equation"); }
};

}  // namespace

std::vector<LayerClass> arithmetic_classes() {
  return {kClassOf<ActivationLayer>,  kClassOf<ParametricReLULayer>, kClassOf<UnaryLayer>,
          kClassOf<ElementWiseLayer>, kClassOf<SelectLayer>,         kClassOf<ScaleLayer>,
          kClassOf<IdentityLayer>,    kClassOf<CastLayer>,           kClassOf<ReduceLayer>,
          kClassOf<CumulativeLayer>,  kClassOf<SoftMaxLayer>,        kClassOf<NormalizationLayer>,
          kClassOf<LRNLayer>,         kClassOf<MatrixMultiplyLayer>, kClassOf<EinsumLayer>};
}

nv::IActivationLayer* NetworkAdapter::addActivation(nv::ITensor& input,
                                                    nv::ActivationType type) noexcept {
  return add_layer<ActivationLayer>({&input}, [&](auto& layer) { layer.setActivationType(type); });
}

nv::IParametricReLULayer* NetworkAdapter::addParametricReLU(nv::ITensor& input,
                                                            nv::ITensor& slope) noexcept {
  return add_layer<ParametricReLULayer>({&input, &slope}, keep_defaults);
}

nv::IUnaryLayer* NetworkAdapter::addUnary(nv::ITensor& input,
                                          nv::UnaryOperation operation) noexcept {
  return add_layer<UnaryLayer>({&input}, [&](auto& layer) { layer.setOperation(operation); });
}

nv::IElementWiseLayer* NetworkAdapter::addElementWise(nv::ITensor& a, nv::ITensor& b,
                                                      nv::ElementWiseOperation op) noexcept {
  return add_layer<ElementWiseLayer>({&a, &b}, [&](auto& layer) { layer.setOperation(op); });
}

nv::ISelectLayer* NetworkAdapter::addSelect(nv::ITensor& condition, nv::ITensor& a,
                                            nv::ITensor& b) noexcept {
  return add_layer<SelectLayer>({&condition, &a, &b}, keep_defaults);
}

nv::IScaleLayer* NetworkAdapter::addScale(nv::ITensor& input, nv::ScaleMode mode, nv::Weights shift,
                                          nv::Weights scale, nv::Weights power) noexcept {
  return add_layer<ScaleLayer>({&input},
                               [&](auto& layer) { layer.configure(mode, shift, scale, power); });
}

nv::IScaleLayer* NetworkAdapter::addScaleNd(nv::ITensor& input, nv::ScaleMode mode,
                                            nv::Weights shift, nv::Weights scale, nv::Weights power,
                                            int32_t channel_axis) noexcept {
  return add_layer<ScaleLayer>({&input}, [&](auto& layer) {
    layer.configure(mode, shift, scale, power);
    layer.setChannelAxis(channel_axis);
  });
}

nv::IIdentityLayer* NetworkAdapter::addIdentity(nv::ITensor& input) noexcept {
  return add_layer<IdentityLayer>({&input}, keep_defaults);
}

nv::ICastLayer* NetworkAdapter::addCast(nv::ITensor& input, nv::DataType to_type) noexcept {
  return add_layer<CastLayer>({&input}, [&](auto& layer) { layer.setToType(to_type); });
}

nv::IReduceLayer* NetworkAdapter::addReduce(nv::ITensor& input, nv::ReduceOperation operation,
                                            uint32_t axes, bool keep) noexcept {
  return add_layer<ReduceLayer>({&input}, [&](auto& layer) {
    layer.setOperation(operation);
    layer.setReduceAxes(axes);
    layer.setKeepDimensions(keep);
  });
}

nv::ICumulativeLayer* NetworkAdapter::addCumulative(nv::ITensor& input, nv::ITensor& axis,
                                                    nv::CumulativeOperation operation,
                                                    bool exclusive, bool reverse) noexcept {
  return add_layer<CumulativeLayer>({&input, &axis}, [&](auto& layer) {
    layer.setOperation(operation);
    layer.setExclusive(exclusive);
    layer.setReverse(reverse);
  });
}

nv::ISoftMaxLayer* NetworkAdapter::addSoftMax(nv::ITensor& input) noexcept {
  return add_layer<SoftMaxLayer>({&input}, keep_defaults);
}

nv::IRaggedSoftMaxLayer* NetworkAdapter::addRaggedSoftMax(nv::ITensor& input,
                                                          nv::ITensor& bounds) noexcept {
  return add_layer<RaggedSoftMaxLayer>({&input, &bounds}, keep_defaults);
}

nv::INormalizationLayer* NetworkAdapter::addNormalization(nv::ITensor& input, nv::ITensor& scale,
                                                          nv::ITensor& bias,
                                                          uint32_t axes) noexcept {
  return add_layer<NormalizationLayer>({&input, &scale, &bias},
                                       [&](auto& layer) { layer.setAxes(axes); });
}

nv::INormalizationLayer* NetworkAdapter::addNormalizationV2(nv::ITensor& input, nv::ITensor& scale,
                                                            nv::ITensor& bias,
                                                            uint32_t axes) noexcept {
  return add_layer<NormalizationLayer>({&input, &scale, &bias}, [&](auto& layer) {
    layer.setAxes(axes);
    layer.set_integer("scales_channels", 1);
  });
}

nv::ILRNLayer* NetworkAdapter::addLRN(nv::ITensor& input, int64_t window, float alpha, float beta,
                                      float k) noexcept {
  return add_layer<LRNLayer>({&input}, [&](auto& layer) {
    layer.setWindowSize(window);
    layer.setAlpha(alpha);
    layer.setBeta(beta);
    layer.setK(k);
  });
}

nv::IMatrixMultiplyLayer* NetworkAdapter::addMatrixMultiply(nv::ITensor& input0,
                                                            nv::MatrixOperation op0,
                                                            nv::ITensor& input1,
                                                            nv::MatrixOperation op1) noexcept {
  return add_layer<MatrixMultiplyLayer>({&input0, &input1}, [&](auto& layer) {
    layer.setOperation(0, op0);
    layer.setOperation(1, op1);
  });
}

nv::IEinsumLayer* NetworkAdapter::addEinsum(nv::ITensor* const* inputs, int32_t count,
                                            const char* equation) noexcept {
  return add_layer<EinsumLayer>({inputs, count}, [&](auto& layer) { layer.setEquation(equation); });
}

}  // namespace tk::api
