#include <algorithm>
#include <numeric>

#include "api/tensorrt/layers/layer.h"

namespace tk::api {
namespace {

using enum nv::LayerType;
using enum nv::DataType;

struct ConstantLayer final : LayerAdapter<nv::IConstantLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kCONSTANT, "Constant"}; }

  void setWeights(nv::Weights value) noexcept override {
    if (set_weights(0, LayerRole::constant, value)) shape_weights();
  }
  nv::Weights getWeights() const noexcept override { return weights(0); }
  void setDimensions(const nv::Dims& value) noexcept override {
    if (set_dims("shape", value, 0)) shape_weights();
  }
  nv::Dims getDimensions() const noexcept override { return dims("shape"); }

 private:
  /// Weights that need no reshape are a constant from the start, also to the body of a loop.
  void shape_weights(Method method = __builtin_FUNCTION()) {
    const auto work = [&] {
      if (node().inputs.empty() || !find("shape")) return;
      Tensor& given = *node().inputs[0]->weights;
      const Ints shape = from_dims(getDimensions());
      if (element_count(shape) == given.size()) given = Tensor(given.dtype(), shape, given.bytes());
    };
    edit(work, method);
  }
};

struct FillLayer final : LayerAdapter<nv::IFillLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() {
    return {kFILL, "Fill", 3, {{"alpha", 0.0}, {"beta", 1.0}, {"to", ""}}};
  }

  void setDimensions(const nv::Dims& value) noexcept override {
    if (set_dims("shape", value, 0)) connect(0, nullptr);
  }
  nv::Dims getDimensions() const noexcept override { return dims_unless(0, "shape"); }
  void setOperation(nv::FillOperation value) noexcept override { set_enum("operation", value); }
  nv::FillOperation getOperation() const noexcept override {
    return get<nv::FillOperation>("operation");
  }
  void setAlpha(double value) noexcept override { set_parameter(1, "alpha", value); }
  double getAlpha() const noexcept override { return input(1) ? -1 : parameter<double>("alpha"); }
  void setBeta(double value) noexcept override { set_parameter(2, "beta", value); }
  double getBeta() const noexcept override { return input(2) ? -1 : parameter<double>("beta"); }
  void setAlphaInt64(int64_t value) noexcept override { set_parameter(1, "alpha", value); }
  int64_t getAlphaInt64() const noexcept override {
    return input(1) ? -1 : parameter<int64_t>("alpha");
  }
  void setBetaInt64(int64_t value) noexcept override { set_parameter(2, "beta", value); }
  int64_t getBetaInt64() const noexcept override {
    return input(2) ? -1 : parameter<int64_t>("beta");
  }
  bool isAlphaBetaInt64() const noexcept override {
    return std::get_if<int64_t>(find("alpha")) || std::get_if<int64_t>(find("beta"));
  }
  void setToType(nv::DataType value) noexcept override {
    set_type("to", value, {kFLOAT, kHALF, kBF16, kINT32, kINT64});
  }
  nv::DataType getToType() const noexcept override { return type("to"); }

  void configure(const nv::Dims& dimensions, nv::FillOperation op) {
    // Callers that mean to give the dimensions as an input pass anything here.
    const auto is_size = [](int64_t size) { return size >= 0; };
    const int32_t rank = dimensions.nbDims;
    if (rank >= 0 &&
        (rank > nv::Dims::MAX_DIMS || std::all_of(dimensions.d, dimensions.d + rank, is_size))) {
      setDimensions(dimensions);
    }
    setOperation(op);
  }

 private:
  /// An int64 stays one, since a double does not hold them all.
  template <class T>
  void set_parameter(size_t index, const char* name, T value,
                     Method method = __builtin_FUNCTION()) {
    if (edit([&] { settings_to_edit()[name] = value; }, method)) connect(index, nullptr);
  }
  template <class T>
  T parameter(const char* name) const {
    if (std::get_if<int64_t>(find(name))) return get<T>(name);
    const double value = real(name);
    return std::is_floating_point_v<T> || std::abs(value) < 0x1p63 ? static_cast<T>(value) : 0;
  }
};

struct ShapeLayer final : LayerAdapter<nv::IShapeLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kSHAPE, "Shape"}; }
};

struct ShuffleLayer final : LayerAdapter<nv::IShuffleLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kSHUFFLE, "Shuffle", 2, {{"zero_copies", 1}}}; }

  void setFirstTranspose(nv::Permutation value) noexcept override { set_order("first", value); }
  nv::Permutation getFirstTranspose() const noexcept override { return order("first"); }
  void setReshapeDimensions(const nv::Dims& value) noexcept override {
    if (set_dims("shape", value, -1)) connect(1, nullptr);
  }
  nv::Dims getReshapeDimensions() const noexcept override { return dims_unless(1, "shape"); }
  void setSecondTranspose(nv::Permutation value) noexcept override { set_order("second", value); }
  nv::Permutation getSecondTranspose() const noexcept override { return order("second"); }
  void setZeroIsPlaceholder(bool value) noexcept override { set_integer("zero_copies", value); }
  bool getZeroIsPlaceholder() const noexcept override { return get<bool>("zero_copies"); }

 private:
  /// Entries past the rank may be anything.
  void set_order(const char* name, const nv::Permutation& given,
                 Method method = __builtin_FUNCTION()) {
    edit([&] { settings_to_edit()[name] = Ints(given.order, std::end(given.order)); }, method);
  }
  nv::Permutation order(const char* name) const {
    nv::Permutation result = {};
    std::iota(result.order, std::end(result.order), 0);
    const nv::Dims given = dims(name);
    std::copy_n(given.d, given.nbDims, result.order);
    return result;
  }
};

struct SqueezeLayer final : LayerAdapter<nv::ISqueezeLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kSQUEEZE, "Squeeze"}; }
};

struct UnsqueezeLayer final : LayerAdapter<nv::IUnsqueezeLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kUNSQUEEZE, "Unsqueeze"}; }
};

struct ConcatenationLayer final : LayerAdapter<nv::IConcatenationLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kCONCATENATION, "Concatenation"}; }

  void setAxis(int32_t value) noexcept override { set_integer("axis", value, Range()); }
  int32_t getAxis() const noexcept override { return axis_or_default("axis"); }
};

struct SliceLayer final : LayerAdapter<nv::ISliceLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kSLICE, "Slice", 6}; }

  void setStart(const nv::Dims& value) noexcept override {
    if (set_dims("start", value)) connect(1, nullptr);
  }
  nv::Dims getStart() const noexcept override { return dims_unless(1, "start"); }
  void setSize(const nv::Dims& value) noexcept override {
    if (set_dims("size", value)) connect(2, nullptr);
  }
  nv::Dims getSize() const noexcept override { return dims_unless(2, "size"); }
  void setStride(const nv::Dims& value) noexcept override {
    if (set_dims("stride", value)) connect(3, nullptr);
  }
  nv::Dims getStride() const noexcept override { return dims_unless(3, "stride"); }
  void setMode(nv::SampleMode value) noexcept override { set_enum("outside", value); }
  nv::SampleMode getMode() const noexcept override { return get<nv::SampleMode>("outside"); }
  void setAxes(const nv::Dims& value) noexcept override {
    if (set_dims("axes", value)) connect(5, nullptr);
  }
  nv::Dims getAxes() const noexcept override { return dims_unless(5, "axes"); }
};

struct GatherLayer final : LayerAdapter<nv::IGatherLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kGATHER, "Gather"}; }

  void setGatherAxis(int32_t value) noexcept override { set_integer("axis", value, Range()); }
  int32_t getGatherAxis() const noexcept override { return get<int32_t>("axis"); }
  void setNbElementWiseDims(int32_t value) noexcept override {
    set_integer("shared", value, Range());
  }
  int32_t getNbElementWiseDims() const noexcept override { return get<int32_t>("shared"); }
  void setMode(nv::GatherMode value) noexcept override { set_enum("operation", value); }
  nv::GatherMode getMode() const noexcept override { return get<nv::GatherMode>("operation"); }
};

struct ScatterLayer final : LayerAdapter<nv::IScatterLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kSCATTER, "Scatter"}; }

  void setMode(nv::ScatterMode value) noexcept override { set_enum("operation", value); }
  nv::ScatterMode getMode() const noexcept override { return get<nv::ScatterMode>("operation"); }
  void setAxis(int32_t value) noexcept override { set_integer("axis", value); }
  int32_t getAxis() const noexcept override { return get<int32_t>("axis"); }
};

struct OneHotLayer final : LayerAdapter<nv::IOneHotLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kONE_HOT, "OneHot"}; }

  void setAxis(int32_t value) noexcept override { set_integer("axis", value); }
  int32_t getAxis() const noexcept override { return get<int32_t>("axis"); }
};

struct ReverseSequenceLayer final : LayerAdapter<nv::IReverseSequenceLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() {
    return {kREVERSE_SEQUENCE, "ReverseSequence", 2, {{"batch_axis", 1}}};
  }

  void setBatchAxis(int32_t value) noexcept override { set_integer("batch_axis", value, Range()); }
  int32_t getBatchAxis() const noexcept override { return get<int32_t>("batch_axis"); }
  void setSequenceAxis(int32_t value) noexcept override {
    set_integer("time_axis", value, Range());
  }
  int32_t getSequenceAxis() const noexcept override { return get<int32_t>("time_axis"); }
};

struct TopKLayer final : LayerAdapter<nv::ITopKLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kTOPK, "TopK", 2, {}, 2}; }

  void setOperation(nv::TopKOperation value) noexcept override { set_enum("operation", value); }
  nv::TopKOperation getOperation() const noexcept override {
    return get<nv::TopKOperation>("operation");
  }
  void setK(int32_t value) noexcept override {
    if (set_integer("k", value, Range())) connect(1, nullptr);
  }
  int32_t getK() const noexcept override { return input(1) ? -1 : get<int32_t>("k"); }
  void setReduceAxes(uint32_t value) noexcept override { set_axis_bit("axis", value); }
  uint32_t getReduceAxes() const noexcept override { return 1U << axis_or_default("axis"); }
  bool setIndicesType(nv::DataType value) noexcept override {
    return set_type("indices", value, {kINT32, kINT64});
  }
  nv::DataType getIndicesType() const noexcept override { return type("indices"); }
};

struct NonZeroLayer final : LayerAdapter<nv::INonZeroLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kNON_ZERO, "NonZero"}; }

  bool setIndicesType(nv::DataType value) noexcept override {
    return set_type("indices", value, {kINT32, kINT64});
  }
  nv::DataType getIndicesType() const noexcept override { return type("indices"); }
};

struct NMSLayer final : LayerAdapter<nv::INMSLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kNMS, "NMS", 5, {{"limit", 5000}}, 2}; }

  void setBoundingBoxFormat(nv::BoundingBoxFormat value) noexcept override {
    set_enum("format", value);
  }
  nv::BoundingBoxFormat getBoundingBoxFormat() const noexcept override {
    return get<nv::BoundingBoxFormat>("format");
  }
  void setTopKBoxLimit(int32_t value) noexcept override {
    set_integer("limit", value, {1, Range::kUnbounded});
  }
  int32_t getTopKBoxLimit() const noexcept override { return get<int32_t>("limit"); }
  bool setIndicesType(nv::DataType value) noexcept override {
    return set_type("indices", value, {kINT32, kINT64});
  }
  nv::DataType getIndicesType() const noexcept override { return type("indices"); }
};

}  // namespace

std::vector<LayerClass> movement_classes() {
  return {kClassOf<ConstantLayer>,      kClassOf<FillLayer>,    kClassOf<ShapeLayer>,
          kClassOf<ShuffleLayer>,       kClassOf<SqueezeLayer>, kClassOf<UnsqueezeLayer>,
          kClassOf<ConcatenationLayer>, kClassOf<SliceLayer>,   kClassOf<GatherLayer>,
          kClassOf<ScatterLayer>,       kClassOf<OneHotLayer>,  kClassOf<ReverseSequenceLayer>,
          kClassOf<TopKLayer>,          kClassOf<NonZeroLayer>, kClassOf<NMSLayer>};
}

nv::IConstantLayer* NetworkAdapter::addConstant(const nv::Dims& dimensions,
                                                nv::Weights weights) noexcept {
  return add_layer<ConstantLayer>({}, [&](auto& layer) {
    layer.setDimensions(dimensions);
    layer.setWeights(weights);
  });
}

nv::IFillLayer* NetworkAdapter::addFill(const nv::Dims& dimensions, nv::FillOperation op) noexcept {
  return add_layer<FillLayer>({}, [&](auto& layer) { layer.configure(dimensions, op); });
}

nv::IFillLayer* NetworkAdapter::addFill(const nv::Dims& dimensions, nv::FillOperation op,
                                        nv::DataType type) noexcept {
  return add_layer<FillLayer>({}, [&](auto& layer) {
    layer.configure(dimensions, op);
    layer.setToType(type);
  });
}

nv::IShapeLayer* NetworkAdapter::addShape(nv::ITensor& input) noexcept {
  return add_layer<ShapeLayer>({&input}, keep_defaults);
}

nv::IShuffleLayer* NetworkAdapter::addShuffle(nv::ITensor& input) noexcept {
  return add_layer<ShuffleLayer>({&input}, keep_defaults);
}

nv::ISqueezeLayer* NetworkAdapter::addSqueeze(nv::ITensor& input, nv::ITensor& axes) noexcept {
  return add_layer<SqueezeLayer>({&input, &axes}, keep_defaults);
}

nv::IUnsqueezeLayer* NetworkAdapter::addUnsqueeze(nv::ITensor& input, nv::ITensor& axes) noexcept {
  return add_layer<UnsqueezeLayer>({&input, &axes}, keep_defaults);
}

nv::IConcatenationLayer* NetworkAdapter::addConcatenation(nv::ITensor* const* inputs,
                                                          int32_t count) noexcept {
  return add_layer<ConcatenationLayer>({inputs, count}, [&](auto& layer) {
    layer.edit([&] { checked_index(0, count, "input"); }, "addConcatenation");
  });
}

nv::ISliceLayer* NetworkAdapter::addSlice(nv::ITensor& input, const nv::Dims& start,
                                          const nv::Dims& size, const nv::Dims& stride) noexcept {
  return add_layer<SliceLayer>({&input}, [&](auto& layer) {
    // An `nbDims` of -1 leaves room for an input.
    if (start.nbDims != -1) layer.setStart(start);
    if (size.nbDims != -1) layer.setSize(size);
    if (stride.nbDims != -1) layer.setStride(stride);
  });
}

nv::IGatherLayer* NetworkAdapter::addGather(nv::ITensor& data, nv::ITensor& indices,
                                            int32_t axis) noexcept {
  return add_layer<GatherLayer>({&data, &indices}, [&](auto& layer) { layer.setGatherAxis(axis); });
}

nv::IGatherLayer* NetworkAdapter::addGatherV2(nv::ITensor& data, nv::ITensor& indices,
                                              nv::GatherMode mode) noexcept {
  return add_layer<GatherLayer>({&data, &indices}, [&](auto& layer) { layer.setMode(mode); });
}

nv::IScatterLayer* NetworkAdapter::addScatter(nv::ITensor& data, nv::ITensor& indices,
                                              nv::ITensor& updates, nv::ScatterMode mode) noexcept {
  return add_layer<ScatterLayer>({&data, &indices, &updates},
                                 [&](auto& layer) { layer.setMode(mode); });
}

nv::IOneHotLayer* NetworkAdapter::addOneHot(nv::ITensor& indices, nv::ITensor& values,
                                            nv::ITensor& depth, int32_t axis) noexcept {
  return add_layer<OneHotLayer>({&indices, &values, &depth},
                                [&](auto& layer) { layer.setAxis(axis); });
}

nv::IReverseSequenceLayer* NetworkAdapter::addReverseSequence(nv::ITensor& input,
                                                              nv::ITensor& lengths) noexcept {
  return add_layer<ReverseSequenceLayer>({&input, &lengths}, keep_defaults);
}

nv::ITopKLayer* NetworkAdapter::addTopK(nv::ITensor& input, nv::TopKOperation op, int32_t k,
                                        uint32_t axes) noexcept {
  return addTopK(input, op, k, axes, kINT32);
}

nv::ITopKLayer* NetworkAdapter::addTopK(nv::ITensor& input, nv::TopKOperation op, int32_t k,
                                        uint32_t axes, nv::DataType type) noexcept {
  return add_layer<TopKLayer>({&input}, [&](auto& layer) {
    layer.setOperation(op);
    layer.setK(k);
    layer.setReduceAxes(axes);
    layer.setIndicesType(type);
  });
}

nv::INonZeroLayer* NetworkAdapter::addNonZero(nv::ITensor& input) noexcept {
  return addNonZero(input, kINT32);
}

nv::INonZeroLayer* NetworkAdapter::addNonZero(nv::ITensor& input, nv::DataType type) noexcept {
  return add_layer<NonZeroLayer>({&input}, [&](auto& layer) { layer.setIndicesType(type); });
}

nv::INMSLayer* NetworkAdapter::addNMS(nv::ITensor& boxes, nv::ITensor& scores,
                                      nv::ITensor& most) noexcept {
  return addNMS(boxes, scores, most, kINT32);
}

nv::INMSLayer* NetworkAdapter::addNMS(nv::ITensor& boxes, nv::ITensor& scores, nv::ITensor& most,
                                      nv::DataType type) noexcept {
  return add_layer<NMSLayer>({&boxes, &scores, &most},
                             [&](auto& layer) { layer.setIndicesType(type); });
}

}  // namespace tk::api
