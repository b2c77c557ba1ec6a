#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>

#include "api/tensorrt/layers/plugin.h"
#include "boundary/reporter.h"
#include "ir/graph.h"
#include "kiln/trt/network.h"
#include "network/layers/inference.h"

namespace tk::api {

class LayerCore;
class Registry;
struct LayerClass;
struct LayerInputs;

class NetworkAdapter final : public Adapter<nv::INetworkDefinition> {
 public:
  NetworkAdapter(nv::IBuilder& builder, std::shared_ptr<const Registry> registry,
                 const Reporter& creator, nv::NetworkDefinitionCreationFlags flags);
  ~NetworkAdapter() override;

  Network& model() { return model_; }
  const Network& model() const { return model_; }
  /// Of the models as they were parsed. A refit is given those, whatever edits have followed.
  std::set<uint64_t>& parsed_structure() { return parsed_structure_; }
  const std::set<uint64_t>& parsed_structure() const { return parsed_structure_; }
  /// The builder's, which may outlive it here.
  const Registry& registry() const { return *registry_; }
  /// The same for the same tensor, for as long as the network lives.
  nv::ITensor* handle(NetworkTensor& tensor) const;
  /// Fails on a tensor of another network.
  NetworkTensor& own_tensor(const nv::ITensor& tensor) const;
  /// Fails if what the tensor depends on is wrong or incomplete.
  const Type& type_of(NetworkTensor& tensor) const;
  /// After a change to the node's settings or inputs.
  void note_edit(const NetworkNode& node);

  /// Makes a layer and lets `configure` call its setters. Null, with the cause reported, unless all
  /// of them succeed. Defined in `layers/layer.h`.
  template <class Layer, class Configure>
  Layer* add_layer(const LayerInputs& inputs, const Configure& configure,
                   const char* method = __builtin_FUNCTION()) noexcept;

  nv::IBuilder& getBuilder() const noexcept override { return builder_; }
  nv::ITensor* addInput(const char* name, nv::DataType type,
                        const nv::Dims& dimensions) noexcept override;
  int32_t getNbInputs() const noexcept override;
  nv::ITensor* getInput(int32_t index) const noexcept override;
  void markOutput(nv::ITensor& tensor) noexcept override;
  void unmarkOutput(nv::ITensor& tensor) noexcept override;
  int32_t getNbOutputs() const noexcept override;
  nv::ITensor* getOutput(int32_t index) const noexcept override;
  int32_t getNbLayers() const noexcept override;
  void setName(const char* name) noexcept override;
  const char* getName() const noexcept override { return model_.name.c_str(); }
  nv::NetworkDefinitionCreationFlags getFlags() const noexcept override { return flags_; }
  bool getFlag(nv::NetworkDefinitionCreationFlag flag) const noexcept override;
  bool hasImplicitBatchDimension() const noexcept override { return false; }
  nv::ILayer* getLayer(int32_t index) const noexcept override;
  void removeTensor(nv::ITensor& tensor) noexcept override;
  bool markOutputForShapes(nv::ITensor& tensor) noexcept override;
  bool unmarkOutputForShapes(nv::ITensor& tensor) noexcept override;
  bool markDebug(nv::ITensor& tensor) noexcept override;
  bool unmarkDebug(nv::ITensor& tensor) noexcept override;
  bool isDebugTensor(const nv::ITensor& tensor) const noexcept override;
  bool markUnfusedTensorsAsDebugTensors() noexcept override;
  bool unmarkUnfusedTensorsAsDebugTensors() noexcept override;
  bool setWeightsName(nv::Weights weights, const char* name) noexcept override;
  bool markWeightsRefittable(const char* name) noexcept override;
  bool unmarkWeightsRefittable(const char* name) noexcept override;
  bool areWeightsMarkedRefittable(const char* name) const noexcept override;

  // Each is defined beside its class, in `layers/`.
  nv::IActivationLayer* addActivation(nv::ITensor&, nv::ActivationType) noexcept override;
  nv::IAssertionLayer* addAssertion(nv::ITensor&, const char*) noexcept override;
  nv::IAttention* addAttention(nv::ITensor&, nv::ITensor&, nv::ITensor&,
                               nv::AttentionNormalizationOp, bool) noexcept override;
  nv::IAttention* addAttentionV2(nv::ITensor&, nv::ITensor&, nv::ITensor&,
                                 nv::AttentionNormalizationOp,
                                 nv::CausalMaskKind) noexcept override;
  nv::ICastLayer* addCast(nv::ITensor&, nv::DataType) noexcept override;
  nv::IConcatenationLayer* addConcatenation(nv::ITensor* const*, int32_t) noexcept override;
  nv::IConstantLayer* addConstant(const nv::Dims&, nv::Weights) noexcept override;
  nv::IConvolutionLayer* addConvolutionNd(nv::ITensor&, int64_t, const nv::Dims&, nv::Weights,
                                          nv::Weights) noexcept override;
  nv::ICumulativeLayer* addCumulative(nv::ITensor&, nv::ITensor&, nv::CumulativeOperation, bool,
                                      bool) noexcept override;
  nv::IDeconvolutionLayer* addDeconvolutionNd(nv::ITensor&, int64_t, nv::Dims, nv::Weights,
                                              nv::Weights) noexcept override;
  nv::IDequantizeLayer* addDequantize(nv::ITensor&, nv::ITensor&) noexcept override;
  nv::IDequantizeLayer* addDequantize(nv::ITensor&, nv::ITensor&, nv::DataType) noexcept override;
  nv::IDistCollectiveLayer* addDistCollective(nv::ITensor&, nv::CollectiveOperation,
                                              nv::ReduceOperation, int64_t, int64_t*,
                                              int64_t) noexcept override;
  nv::IDynamicQuantizeLayer* addDynamicQuantize(nv::ITensor&, int32_t, int32_t, nv::DataType,
                                                nv::DataType) noexcept override;
  nv::IDynamicQuantizeLayer* addDynamicQuantizeV2(nv::ITensor&, const nv::Dims&, nv::DataType,
                                                  nv::DataType) noexcept override;
  nv::IEinsumLayer* addEinsum(nv::ITensor* const*, int32_t, const char*) noexcept override;
  nv::IElementWiseLayer* addElementWise(nv::ITensor&, nv::ITensor&,
                                        nv::ElementWiseOperation) noexcept override;
  nv::IFillLayer* addFill(const nv::Dims&, nv::FillOperation) noexcept override;
  nv::IFillLayer* addFill(const nv::Dims&, nv::FillOperation, nv::DataType) noexcept override;
  nv::IGatherLayer* addGather(nv::ITensor&, nv::ITensor&, int32_t) noexcept override;
  nv::IGatherLayer* addGatherV2(nv::ITensor&, nv::ITensor&, nv::GatherMode) noexcept override;
  nv::IGridSampleLayer* addGridSample(nv::ITensor&, nv::ITensor&) noexcept override;
  nv::IIdentityLayer* addIdentity(nv::ITensor&) noexcept override;
  nv::IIfConditional* addIfConditional() noexcept override;
  nv::IKVCacheUpdateLayer* addKVCacheUpdate(nv::ITensor&, nv::ITensor&, nv::ITensor&,
                                            nv::KVCacheMode) noexcept override;
  nv::ILRNLayer* addLRN(nv::ITensor&, int64_t, float, float, float) noexcept override;
  nv::ILoop* addLoop() noexcept override;
  nv::IMatrixMultiplyLayer* addMatrixMultiply(nv::ITensor&, nv::MatrixOperation, nv::ITensor&,
                                              nv::MatrixOperation) noexcept override;
  nv::IMoELayer* addMoE(nv::ITensor&, nv::ITensor&, nv::ITensor&) noexcept override;
  nv::INMSLayer* addNMS(nv::ITensor&, nv::ITensor&, nv::ITensor&) noexcept override;
  nv::INMSLayer* addNMS(nv::ITensor&, nv::ITensor&, nv::ITensor&, nv::DataType) noexcept override;
  nv::INonZeroLayer* addNonZero(nv::ITensor&) noexcept override;
  nv::INonZeroLayer* addNonZero(nv::ITensor&, nv::DataType) noexcept override;
  nv::INormalizationLayer* addNormalization(nv::ITensor&, nv::ITensor&, nv::ITensor&,
                                            uint32_t) noexcept override;
  nv::INormalizationLayer* addNormalizationV2(nv::ITensor&, nv::ITensor&, nv::ITensor&,
                                              uint32_t) noexcept override;
  nv::IOneHotLayer* addOneHot(nv::ITensor&, nv::ITensor&, nv::ITensor&, int32_t) noexcept override;
  nv::IPaddingLayer* addPaddingNd(nv::ITensor&, const nv::Dims&, const nv::Dims&) noexcept override;
  nv::IParametricReLULayer* addParametricReLU(nv::ITensor&, nv::ITensor&) noexcept override;
  nv::IPoolingLayer* addPoolingNd(nv::ITensor&, nv::PoolingType, const nv::Dims&) noexcept override;
  nv::IQuantizeLayer* addQuantize(nv::ITensor&, nv::ITensor&) noexcept override;
  nv::IQuantizeLayer* addQuantize(nv::ITensor&, nv::ITensor&, nv::DataType) noexcept override;
  nv::IRaggedSoftMaxLayer* addRaggedSoftMax(nv::ITensor&, nv::ITensor&) noexcept override;
  nv::IReduceLayer* addReduce(nv::ITensor&, nv::ReduceOperation, uint32_t, bool) noexcept override;
  nv::IResizeLayer* addResize(nv::ITensor&) noexcept override;
  nv::IReverseSequenceLayer* addReverseSequence(nv::ITensor&, nv::ITensor&) noexcept override;
  nv::IRotaryEmbeddingLayer* addRotaryEmbedding(nv::ITensor&, nv::ITensor&, nv::ITensor&, bool,
                                                int32_t) noexcept override;
  nv::IScaleLayer* addScale(nv::ITensor&, nv::ScaleMode, nv::Weights, nv::Weights,
                            nv::Weights) noexcept override;
  nv::IScaleLayer* addScaleNd(nv::ITensor&, nv::ScaleMode, nv::Weights, nv::Weights, nv::Weights,
                              int32_t) noexcept override;
  nv::IScatterLayer* addScatter(nv::ITensor&, nv::ITensor&, nv::ITensor&,
                                nv::ScatterMode) noexcept override;
  nv::ISelectLayer* addSelect(nv::ITensor&, nv::ITensor&, nv::ITensor&) noexcept override;
  nv::IShapeLayer* addShape(nv::ITensor&) noexcept override;
  nv::IShuffleLayer* addShuffle(nv::ITensor&) noexcept override;
  nv::ISliceLayer* addSlice(nv::ITensor&, const nv::Dims&, const nv::Dims&,
                            const nv::Dims&) noexcept override;
  nv::ISoftMaxLayer* addSoftMax(nv::ITensor&) noexcept override;
  nv::ISqueezeLayer* addSqueeze(nv::ITensor&, nv::ITensor&) noexcept override;
  nv::ITopKLayer* addTopK(nv::ITensor&, nv::TopKOperation, int32_t, uint32_t) noexcept override;
  nv::ITopKLayer* addTopK(nv::ITensor&, nv::TopKOperation, int32_t, uint32_t,
                          nv::DataType) noexcept override;
  nv::IUnaryLayer* addUnary(nv::ITensor&, nv::UnaryOperation) noexcept override;
  nv::IUnsqueezeLayer* addUnsqueeze(nv::ITensor&, nv::ITensor&) noexcept override;
  nv::IPluginV2Layer* addPluginV2(nv::ITensor* const* inputs, int32_t count,
                                  nv::IPluginV2& plugin) noexcept override {
    return add_plugin(*this, inputs, count, plugin);
  }
  nv::IPluginV3Layer* addPluginV3(nv::ITensor* const* inputs, int32_t count,
                                  nv::ITensor* const* shape_inputs, int32_t shape_count,
                                  nv::IPluginV3& plugin) noexcept override {
    return add_plugin(*this, inputs, count, shape_inputs, shape_count, plugin);
  }

 private:
  class Handle;

  /// What lowering has told about one revision of the model.
  struct Inferred {
    uint64_t revision = 0;
    std::map<const NetworkTensor*, Type> output_types;
    std::unique_ptr<TypeInference> inner_types;
    std::optional<std::set<std::string>> shape_inputs;
  };

  LayerCore* draft_layer(const LayerClass& layer_class, const LayerInputs& inputs,
                         const char* method) noexcept;
  bool commit_layer(LayerCore& layer, const char* method) noexcept;
  /// For an edit that changes the type of no tensor.
  template <class Edit>
  void keep_inferred(const Edit& edit) {
    Inferred& known = inferred();
    edit();
    known.revision = model_.revision();
    known.shape_inputs.reset();
  }
  Inferred& inferred() const;
  bool is_shape_input(const NetworkTensor& tensor) const;
  bool set_refittable(const char* name, bool is_refittable);

  nv::IBuilder& builder_;
  std::shared_ptr<const Registry> registry_;
  nv::NetworkDefinitionCreationFlags flags_;
  Network model_;
  std::set<uint64_t> parsed_structure_;
  mutable std::map<const NetworkTensor*, std::unique_ptr<Handle>> handles_;
  mutable std::map<const NetworkNode*, std::unique_ptr<LayerCore>> layers_;
  std::vector<std::shared_ptr<void>> constructs_;  ///< Loops and conditionals.
  mutable Inferred inferred_;
};

}  // namespace tk::api
