#include "api/tensorrt/layers/layer.h"

namespace tk::api {
namespace {

using enum nv::LayerType;
using enum nv::DataType;

struct QuantizeLayer final : LayerAdapter<nv::IQuantizeLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() {
    return {kQUANTIZE, "Quantize", 3, {{"axis", -1}, {"block", Ints()}, {"to", "int8"}}};
  }

  int32_t getAxis() const noexcept override { return get<int32_t>("axis"); }
  void setAxis(int32_t value) noexcept override { set_integer("axis", value); }
  bool setBlockShape(const nv::Dims& value) noexcept override {
    return set_dims("block", value, -1);
  }
  nv::Dims getBlockShape() const noexcept override { return dims("block"); }
  void setToType(nv::DataType value) noexcept override {
    set_type("to", value, {kINT8, kUINT8, kFP8, kINT4, kFP4});
  }
  nv::DataType getToType() const noexcept override { return type("to"); }
};

struct DequantizeLayer final : LayerAdapter<nv::IDequantizeLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() {
    return {kDEQUANTIZE, "Dequantize", 3, {{"axis", -1}, {"block", Ints()}, {"to", "float32"}}};
  }

  int32_t getAxis() const noexcept override { return get<int32_t>("axis"); }
  void setAxis(int32_t value) noexcept override { set_integer("axis", value); }
  bool setBlockShape(const nv::Dims& value) noexcept override {
    return set_dims("block", value, -1);
  }
  nv::Dims getBlockShape() const noexcept override { return dims("block"); }
  void setToType(nv::DataType value) noexcept override {
    set_type("to", value, {kFLOAT, kHALF, kBF16});
  }
  nv::DataType getToType() const noexcept override { return type("to"); }
};

struct DynamicQuantizeLayer final : LayerAdapter<nv::IDynamicQuantizeLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() {
    return {kDYNAMIC_QUANTIZE,
            "DynamicQuantize",
            2,
            {{"block", Ints()}, {"to", std::string(to_string(DType::f4e2m1))}},
            2};
  }

  void setToType(nv::DataType value) noexcept override {
    set_type("to", value, {kFP4, kFP8, kINT8});
  }
  nv::DataType getToType() const noexcept override { return type("to"); }
  void setScaleType(nv::DataType value) noexcept override {
    set_type("scale_type", value, {kFP8, kE8M0, kFLOAT});
  }
  nv::DataType getScaleType() const noexcept override { return type("scale_type"); }
  void setAxis(int32_t value) noexcept override { set_integer("axis", value); }
  int32_t getAxis() const noexcept override { return get<int32_t>("axis"); }
  void setBlockSize(int32_t value) noexcept override {
    set_integer("block_size", value, {1, Range::kUnbounded});
  }
  int32_t getBlockSize() const noexcept override { return get<int32_t>("block_size"); }
  void setBlockShape(const nv::Dims& value) noexcept override { set_dims("block", value, -1); }
  nv::Dims getBlockShape() const noexcept override { return dims("block"); }
};

}  // namespace

std::vector<LayerClass> quantization_classes() {
  return {kClassOf<QuantizeLayer>, kClassOf<DequantizeLayer>};
}

nv::IQuantizeLayer* NetworkAdapter::addQuantize(nv::ITensor& input, nv::ITensor& scale) noexcept {
  return add_layer<QuantizeLayer>({&input, &scale}, keep_defaults);
}

nv::IQuantizeLayer* NetworkAdapter::addQuantize(nv::ITensor& input, nv::ITensor& scale,
                                                nv::DataType type) noexcept {
  return add_layer<QuantizeLayer>({&input, &scale}, [&](auto& layer) { layer.setToType(type); });
}

nv::IDequantizeLayer* NetworkAdapter::addDequantize(nv::ITensor& input,
                                                    nv::ITensor& scale) noexcept {
  return add_layer<DequantizeLayer>({&input, &scale}, keep_defaults);
}

nv::IDequantizeLayer* NetworkAdapter::addDequantize(nv::ITensor& input, nv::ITensor& scale,
                                                    nv::DataType type) noexcept {
  return add_layer<DequantizeLayer>({&input, &scale}, [&](auto& layer) { layer.setToType(type); });
}

nv::IDynamicQuantizeLayer* NetworkAdapter::addDynamicQuantize(nv::ITensor& input, int32_t axis,
                                                              int32_t block_size, nv::DataType type,
                                                              nv::DataType scale_type) noexcept {
  return add_layer<DynamicQuantizeLayer>({&input}, [&](auto& layer) {
    layer.setAxis(axis);
    layer.setBlockSize(block_size);
    layer.setToType(type);
    layer.setScaleType(scale_type);
  });
}

nv::IDynamicQuantizeLayer* NetworkAdapter::addDynamicQuantizeV2(nv::ITensor& input,
                                                                const nv::Dims& block,
                                                                nv::DataType type,
                                                                nv::DataType scale_type) noexcept {
  return add_layer<DynamicQuantizeLayer>({&input}, [&](auto& layer) {
    layer.setBlockShape(block);
    layer.setToType(type);
    layer.setScaleType(scale_type);
  });
}

}  // namespace tk::api
