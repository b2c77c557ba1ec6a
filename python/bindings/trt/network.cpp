#include "parts.h"

namespace kiln::python::trt {
namespace {

using N = INetworkDefinition;
using Tensors = std::vector<ITensor*>;
using nvinfer1::DataType;

/// Never a subclass, some of which give `type` another meaning.
nb::object plain_layer(N& network, int32_t index) {
  ILayer* const layer = network.getLayer(index);
  return layer ? nb::inst_reference(nb::type<ILayer>(), layer) : nb::none();
}

nb::object layer_at(N& network, int32_t index) {
  const int32_t count = network.getNbLayers();
  if (index < -count || index >= count) throw nb::index_error("the network has no such layer");
  return plain_layer(network, index < 0 ? index + count : index);
}

void bind_tensor(nb::module_& module) {
  using T = ITensor;
  using Range = std::optional<std::pair<float, float>>;
  nb::class_<T>(module, "ITensor", nb::is_weak_referenceable())
      .def_prop_rw("name", &T::getName, &T::setName)
      .def_prop_rw("shape", &T::getDimensions, &T::setDimensions)
      .def_prop_rw("dtype", &T::getType, &T::setType)
      .def_prop_rw("location", &T::getLocation, &T::setLocation)
      .def_prop_rw("allowed_formats", &T::getAllowedFormats, &T::setAllowedFormats)
      .def_prop_rw("broadcast_across_batch", &T::getBroadcastAcrossBatch,
                   &T::setBroadcastAcrossBatch)
      .def_prop_ro("is_network_input", &T::isNetworkInput)
      .def_prop_ro("is_network_output", &T::isNetworkOutput)
      .def_prop_ro("is_shape_tensor", &T::isShapeTensor)
      .def_prop_ro("is_execution_tensor", &T::isExecutionTensor)
      .def("get_dimension_name", &T::getDimensionName, "index"_a)
      .def("set_dimension_name", &T::setDimensionName, "index"_a, "name"_a.none())
      .def_prop_rw(
          "dynamic_range",
          [](const T& self) {
            if (!self.dynamicRangeIsSet()) return Range();
            return Range({self.getDynamicRangeMin(), self.getDynamicRangeMax()});
          },
          [](T& self, std::pair<float, float> range) {
            if (!self.setDynamicRange(range.first, range.second)) {
              throw nb::value_error("a dynamic range must be finite and in order");
            }
          })
      .def("set_dynamic_range", &T::setDynamicRange, "min"_a, "max"_a)
      .def("reset_dynamic_range", &T::resetDynamicRange);
}

void define_edits(nb::class_<N>& type) {
  define_error_recorder(type);
  type.def_prop_rw("name", &N::getName, &N::setName)
      .def_prop_ro("builder", &N::getBuilder)
      .def_prop_ro("flags", &N::getFlags)
      .def("get_flag", &N::getFlag, "flag"_a)
      .def_prop_ro("has_implicit_batch_dimension", &N::hasImplicitBatchDimension)
      .def_prop_ro("num_inputs", &N::getNbInputs)
      .def_prop_ro("num_outputs", &N::getNbOutputs)
      .def_prop_ro("num_layers", &N::getNbLayers)
      .def("__len__", &N::getNbLayers)
      .def("__bool__", [](const N& /*self*/) { return true; })  // Programs test a new one so.
      .def("__getitem__", layer_at, kChild,
           nb::sig("def __getitem__(self, index: int, /) -> ILayer"))
      .def("get_layer", plain_layer, "index"_a, kChild,
           nb::sig("def get_layer(self, index: int) -> ILayer"))
      .def("get_input", &N::getInput, "index"_a, kPart)
      .def("get_output", &N::getOutput, "index"_a, kPart)
      .def("add_input", &N::addInput, "name"_a, "dtype"_a, "shape"_a, kPart)
      .def("remove_tensor", &N::removeTensor, "tensor"_a)
      .def("mark_output", &N::markOutput, "tensor"_a)
      .def("unmark_output", &N::unmarkOutput, "tensor"_a)
      .def("mark_output_for_shapes", &N::markOutputForShapes, "tensor"_a)
      .def("unmark_output_for_shapes", &N::unmarkOutputForShapes, "tensor"_a)
      .def("mark_debug", &N::markDebug, "tensor"_a)
      .def("unmark_debug", &N::unmarkDebug, "tensor"_a)
      .def("is_debug_tensor", &N::isDebugTensor, "tensor"_a)
      .def("mark_unfused_tensors_as_debug_tensors", &N::markUnfusedTensorsAsDebugTensors)
      .def("unmark_unfused_tensors_as_debug_tensors", &N::unmarkUnfusedTensorsAsDebugTensors)
      .def("set_weights_name", &N::setWeightsName, "weights"_a, "name"_a.none())
      .def("mark_weights_refittable", &N::markWeightsRefittable, "name"_a)
      .def("unmark_weights_refittable", &N::unmarkWeightsRefittable, "name"_a)
      .def("are_weights_marked_refittable", &N::areWeightsMarkedRefittable, "name"_a);
}

/// Each layer knows its network, which must hold the weights that are set later too.
void define_weighted_layers(nb::class_<N>& type) {
  const auto optional = [](const char* name) { return nb::arg(name).none() = nb::none(); };
  type.def("add_constant", &N::addConstant, "shape"_a, "weights"_a, nb::rv_policy::reference,
           kChild, kHolds<1, 3>)
      .def("add_convolution_nd", &N::addConvolutionNd, "input"_a, "num_output_maps"_a,
           "kernel_shape"_a, "kernel"_a.none(), optional("bias"), nb::rv_policy::reference, kChild,
           kHolds<1, 5>, kHolds<1, 6>)
      .def("add_deconvolution_nd", &N::addDeconvolutionNd, "input"_a, "num_output_maps"_a,
           "kernel_shape"_a, "kernel"_a.none(), optional("bias"), nb::rv_policy::reference, kChild,
           kHolds<1, 5>, kHolds<1, 6>)
      .def("add_scale", &N::addScale, "input"_a, "mode"_a, optional("shift"), optional("scale"),
           optional("power"), nb::rv_policy::reference, kChild, kHolds<1, 4>, kHolds<1, 5>,
           kHolds<1, 6>)
      .def("add_scale_nd", &N::addScaleNd, "input"_a, "mode"_a, optional("shift"),
           optional("scale"), optional("power"), "channel_axis"_a = 1, nb::rv_policy::reference,
           kChild, kHolds<1, 4>, kHolds<1, 5>, kHolds<1, 6>);
}

/// Those that take a list, and those whose last parameter came with a later release.
void define_irregular_layers(nb::class_<N>& type) {
  using nb::overload_cast;
  using T = ITensor&;
  type.def(
          "add_concatenation",
          [](N& self, const Tensors& inputs) {
            return self.addConcatenation(inputs.data(), count_of(inputs));
          },
          "inputs"_a, kPart)
      .def(
          "add_einsum",
          [](N& self, const Tensors& inputs, const char* equation) {
            return self.addEinsum(inputs.data(), count_of(inputs), equation);
          },
          "inputs"_a, "equation"_a, kPart)
      .def(
          "add_dist_collective",
          [](N& self, T input, CollectiveOperation op, ReduceOperation reduce, int64_t root,
             Shape groups) {
            return self.addDistCollective(input, op, reduce, root, groups.data(), count_of(groups));
          },
          "input"_a, "dist_collective_op"_a, "reduce_op"_a, "root"_a, "groups"_a, kPart)
      .def("add_quantize", overload_cast<T, T>(&N::addQuantize), "input"_a, "scale"_a, kPart)
      .def("add_quantize", overload_cast<T, T, DataType>(&N::addQuantize), "input"_a, "scale"_a,
           "output_type"_a, kPart)
      .def("add_dequantize", overload_cast<T, T>(&N::addDequantize), "input"_a, "scale"_a, kPart)
      .def("add_dequantize", overload_cast<T, T, DataType>(&N::addDequantize), "input"_a, "scale"_a,
           "output_type"_a, kPart)
      .def("add_fill", overload_cast<const Dims&, FillOperation>(&N::addFill), "shape"_a, "op"_a,
           kPart)
      .def("add_fill", overload_cast<const Dims&, FillOperation, DataType>(&N::addFill), "shape"_a,
           "op"_a, "output_type"_a, kPart)
      .def("add_nms", overload_cast<T, T, T, DataType>(&N::addNMS), "boxes"_a, "scores"_a,
           "max_output_boxes_per_class"_a, "indices_type"_a = DataType::kINT32, kPart)
      .def("add_non_zero", overload_cast<T, DataType>(&N::addNonZero), "input"_a,
           "indices_type"_a = DataType::kINT32, kPart)
      .def("add_topk", overload_cast<T, TopKOperation, int32_t, uint32_t, DataType>(&N::addTopK),
           "input"_a, "op"_a, "k"_a, "axes"_a, "indices_type"_a = DataType::kINT32, kPart);
}

void define_layers(nb::class_<N>& type) {
  type.def("add_activation", &N::addActivation, "input"_a, "type"_a, kPart)
      .def("add_assertion", &N::addAssertion, "condition"_a, "message"_a, kPart)
      .def("add_attention", &N::addAttention, "query"_a, "key"_a, "value"_a, "norm_op"_a,
           "causal"_a, kPart)
      .def("add_attention_v2", &N::addAttentionV2, "query"_a, "key"_a, "value"_a, "norm_op"_a,
           "causal_kind"_a, kPart)
      .def("add_cast", &N::addCast, "input"_a, "to_type"_a, kPart)
      .def("add_cumulative", &N::addCumulative, "input"_a, "axis"_a, "op"_a, "exclusive"_a,
           "reverse"_a, kPart)
      .def("add_dynamic_quantize", &N::addDynamicQuantize, "input"_a, "axis"_a, "block_size"_a,
           "output_type"_a, "scale_type"_a, kPart)
      .def("add_dynamic_quantize_v2", &N::addDynamicQuantizeV2, "input"_a, "block_shape"_a,
           "output_type"_a, "scale_type"_a, kPart)
      .def("add_elementwise", &N::addElementWise, "input1"_a, "input2"_a, "op"_a, kPart)
      .def("add_gather", &N::addGather, "input"_a, "indices"_a, "axis"_a, kPart)
      .def("add_gather_v2", &N::addGatherV2, "input"_a, "indices"_a, "mode"_a, kPart)
      .def("add_grid_sample", &N::addGridSample, "input"_a, "grid"_a, kPart)
      .def("add_identity", &N::addIdentity, "input"_a, kPart)
      .def("add_if_conditional", &N::addIfConditional, kPart)
      .def("add_kv_cache_update", &N::addKVCacheUpdate, "cache"_a, "update"_a, "write_indices"_a,
           "cache_mode"_a, kPart)
      .def("add_loop", &N::addLoop, kPart)
      .def("add_lrn", &N::addLRN, "input"_a, "window"_a, "alpha"_a, "beta"_a, "k"_a, kPart)
      .def("add_matrix_multiply", &N::addMatrixMultiply, "input0"_a, "op0"_a, "input1"_a, "op1"_a,
           kPart)
      .def("add_moe", &N::addMoE, "hidden_states"_a, "selected_experts_for_tokens"_a,
           "scores_for_selected_experts"_a, kPart)
      .def("add_normalization", &N::addNormalization, "input"_a, "scale"_a, "bias"_a, "axesMask"_a,
           kPart)
      .def("add_normalization_v2", &N::addNormalizationV2, "input"_a, "scale"_a, "bias"_a,
           "axesMask"_a, kPart)
      .def("add_one_hot", &N::addOneHot, "indices"_a, "values"_a, "depth"_a, "axis"_a, kPart)
      .def("add_padding_nd", &N::addPaddingNd, "input"_a, "pre_padding"_a, "post_padding"_a, kPart)
      .def("add_parametric_relu", &N::addParametricReLU, "input"_a, "slopes"_a, kPart)
      .def("add_pooling_nd", &N::addPoolingNd, "input"_a, "type"_a, "window_size"_a, kPart)
      .def("add_ragged_softmax", &N::addRaggedSoftMax, "input"_a, "bounds"_a, kPart)
      .def("add_reduce", &N::addReduce, "input"_a, "op"_a, "axes"_a, "keep_dims"_a, kPart)
      .def("add_resize", &N::addResize, "input"_a, kPart)
      .def("add_reverse_sequence", &N::addReverseSequence, "input"_a, "sequence_lens"_a, kPart)
      .def("add_rotary_embedding", &N::addRotaryEmbedding, "input"_a, "cos_cache"_a, "sin_cache"_a,
           "interleaved"_a, "rotary_embedding_dim"_a, kPart)
      .def("add_scatter", &N::addScatter, "data"_a, "indices"_a, "updates"_a, "mode"_a, kPart)
      .def("add_select", &N::addSelect, "condition"_a, "then_input"_a, "else_input"_a, kPart)
      .def("add_shape", &N::addShape, "input"_a, kPart)
      .def("add_shuffle", &N::addShuffle, "input"_a, kPart)
      .def("add_slice", &N::addSlice, "input"_a, "start"_a, "shape"_a, "stride"_a, kPart)
      .def("add_softmax", &N::addSoftMax, "input"_a, kPart)
      .def("add_squeeze", &N::addSqueeze, "input"_a, "axes"_a, kPart)
      .def("add_unary", &N::addUnary, "input"_a, "op"_a, kPart)
      .def("add_unsqueeze", &N::addUnsqueeze, "input"_a, "axes"_a, kPart);
}

}  // namespace

void bind_network(nb::module_& module) {
  bind_tensor(module);
  nb::class_<N> type = define<N>(module, "INetworkDefinition");
  define_edits(type);
  define_weighted_layers(type);
  define_irregular_layers(type);
  define_layers(type);
}

}  // namespace kiln::python::trt
