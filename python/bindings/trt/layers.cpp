#include "parts.h"

namespace kiln::python::trt {
namespace {

/// Programs downcast by assigning to `__class__`, which checks nothing.
void require(const ILayer& layer, LayerType type) {
  if (layer.getType() != type) {
    nb::raise_type_error("layer '%s' is a %s, which its Python class does not describe",
                         layer.getName(), nb::str(nb::cast(layer.getType())).c_str());
  }
}

template <class Layer>
Layer& as(ILayer& layer, LayerType type) {
  require(layer, type);
  return static_cast<Layer&>(layer);
}

/// Binds a subclass's properties as if they were `ILayer`'s own. The code then depends only on
/// the type of the value, so there is much less to compile.
class LayerClass {
 public:
  LayerClass(nb::handle type, LayerType kind)
      : type_(nb::borrow<nb::class_<ILayer>>(type)), kind_(kind) {}

  template <class Layer, class Value>
  LayerClass& property(const char* name, Value (Layer::*get)() const noexcept) {
    type_.def_prop_ro(name, getter(static_cast<Getter<Value>>(get)));
    return *this;
  }

  template <class Layer, class Value, class Result, class Given>
  LayerClass& property(const char* name, Value (Layer::*get)() const noexcept,
                       Result (Layer::*set)(Given) noexcept) {
    return add(name, static_cast<Getter<Value>>(get), static_cast<Setter<Result, Given>>(set));
  }

  /// For what does not fit `property`. The functions check the layer's type with `as`.
  template <class Get, class Set>
  LayerClass& computed(const char* name, Get get, Set set) {
    type_.def_prop_rw(name, get, set);
    return *this;
  }

 private:
  template <class Value>
  using Getter = Value (ILayer::*)() const noexcept;
  template <class Result, class Given>
  using Setter = Result (ILayer::*)(Given) noexcept;

  template <class Value>
  auto getter(Getter<Value> get) const {
    return
        [get, kind = kind_](const ILayer& layer) { return require(layer, kind), (layer.*get)(); };
  }

  template <class Value, class Result, class Given>
  LayerClass& add(const char* name, Getter<Value> get, Setter<Result, Given> set) {
    type_.def_prop_rw(name, getter(get), [set, kind = kind_](ILayer& layer, Given value) {
      require(layer, kind);
      (layer.*set)(value);
    });
    return *this;
  }

  LayerClass& add(const char* name, Getter<Weights> get, Setter<void, Weights> set) {
    const auto borrow = [set, kind = kind_](nb::pointer_and_handle<ILayer> layer,
                                            nb::handle given) {
      require(*layer.p, kind);
      (layer.p->*set)(read<Weights>(given));
      hold(parent_of(layer.h), given);
    };
    type_.def_prop_rw(name, getter(get), borrow, nb::for_setter("value"_a.none()));
    return *this;
  }

  nb::class_<ILayer> type_;
  LayerType kind_;
};

using enum LayerType;

#define LAYER_UNDER(Base, Class, kind, ...)                      \
  {                                                              \
    using L = Class;                                             \
    LayerClass layer(nb::class_<L, Base>(module, #Class), kind); \
    __VA_ARGS__;                                                 \
  }
#define LAYER(Class, kind, ...) LAYER_UNDER(ILayer, Class, kind, __VA_ARGS__)
/// From the methods getStem and setStem.
#define PROPERTY(name, Stem) layer.property(#name, &L::get##Stem, &L::set##Stem)
#define READ_ONLY(name, method) layer.property(#name, &L::method)

template <int kIndex>
void define_operand(LayerClass& layer, const char* name) {
  using L = IMatrixMultiplyLayer;
  layer.computed(
      name, [](ILayer& self) { return as<L>(self, kMATRIX_MULTIPLY).getOperation(kIndex); },
      [](ILayer& self, MatrixOperation op) {
        as<L>(self, kMATRIX_MULTIPLY).setOperation(kIndex, op);
      });
}

template <auto kGet, auto kSet, auto kGetInteger, auto kSetInteger>
void define_number(LayerClass& layer, const char* name) {
  layer.computed(
      name,
      [](ILayer& self) -> nb::any {
        const auto& fill = as<IFillLayer>(self, kFILL);
        return nb::borrow<nb::any>(fill.isAlphaBetaInt64() ? nb::cast((fill.*kGetInteger)())
                                                           : nb::cast((fill.*kGet)()));
      },
      [](ILayer& self, nb::handle value) {
        auto& fill = as<IFillLayer>(self, kFILL);
        int64_t integer = 0;
        if (PyIndex_Check(value.ptr()) && nb::try_cast(value, integer)) {
          (fill.*kSetInteger)(integer);
        } else {
          (fill.*kSet)(static_cast<double>(nb::float_(value)));
        }
      });
}

std::vector<float> get_scales(ILayer& layer) {
  const auto& resize = as<IResizeLayer>(layer, kRESIZE);
  std::vector<float> scales(std::max(resize.getScales(0, nullptr), 0));
  if (!scales.empty()) resize.getScales(static_cast<int32_t>(scales.size()), scales.data());
  return scales;
}

void set_scales(ILayer& layer, const std::vector<float>& scales) {
  as<IResizeLayer>(layer, kRESIZE).setScales(scales.data(), static_cast<int32_t>(scales.size()));
}

template <class L>
void define_padding(LayerClass& layer) {
  PROPERTY(pre_padding, PrePadding);
  PROPERTY(post_padding, PostPadding);
  PROPERTY(padding_mode, PaddingMode);
  PROPERTY(padding_nd, PaddingNd);
  PROPERTY(stride_nd, StrideNd);
}

template <class L>
void define_convolution(LayerClass& layer) {
  define_padding<L>(layer);
  PROPERTY(num_output_maps, NbOutputMaps);
  PROPERTY(num_groups, NbGroups);
  PROPERTY(kernel, KernelWeights);
  PROPERTY(bias, BiasWeights);
  PROPERTY(kernel_size_nd, KernelSizeNd);
  PROPERTY(dilation_nd, DilationNd);
}

void bind_base(nb::module_& module) {
  using L = ILayer;
  nb::class_<L>(module, "ILayer")
      .def_prop_ro("type", &L::getType)
      .def_prop_rw("name", &L::getName, &L::setName)
      .def_prop_rw("metadata", &L::getMetadata, &L::setMetadata)
      .def_prop_rw("num_ranks", &L::getNbRanks, &L::setNbRanks)
      .def_prop_ro("num_inputs", &L::getNbInputs)
      .def_prop_ro("num_outputs", &L::getNbOutputs)
      .def("get_input", &L::getInput, "index"_a, kPart)
      .def("get_output", &L::getOutput, "index"_a, kPart)
      .def("set_input", &L::setInput, "index"_a, "tensor"_a)
      .def_prop_rw("precision", &L::getPrecision, &L::setPrecision)
      .def_prop_ro("precision_is_set", &L::precisionIsSet)
      .def("reset_precision", &L::resetPrecision)
      .def("set_output_type", &L::setOutputType, "index"_a, "dtype"_a)
      .def("get_output_type", &L::getOutputType, "index"_a)
      .def("output_type_is_set", &L::outputTypeIsSet, "index"_a)
      .def("reset_output_type", &L::resetOutputType, "index"_a)
      // One layer may have several instances: `get_layer` always makes a plain `ILayer`.
      .def(
          "__eq__", [](const L& self, const L& other) { return &self == &other; },
          nb::is_operator())
      .def("__hash__", [](const L& self) { return reinterpret_cast<intptr_t>(&self); });
}

void bind_arithmetic(nb::module_& module) {
  LAYER(IActivationLayer, kACTIVATION, PROPERTY(type, ActivationType), PROPERTY(alpha, Alpha),
        PROPERTY(beta, Beta));
  LAYER(ICastLayer, kCAST, PROPERTY(to_type, ToType));
  LAYER(ICumulativeLayer, kCUMULATIVE, PROPERTY(op, Operation), PROPERTY(exclusive, Exclusive),
        PROPERTY(reverse, Reverse));
  LAYER(IEinsumLayer, kEINSUM, PROPERTY(equation, Equation));
  LAYER(IElementWiseLayer, kELEMENTWISE, PROPERTY(op, Operation));
  LAYER(IIdentityLayer, kIDENTITY);
  LAYER(ILRNLayer, kLRN, PROPERTY(window_size, WindowSize), PROPERTY(alpha, Alpha),
        PROPERTY(beta, Beta), PROPERTY(k, K));
  LAYER(IMatrixMultiplyLayer, kMATRIX_MULTIPLY, define_operand<0>(layer, "op0"),
        define_operand<1>(layer, "op1"));
  LAYER(INormalizationLayer, kNORMALIZATION, PROPERTY(epsilon, Epsilon), PROPERTY(axes, Axes),
        PROPERTY(num_groups, NbGroups), PROPERTY(compute_precision, ComputePrecision),
        READ_ONLY(is_v2, isV2));
  LAYER(IParametricReLULayer, kPARAMETRIC_RELU);
  LAYER(IRaggedSoftMaxLayer, kRAGGED_SOFTMAX);
  LAYER(IReduceLayer, kREDUCE, PROPERTY(op, Operation), PROPERTY(axes, ReduceAxes),
        PROPERTY(keep_dims, KeepDimensions));
  LAYER(IScaleLayer, kSCALE, PROPERTY(mode, Mode), PROPERTY(shift, Shift), PROPERTY(scale, Scale),
        PROPERTY(power, Power), PROPERTY(channel_axis, ChannelAxis));
  LAYER(ISelectLayer, kSELECT);
  LAYER(ISoftMaxLayer, kSOFTMAX, PROPERTY(axes, Axes));
  LAYER(IUnaryLayer, kUNARY, PROPERTY(op, Operation));

  LAYER(IQuantizeLayer, kQUANTIZE, PROPERTY(axis, Axis), PROPERTY(block_shape, BlockShape),
        PROPERTY(to_type, ToType));
  LAYER(IDequantizeLayer, kDEQUANTIZE, PROPERTY(axis, Axis), PROPERTY(block_shape, BlockShape),
        PROPERTY(to_type, ToType));
  LAYER(IDynamicQuantizeLayer, kDYNAMIC_QUANTIZE, PROPERTY(axis, Axis),
        PROPERTY(block_size, BlockSize), PROPERTY(block_shape, BlockShape),
        PROPERTY(to_type, ToType), PROPERTY(scale_type, ScaleType));
}

void define_fill(LayerClass& layer) {
  using L = IFillLayer;
  PROPERTY(shape, Dimensions);
  PROPERTY(operation, Operation);
  PROPERTY(to_type, ToType);
  define_number<&L::getAlpha, &L::setAlpha, &L::getAlphaInt64, &L::setAlphaInt64>(layer, "alpha");
  define_number<&L::getBeta, &L::setBeta, &L::getBetaInt64, &L::setBetaInt64>(layer, "beta");
  nb::borrow<nb::class_<L>>(nb::type<L>()).def("is_alpha_beta_int64", &L::isAlphaBetaInt64);
}

void bind_movement(nb::module_& module) {
  LAYER(IConcatenationLayer, kCONCATENATION, PROPERTY(axis, Axis));
  LAYER(IConstantLayer, kCONSTANT, PROPERTY(weights, Weights), PROPERTY(shape, Dimensions));
  LAYER(IFillLayer, kFILL, define_fill(layer));
  LAYER(IGatherLayer, kGATHER, PROPERTY(axis, GatherAxis), PROPERTY(mode, Mode),
        PROPERTY(num_elementwise_dims, NbElementWiseDims));
  LAYER(INMSLayer, kNMS, PROPERTY(bounding_box_format, BoundingBoxFormat),
        PROPERTY(topk_box_limit, TopKBoxLimit), PROPERTY(indices_type, IndicesType));
  LAYER(INonZeroLayer, kNON_ZERO, PROPERTY(indices_type, IndicesType));
  LAYER(IOneHotLayer, kONE_HOT, PROPERTY(axis, Axis));
  LAYER(IReverseSequenceLayer, kREVERSE_SEQUENCE, PROPERTY(batch_axis, BatchAxis),
        PROPERTY(sequence_axis, SequenceAxis));
  LAYER(IScatterLayer, kSCATTER, PROPERTY(axis, Axis), PROPERTY(mode, Mode));
  LAYER(IShapeLayer, kSHAPE);
  LAYER(IShuffleLayer, kSHUFFLE, PROPERTY(first_transpose, FirstTranspose),
        PROPERTY(reshape_dims, ReshapeDimensions), PROPERTY(second_transpose, SecondTranspose),
        PROPERTY(zero_is_placeholder, ZeroIsPlaceholder));
  LAYER(ISliceLayer, kSLICE, PROPERTY(start, Start), PROPERTY(shape, Size),
        PROPERTY(stride, Stride), PROPERTY(mode, Mode), PROPERTY(axes, Axes));
  LAYER(ISqueezeLayer, kSQUEEZE);
  LAYER(ITopKLayer, kTOPK, PROPERTY(op, Operation), PROPERTY(k, K), PROPERTY(axes, ReduceAxes),
        PROPERTY(indices_type, IndicesType));
  LAYER(IUnsqueezeLayer, kUNSQUEEZE);
}

void bind_spatial(nb::module_& module) {
  LAYER(IConvolutionLayer, kCONVOLUTION, define_convolution<L>(layer));
  LAYER(IDeconvolutionLayer, kDECONVOLUTION, define_convolution<L>(layer));
  LAYER(IGridSampleLayer, kGRID_SAMPLE, PROPERTY(interpolation_mode, InterpolationMode),
        PROPERTY(align_corners, AlignCorners), PROPERTY(sample_mode, SampleMode));
  LAYER(IPaddingLayer, kPADDING, PROPERTY(pre_padding_nd, PrePaddingNd),
        PROPERTY(post_padding_nd, PostPaddingNd));
  LAYER(IPoolingLayer, kPOOLING, define_padding<L>(layer), PROPERTY(type, PoolingType),
        PROPERTY(blend_factor, BlendFactor), PROPERTY(window_size_nd, WindowSizeNd),
        PROPERTY(average_count_excludes_padding, AverageCountExcludesPadding));
  LAYER(IResizeLayer, kRESIZE, PROPERTY(shape, OutputDimensions),
        layer.computed("scales", get_scales, set_scales), PROPERTY(resize_mode, ResizeMode),
        PROPERTY(coordinate_transformation, CoordinateTransformation),
        PROPERTY(selector_for_single_pixel, SelectorForSinglePixel),
        PROPERTY(nearest_rounding, NearestRounding), PROPERTY(exclude_outside, ExcludeOutside),
        PROPERTY(cubic_coeff, CubicCoeff));
}

void bind_control(nb::module_& module) {
  LAYER(IAssertionLayer, kASSERTION, PROPERTY(message, Message));

  using OfLoop = ILoopBoundaryLayer;
  nb::class_<OfLoop, ILayer>(module, "ILoopBoundaryLayer").def_prop_ro("loop", &OfLoop::getLoop);
  LAYER_UNDER(OfLoop, IIteratorLayer, kITERATOR, PROPERTY(axis, Axis), PROPERTY(reverse, Reverse));
  LAYER_UNDER(OfLoop, ILoopOutputLayer, kLOOP_OUTPUT, PROPERTY(axis, Axis),
              READ_ONLY(kind, getLoopOutput));
  LAYER_UNDER(OfLoop, IRecurrenceLayer, kRECURRENCE);
  LAYER_UNDER(OfLoop, ITripLimitLayer, kTRIP_LIMIT, READ_ONLY(kind, getTripLimit));
  nb::class_<ILoop>(module, "ILoop")
      .def_prop_rw("name", &ILoop::getName, &ILoop::setName)
      .def("add_recurrence", &ILoop::addRecurrence, "initial_value"_a, kPart)
      .def("add_trip_limit", &ILoop::addTripLimit, "tensor"_a, "kind"_a, kPart)
      .def("add_iterator", &ILoop::addIterator, "tensor"_a, "axis"_a = 0, "reverse"_a = false,
           kPart)
      .def("add_loop_output", &ILoop::addLoopOutput, "tensor"_a, "kind"_a, "axis"_a = 0, kPart);

  using OfIf = IIfConditionalBoundaryLayer;
  nb::class_<OfIf, ILayer>(module, "IIfConditionalBoundaryLayer")
      .def_prop_ro("conditional", &OfIf::getConditional);
  LAYER_UNDER(OfIf, IConditionLayer, kCONDITION);
  LAYER_UNDER(OfIf, IIfConditionalInputLayer, kCONDITIONAL_INPUT);
  LAYER_UNDER(OfIf, IIfConditionalOutputLayer, kCONDITIONAL_OUTPUT);
  nb::class_<IIfConditional>(module, "IIfConditional")
      .def_prop_rw("name", &IIfConditional::getName, &IIfConditional::setName)
      .def("set_condition", &IIfConditional::setCondition, "condition"_a, kPart)
      .def("add_input", &IIfConditional::addInput, "input"_a, kPart)
      .def("add_output", &IIfConditional::addOutput, "true_subgraph_output"_a,
           "false_subgraph_output"_a, kPart);
}

void bind_attention(nb::module_& module) {
  using OfAttention = IAttentionBoundaryLayer;
  nb::class_<OfAttention, ILayer>(module, "IAttentionBoundaryLayer")
      .def_prop_ro("attention", &OfAttention::getAttention);
  LAYER_UNDER(OfAttention, IAttentionInputLayer, kATTENTION_INPUT);
  LAYER_UNDER(OfAttention, IAttentionOutputLayer, kATTENTION_OUTPUT);
  using A = IAttention;
  nb::class_<A>(module, "IAttention")
      .def_prop_rw("name", &A::getName, &A::setName)
      .def_prop_rw("metadata", &A::getMetadata, &A::setMetadata)
      .def_prop_rw("num_ranks", &A::getNbRanks, &A::setNbRanks)
      .def_prop_rw("mask", &A::getMask, &A::setMask)
      .def_prop_rw("norm_op", &A::getNormalizationOperation, &A::setNormalizationOperation)
      .def_prop_rw("decomposable", &A::getDecomposable, &A::setDecomposable)
      .def_prop_rw("causal", &A::getCausal, &A::setCausal)
      .def_prop_rw("causal_kind", &A::getCausalKind, &A::setCausalKind)
      .def_prop_rw("query_form", &A::getQueryForm, &A::setQueryForm)
      .def_prop_rw("key_value_form", &A::getKeyValueForm, &A::setKeyValueForm)
      .def_prop_rw("query_lengths", &A::getQueryLengths, &A::setQueryLengths,
                   nb::for_setter("value"_a.none()))
      .def_prop_rw("key_value_lengths", &A::getKeyValueLengths, &A::setKeyValueLengths,
                   nb::for_setter("value"_a.none()))
      .def_prop_rw("normalization_quantize_scale", &A::getNormalizationQuantizeScale,
                   &A::setNormalizationQuantizeScale)
      .def_prop_rw("normalization_quantize_to_type", &A::getNormalizationQuantizeToType,
                   &A::setNormalizationQuantizeToType)
      .def_prop_ro("num_inputs", &A::getNbInputs)
      .def_prop_ro("num_outputs", &A::getNbOutputs)
      .def("get_input", &A::getInput, "index"_a, kPart)
      .def("get_output", &A::getOutput, "index"_a, kPart)
      .def("set_input", &A::setInput, "index"_a, "tensor"_a);

  LAYER(IDistCollectiveLayer, kDIST_COLLECTIVE);
  LAYER(IKVCacheUpdateLayer, kKVCACHE_UPDATE, PROPERTY(cache_mode, CacheMode),
        PROPERTY(update_form, UpdateForm), PROPERTY(update_lengths, UpdateLengths));
  LAYER(IRotaryEmbeddingLayer, kROTARY_EMBEDDING, PROPERTY(interleaved, Interleaved),
        PROPERTY(rotary_embedding_dim, RotaryEmbeddingDim));
  LAYER(IMoELayer, kMOE, PROPERTY(activation_type, ActivationType),
        PROPERTY(quantization_to_type, QuantizationToType),
        PROPERTY(quantization_block_shape, QuantizationBlockShape),
        PROPERTY(dyn_q_output_scale_type, DynQOutputScaleType),
        PROPERTY(swiglu_param_limit, SwigluParamLimit),
        PROPERTY(swiglu_param_alpha, SwigluParamAlpha),
        PROPERTY(swiglu_param_beta, SwigluParamBeta));
  using M = IMoELayer;
  nb::borrow<nb::class_<M>>(nb::type<M>())
      .def("set_gated_weights", &M::setGatedWeights, "fc_gate_weights"_a, "fc_up_weights"_a,
           "fc_down_weights"_a, "activation_type"_a)
      .def("set_gated_biases", &M::setGatedBiases, "fc_gate_biases"_a, "fc_up_biases"_a,
           "fc_down_biases"_a)
      .def("set_quantization_static", &M::setQuantizationStatic, "fc_down_activation_scale"_a,
           "data_type"_a)
      .def("set_quantization_dynamic_dbl_q", &M::setQuantizationDynamicDblQ,
           "fc_down_activation_dbl_q_scale"_a, "data_type"_a, "block_shape"_a,
           "dyn_q_output_scale_type"_a)
      .def("set_swiglu_params", &M::setSwigluParams, "limit"_a, "alpha"_a, "beta"_a);
}

}  // namespace

void bind_layers(nb::module_& module) {
  bind_base(module);
  bind_arithmetic(module);
  bind_movement(module);
  bind_spatial(module);
  bind_control(module);
  bind_attention(module);
}

}  // namespace kiln::python::trt
