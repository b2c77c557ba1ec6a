#include <algorithm>
#include <cmath>

#include "api/tensorrt/layers/layer.h"

namespace tk::api {
namespace {

using enum nv::LayerType;
using enum nv::DataType;

/// What convolutions and pools share.
template <class Interface>
struct WindowLayer : LayerAdapter<Interface> {
  using LayerAdapter<Interface>::LayerAdapter;

  void setPrePadding(const nv::Dims& value) noexcept override {
    this->set_dims("before", value, 0);
  }
  nv::Dims getPrePadding() const noexcept override { return per_axis("before", 0); }
  void setPostPadding(const nv::Dims& value) noexcept override {
    this->set_dims("after", value, 0);
  }
  nv::Dims getPostPadding() const noexcept override { return per_axis("after", 0); }
  void setPaddingMode(nv::PaddingMode value) noexcept override { this->set_enum("padding", value); }
  nv::PaddingMode getPaddingMode() const noexcept override {
    return this->template get<nv::PaddingMode>("padding");
  }
  void setStrideNd(const nv::Dims& value) noexcept override { this->set_dims("strides", value, 1); }
  nv::Dims getStrideNd() const noexcept override { return per_axis("strides", 1); }
  void setPaddingNd(const nv::Dims& value) noexcept override {
    if (this->set_dims("before", value, 0)) this->set_dims("after", value, 0);
  }
  nv::Dims getPaddingNd() const noexcept override { return getPrePadding(); }

  /// The setting, or else `fallback` for each axis of the kernel.
  nv::Dims per_axis(const char* name, int64_t fallback) const {
    if (this->find(name)) return this->dims(name);
    nv::Dims filled = this->dims("kernel");
    std::fill_n(filled.d, filled.nbDims, fallback);
    return filled;
  }
};

template <class Interface, nv::LayerType layer_type>
struct KernelLayer final : WindowLayer<Interface> {
  using WindowLayer<Interface>::WindowLayer;
  static LayerKind describe() {
    return {layer_type,
            layer_type == kCONVOLUTION ? "Convolution" : "Deconvolution",
            3,
            {{"groups", 1}}};
  }

  void setNbOutputMaps(int64_t value) noexcept override {
    this->set_integer("maps", value, {1, Range::kUnbounded});
  }
  int64_t getNbOutputMaps() const noexcept override { return this->integer("maps"); }
  void setNbGroups(int64_t value) noexcept override {
    this->set_integer("groups", value, {1, Range::kUnbounded});
  }
  int64_t getNbGroups() const noexcept override { return this->integer("groups"); }
  void setKernelWeights(nv::Weights value) noexcept override {
    this->set_weights(1, LayerRole::kernel, value);
  }
  nv::Weights getKernelWeights() const noexcept override { return this->weights(1); }
  void setBiasWeights(nv::Weights value) noexcept override {
    this->set_weights(2, LayerRole::bias, value);
  }
  nv::Weights getBiasWeights() const noexcept override { return this->weights(2); }
  void setKernelSizeNd(const nv::Dims& value) noexcept override {
    this->set_dims("kernel", value, 1);
  }
  nv::Dims getKernelSizeNd() const noexcept override { return this->dims("kernel"); }
  void setDilationNd(const nv::Dims& value) noexcept override {
    this->set_dims("dilations", value, 1);
  }
  nv::Dims getDilationNd() const noexcept override { return this->per_axis("dilations", 1); }

  void configure(int64_t maps, const nv::Dims& size, nv::Weights kernel, nv::Weights bias) {
    setNbOutputMaps(maps);
    setKernelSizeNd(size);
    setKernelWeights(kernel);
    setBiasWeights(bias);
  }
};
using ConvolutionLayer = KernelLayer<nv::IConvolutionLayer, kCONVOLUTION>;
using DeconvolutionLayer = KernelLayer<nv::IDeconvolutionLayer, kDECONVOLUTION>;

struct PoolingLayer final : WindowLayer<nv::IPoolingLayer> {
  using WindowLayer::WindowLayer;
  static LayerKind describe() { return {kPOOLING, "Pooling", 1, {{"excludes_padding", 1}}}; }

  void setPoolingType(nv::PoolingType value) noexcept override { set_enum("operation", value); }
  nv::PoolingType getPoolingType() const noexcept override {
    return get<nv::PoolingType>("operation");
  }
  void setBlendFactor(float value) noexcept override { set_real("blend", value); }
  float getBlendFactor() const noexcept override { return static_cast<float>(real("blend")); }
  void setAverageCountExcludesPadding(bool value) noexcept override {
    set_integer("excludes_padding", value);
  }
  bool getAverageCountExcludesPadding() const noexcept override {
    return get<bool>("excludes_padding");
  }
  void setWindowSizeNd(const nv::Dims& value) noexcept override { set_dims("kernel", value, 1); }
  nv::Dims getWindowSizeNd() const noexcept override { return dims("kernel"); }
};

struct PaddingLayer final : LayerAdapter<nv::IPaddingLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kPADDING, "Padding"}; }

  void setPrePaddingNd(const nv::Dims& value) noexcept override { set_dims("before", value); }
  nv::Dims getPrePaddingNd() const noexcept override { return dims("before"); }
  void setPostPaddingNd(const nv::Dims& value) noexcept override { set_dims("after", value); }
  nv::Dims getPostPaddingNd() const noexcept override { return dims("after"); }
};

struct ResizeLayer final : LayerAdapter<nv::IResizeLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() {
    return {kRESIZE,
            "Resize",
            2,
            {{"transform", static_cast<int64_t>(nv::ResizeCoordinateTransformation::kASYMMETRIC)},
             {"rounding", static_cast<int64_t>(nv::ResizeRoundMode::kFLOOR)},
             {"cubic", -0.75}}};
  }

  void setOutputDimensions(const nv::Dims& value) noexcept override {
    if (edit([&] { check_static(); }) && set_dims("shape", value, 0)) {
      node().attributes.erase("scales");
    }
  }
  nv::Dims getOutputDimensions() const noexcept override { return dims_unless(1, "shape"); }
  void setScales(const float* scales, int32_t count) noexcept override {
    edit([&] {
      check_static();
      const auto is_valid = [](float scale) { return scale > 0 && std::isfinite(scale); };
      if (!scales || count < 1 || count > nv::Dims::MAX_DIMS ||
          !std::all_of(scales, scales + count, is_valid)) {
        fail(Fault::invalid_argument, "there must be 1 to {} scales, each above 0",
             nv::Dims::MAX_DIMS);
      }
      settings_to_edit()["scales"] = std::vector<double>(scales, scales + count);
      settings_to_edit().erase("shape");
    });
  }
  int32_t getScales(int32_t size, float* scales) const noexcept override {
    const auto* held = std::get_if<std::vector<double>>(find("scales"));
    if (held == nullptr || input(1) != nullptr) return -1;
    if (scales != nullptr && size == std::ssize(*held)) std::ranges::copy(*held, scales);
    return static_cast<int32_t>(held->size());
  }
  void setResizeMode(nv::InterpolationMode value) noexcept override { set_enum("mode", value); }
  nv::InterpolationMode getResizeMode() const noexcept override {
    return get<nv::InterpolationMode>("mode");
  }
  void setCoordinateTransformation(nv::ResizeCoordinateTransformation value) noexcept override {
    set_enum("transform", value);
  }
  nv::ResizeCoordinateTransformation getCoordinateTransformation() const noexcept override {
    return get<nv::ResizeCoordinateTransformation>("transform");
  }
  void setSelectorForSinglePixel(nv::ResizeSelector value) noexcept override {
    set_enum("selector", value);
  }
  nv::ResizeSelector getSelectorForSinglePixel() const noexcept override {
    return get<nv::ResizeSelector>("selector");
  }
  void setNearestRounding(nv::ResizeRoundMode value) noexcept override {
    set_enum("rounding", value);
  }
  nv::ResizeRoundMode getNearestRounding() const noexcept override {
    return get<nv::ResizeRoundMode>("rounding");
  }
  void setCubicCoeff(float value) noexcept override { set_real("cubic", value); }
  float getCubicCoeff() const noexcept override { return static_cast<float>(real("cubic")); }
  void setExcludeOutside(bool value) noexcept override { set_integer("excludes_outside", value); }
  bool getExcludeOutside() const noexcept override { return get<bool>("excludes_outside"); }

 private:
  void check_static() {
    settings_to_edit();
    if (input(1) != nullptr) fail(Fault::invalid_argument, "input 1 gives the output dimensions");
  }
};

struct GridSampleLayer final : LayerAdapter<nv::IGridSampleLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() {
    return {kGRID_SAMPLE,
            "GridSample",
            2,
            {{"mode", static_cast<int64_t>(nv::InterpolationMode::kLINEAR)},
             {"outside", static_cast<int64_t>(nv::SampleMode::kFILL)}}};
  }

  void setInterpolationMode(nv::InterpolationMode value) noexcept override {
    set_enum("mode", value);
  }
  nv::InterpolationMode getInterpolationMode() const noexcept override {
    return get<nv::InterpolationMode>("mode");
  }
  void setAlignCorners(bool value) noexcept override { set_integer("aligns_corners", value); }
  bool getAlignCorners() const noexcept override { return get<bool>("aligns_corners"); }
  bool setSampleMode(nv::SampleMode value) noexcept override {
    return edit([&] {
      if (checked_enum(value) < nv::SampleMode::kCLAMP) {
        fail(Fault::invalid_argument, "the mode must be kCLAMP, kFILL or kREFLECT");
      }
      settings_to_edit()["outside"] = static_cast<int64_t>(value);
    });
  }
  nv::SampleMode getSampleMode() const noexcept override { return get<nv::SampleMode>("outside"); }
};

}  // namespace

std::vector<LayerClass> spatial_classes() {
  return {kClassOf<ConvolutionLayer>, kClassOf<DeconvolutionLayer>, kClassOf<PoolingLayer>,
          kClassOf<ResizeLayer>, kClassOf<GridSampleLayer>};
}

nv::IConvolutionLayer* NetworkAdapter::addConvolutionNd(nv::ITensor& input, int64_t maps,
                                                        const nv::Dims& size, nv::Weights kernel,
                                                        nv::Weights bias) noexcept {
  return add_layer<ConvolutionLayer>(
      {&input}, [&](auto& layer) { layer.configure(maps, size, kernel, bias); });
}

nv::IDeconvolutionLayer* NetworkAdapter::addDeconvolutionNd(nv::ITensor& input, int64_t maps,
                                                            nv::Dims size, nv::Weights kernel,
                                                            nv::Weights bias) noexcept {
  return add_layer<DeconvolutionLayer>(
      {&input}, [&](auto& layer) { layer.configure(maps, size, kernel, bias); });
}

nv::IPoolingLayer* NetworkAdapter::addPoolingNd(nv::ITensor& input, nv::PoolingType type,
                                                const nv::Dims& size) noexcept {
  return add_layer<PoolingLayer>({&input}, [&](auto& layer) {
    layer.setPoolingType(type);
    layer.setWindowSizeNd(size);
  });
}

nv::IPaddingLayer* NetworkAdapter::addPaddingNd(nv::ITensor& input, const nv::Dims& before,
                                                const nv::Dims& after) noexcept {
  return add_layer<PaddingLayer>({&input}, [&](auto& layer) {
    layer.setPrePaddingNd(before);
    layer.setPostPaddingNd(after);
  });
}

nv::IResizeLayer* NetworkAdapter::addResize(nv::ITensor& input) noexcept {
  return add_layer<ResizeLayer>({&input}, keep_defaults);
}

nv::IGridSampleLayer* NetworkAdapter::addGridSample(nv::ITensor& input,
                                                    nv::ITensor& grid) noexcept {
  return add_layer<GridSampleLayer>({&input, &grid}, keep_defaults);
}

}  // namespace tk::api
