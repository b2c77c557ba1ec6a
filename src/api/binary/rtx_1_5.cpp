// The slots of TensorRT-RTX 1.5, each table ending with those that 1.6 adds.

#include "NvInfer.h"
#include "api/binary/thunks.h"

/// The first two slots of a table are for a destructor, which no inline method calls.
#define TABLE(Interface, level, ...)                              \
  [] {                                                            \
    using I = Interface;                                          \
    [[maybe_unused]] static constexpr char kName[] = #Interface;  \
    static constexpr int kLevel = level;                          \
    static const Slot kSlots[] = {nullptr, nullptr, __VA_ARGS__}; \
    return SlotTable{is_a<I>, kLevel, kSlots};                    \
  }()

/// A slot goes TO our method, to it AS the overload with these arguments, or VIA a function.
#define TO(method) VIA(&I::method)
#define AS(method, ...) VIA(Taking<__VA_ARGS__>::of(&I::method))
#define VIA(...) reinterpret_cast<Slot>(&Thunk<rtx_1_5, kLevel, __VA_ARGS__>::call)
/// Or there is NO such method, and it gives this value. The caller clears its own arguments.
#define NO(method, ...)                                  \
  reinterpret_cast<Slot>(+[](TableWord* word) noexcept { \
    refuse(object_of(word, kLevel), kName, #method);     \
    return __VA_ARGS__;                                  \
  })

namespace tk::api {
namespace {

using namespace nvinfer1;

constexpr void* kNull = nullptr;

template <auto query>
auto in_first_profile(ICudaEngine& engine, const char* tensor) noexcept {
  return (engine.*query)(tensor, 0);
}

// These slots pass by reference what the methods pass by value.
IDeconvolutionLayer* add_deconvolution(INetworkDefinition& network, ITensor& input, int64_t maps,
                                       const Dims& size, Weights kernel, Weights bias) noexcept {
  return with_slots(network.addDeconvolutionNd(input, maps, size, kernel, bias));
}
template <auto set>
void set_by_reference(IShuffleLayer& layer, const Permutation& order) noexcept {
  (layer.*set)(order);
}
template <auto get>
const Permutation& get_by_reference(IShuffleLayer& layer) noexcept {
  thread_local Permutation order;  // The inline method copies it at once.
  return order = (layer.*get)();
}

// An engine's weights are always loaded with it.
void defer_weights(IRuntime& runtime, bool defer) noexcept {
  if (defer) refuse(runtime, "IRuntime", "setDeferredWeightsLoading");
}
bool defers_weights(IRuntime& /*runtime*/) noexcept { return false; }
bool are_weights_loaded(ICudaEngine& /*engine*/) noexcept { return true; }

}  // namespace

Family rtx_1_5() {
  static const SlotTable kTables[] = {
      TABLE(IHostMemory, 0, TO(data), TO(size), TO(type)),
      TABLE(IDimensionExpr, 0, TO(isConstant), TO(getConstantValue), TO(isSizeTensor)),
      TABLE(IExprBuilder, 0, TO(constant), TO(operation), TO(declareSizeTensor)),
      TABLE(IRuntime, 0, NO(getPImpl, kNull), AS(deserializeCudaEngine, const void*, size_t),
            TO(setDLACore), TO(getDLACore), TO(getNbDLACores), TO(setGpuAllocator),
            TO(setErrorRecorder), TO(getErrorRecorder), TO(getLogger), TO(setMaxThreads),
            TO(getMaxThreads), TO(setTemporaryDirectory), TO(getTemporaryDirectory),
            TO(setTempfileControlFlags), TO(getTempfileControlFlags), TO(getPluginRegistry),
            NO(setPluginRegistryParent), TO(loadRuntime), TO(setEngineHostCodeAllowed),
            TO(getEngineHostCodeAllowed), AS(deserializeCudaEngine, IStreamReaderV2&),
            TO(getEngineHeaderSize), TO(getEngineValidity), VIA(defer_weights),
            VIA(defers_weights)),
      TABLE(IRefitter, 0, NO(getPImpl, kNull), TO(setWeights), TO(refitCudaEngine), TO(getMissing),
            TO(getAll), TO(setErrorRecorder), TO(getErrorRecorder),
            AS(setNamedWeights, const char*, Weights), TO(getMissingWeights), TO(getAllWeights),
            TO(getLogger), TO(setMaxThreads), TO(getMaxThreads),
            AS(setNamedWeights, const char*, Weights, TensorLocation), TO(getNamedWeights),
            TO(getWeightsLocation), TO(unsetNamedWeights), TO(setWeightsValidation),
            TO(getWeightsValidation), TO(refitCudaEngineAsync), TO(getWeightsPrototype)),
      TABLE(IOptimizationProfile, 0, TO(setDimensions), TO(getDimensions), TO(getNbShapeValues),
            TO(setExtraMemoryTarget), TO(getExtraMemoryTarget), TO(isValid), TO(setShapeValuesV2),
            TO(getShapeValuesV2)),
      TABLE(ISerializationConfig, 0, TO(setFlags), TO(getFlags), TO(clearFlag), TO(setFlag),
            TO(getFlag)),
      TABLE(IRuntimeCache, 0, TO(serialize), TO(deserialize), TO(reset)),
      TABLE(IRuntimeConfig, 0, NO(getPImpl, kNull), TO(setExecutionContextAllocationStrategy),
            TO(getExecutionContextAllocationStrategy), TO(createRuntimeCache), TO(setRuntimeCache),
            TO(getRuntimeCache), TO(setDynamicShapesKernelSpecializationStrategy),
            TO(getDynamicShapesKernelSpecializationStrategy), TO(setCudaGraphStrategy),
            TO(getCudaGraphStrategy)),
      TABLE(ICudaEngine, 0, NO(getPImpl, kNull), TO(getNbLayers), TO(serialize),
            AS(createExecutionContext, ExecutionContextAllocationStrategy), TO(isRefittable),
            TO(getName), TO(getNbOptimizationProfiles), TO(getEngineCapability),
            TO(setErrorRecorder), TO(getErrorRecorder), TO(getTacticSources),
            TO(getProfilingVerbosity), TO(createEngineInspector), TO(getTensorShape),
            TO(getTensorDataType), TO(getTensorLocation), TO(isShapeInferenceIO),
            TO(getTensorIOMode), VIA(in_first_profile<&I::getTensorBytesPerComponent>),
            VIA(in_first_profile<&I::getTensorComponentsPerElement>),
            VIA(in_first_profile<&I::getTensorFormat>),
            VIA(in_first_profile<&I::getTensorFormatDesc>),
            VIA(in_first_profile<&I::getTensorVectorizedDim>), TO(getProfileShape),
            TO(getNbIOTensors), TO(getIOTensorName), TO(getHardwareCompatibilityLevel),
            TO(getNbAuxStreams), TO(getTensorBytesPerComponent), TO(getTensorComponentsPerElement),
            TO(getTensorFormat), TO(getTensorFormatDesc), TO(getTensorVectorizedDim),
            TO(createSerializationConfig), TO(serializeWithConfig), NO(createRefitter, kNull),
            TO(getStreamableWeightsSize), TO(isDebugTensor), TO(setWeightStreamingBudgetV2),
            TO(getWeightStreamingBudgetV2), TO(getWeightStreamingAutomaticBudget),
            TO(getWeightStreamingScratchMemorySize), TO(getDeviceMemorySizeV2),
            TO(getDeviceMemorySizeForProfileV2), TO(getProfileTensorValuesV2),
            AS(createExecutionContext, IRuntimeConfig*), TO(createRuntimeConfig), TO(getEngineStat),
            TO(getAliasedInputTensor), VIA(are_weights_loaded), NO(loadWeights, false),
            NO(loadWeightsAsync, false)),
      TABLE(IExecutionContext, 0, NO(getPImpl, kNull), TO(setDebugSync), TO(getDebugSync),
            TO(setProfiler), TO(getProfiler), TO(getEngine), TO(setName), TO(getName),
            TO(setDeviceMemory), TO(getOptimizationProfile), TO(allInputDimensionsSpecified),
            TO(setErrorRecorder), TO(getErrorRecorder), TO(executeV2),
            TO(setOptimizationProfileAsync), TO(setEnqueueEmitsProfile), TO(getEnqueueEmitsProfile),
            TO(reportToProfiler), TO(setInputShape), TO(getTensorShape), TO(getTensorStrides),
            TO(setTensorAddress), TO(getTensorAddress), TO(setInputTensorAddress),
            TO(setOutputTensorAddress), TO(inferShapes), TO(setInputConsumedEvent),
            TO(getInputConsumedEvent), TO(getOutputTensorAddress), TO(setOutputAllocator),
            TO(getOutputAllocator), TO(getMaxOutputSize), TO(setTemporaryStorageAllocator),
            TO(getTemporaryStorageAllocator), TO(enqueueV3), TO(setPersistentCacheLimit),
            TO(getPersistentCacheLimit), TO(setNvtxVerbosity), TO(getNvtxVerbosity),
            TO(setAuxStreams), TO(setDebugListener), TO(getDebugListener), TO(setTensorDebugState),
            TO(getDebugState), TO(setAllTensorsDebugState), TO(updateDeviceMemorySizeForShapes),
            TO(setDeviceMemoryV2), TO(getRuntimeConfig), TO(setUnfusedTensorsDebugState),
            TO(getUnfusedTensorsDebugState), TO(isStreamCapturable), TO(setCommunicator)),
      TABLE(IEngineInspector, 0, NO(getPImpl, kNull), TO(setExecutionContext),
            TO(getExecutionContext), TO(getLayerInformation), TO(getEngineInformation),
            TO(setErrorRecorder), TO(getErrorRecorder)),
      TABLE(ITensor, 0, TO(setName), TO(getName), TO(setDimensions), TO(getDimensions), TO(getType),
            TO(isNetworkInput), TO(isNetworkOutput), TO(setAllowedFormats), TO(getAllowedFormats),
            TO(isShapeTensor), TO(isExecutionTensor), TO(setDimensionName), TO(getDimensionName)),
      TABLE(ILayer, 0, TO(getType), TO(setName), TO(getName), TO(getNbInputs), TO(getInput),
            TO(getNbOutputs), TO(getOutput), TO(setInput), TO(getOutputType), TO(setMetadata),
            TO(getMetadata), TO(setNbRanks), TO(getNbRanks)),
      TABLE(IConvolutionLayer, 1, TO(setNbOutputMaps), TO(getNbOutputMaps), TO(setNbGroups),
            TO(getNbGroups), TO(setKernelWeights), TO(getKernelWeights), TO(setBiasWeights),
            TO(getBiasWeights), TO(setPrePadding), TO(getPrePadding), TO(setPostPadding),
            TO(getPostPadding), TO(setPaddingMode), TO(getPaddingMode), TO(setKernelSizeNd),
            TO(getKernelSizeNd), TO(setStrideNd), TO(getStrideNd), TO(setPaddingNd),
            TO(getPaddingNd), TO(setDilationNd), TO(getDilationNd)),
      TABLE(IActivationLayer, 1, TO(setActivationType), TO(getActivationType), TO(setAlpha),
            TO(setBeta), TO(getAlpha), TO(getBeta)),
      TABLE(IPoolingLayer, 1, TO(setPoolingType), TO(getPoolingType), TO(setBlendFactor),
            TO(getBlendFactor), TO(setAverageCountExcludesPadding),
            TO(getAverageCountExcludesPadding), TO(setPrePadding), TO(getPrePadding),
            TO(setPostPadding), TO(getPostPadding), TO(setPaddingMode), TO(getPaddingMode),
            TO(setWindowSizeNd), TO(getWindowSizeNd), TO(setStrideNd), TO(getStrideNd),
            TO(setPaddingNd), TO(getPaddingNd)),
      TABLE(ILRNLayer, 1, TO(setWindowSize), TO(getWindowSize), TO(setAlpha), TO(getAlpha),
            TO(setBeta), TO(getBeta), TO(setK), TO(getK)),
      TABLE(IScaleLayer, 1, TO(setMode), TO(getMode), TO(setShift), TO(getShift), TO(setScale),
            TO(getScale), TO(setPower), TO(getPower), TO(getChannelAxis), TO(setChannelAxis)),
      TABLE(ISoftMaxLayer, 1, TO(setAxes), TO(getAxes)),
      TABLE(IConcatenationLayer, 1, TO(setAxis), TO(getAxis)),
      TABLE(IDeconvolutionLayer, 1, TO(setNbOutputMaps), TO(getNbOutputMaps), TO(setNbGroups),
            TO(getNbGroups), TO(setKernelWeights), TO(getKernelWeights), TO(setBiasWeights),
            TO(getBiasWeights), TO(setPrePadding), TO(getPrePadding), TO(setPostPadding),
            TO(getPostPadding), TO(setPaddingMode), TO(getPaddingMode), TO(setKernelSizeNd),
            TO(getKernelSizeNd), TO(setStrideNd), TO(getStrideNd), TO(setPaddingNd),
            TO(getPaddingNd), TO(setDilationNd), TO(getDilationNd)),
      TABLE(IElementWiseLayer, 1, TO(setOperation), TO(getOperation)),
      TABLE(IGatherLayer, 1, TO(setGatherAxis), TO(getGatherAxis), TO(setNbElementWiseDims),
            TO(getNbElementWiseDims), TO(setMode), TO(getMode)),
      TABLE(IPluginV2Layer, 1, TO(getPlugin)),
      TABLE(IPluginV3Layer, 1, TO(getPlugin)),
      TABLE(IUnaryLayer, 1, TO(setOperation), TO(getOperation)),
      TABLE(IReduceLayer, 1, TO(setOperation), TO(getOperation), TO(setReduceAxes),
            TO(getReduceAxes), TO(setKeepDimensions), TO(getKeepDimensions)),
      TABLE(IPaddingLayer, 1, TO(setPrePaddingNd), TO(getPrePaddingNd), TO(setPostPaddingNd),
            TO(getPostPaddingNd)),
      TABLE(IShuffleLayer, 1, VIA(set_by_reference<&I::setFirstTranspose>),
            VIA(get_by_reference<&I::getFirstTranspose>), TO(setReshapeDimensions),
            TO(getReshapeDimensions), VIA(set_by_reference<&I::setSecondTranspose>),
            VIA(get_by_reference<&I::getSecondTranspose>), TO(setZeroIsPlaceholder),
            TO(getZeroIsPlaceholder)),
      TABLE(ISliceLayer, 1, TO(setStart), TO(getStart), TO(setSize), TO(getSize), TO(setStride),
            TO(getStride), TO(setMode), TO(getMode), TO(setAxes), TO(getAxes)),
      TABLE(ITopKLayer, 1, TO(setOperation), TO(getOperation), TO(setK), TO(getK),
            TO(setReduceAxes), TO(getReduceAxes), TO(setIndicesType), TO(getIndicesType)),
      TABLE(IMatrixMultiplyLayer, 1, TO(setOperation), TO(getOperation)),
      TABLE(INonZeroLayer, 1, TO(setIndicesType), TO(getIndicesType)),
      TABLE(ICastLayer, 1, TO(setToType), TO(getToType)),
      TABLE(IConstantLayer, 1, TO(setWeights), TO(getWeights), TO(setDimensions),
            TO(getDimensions)),
      TABLE(IResizeLayer, 1, TO(setOutputDimensions), TO(getOutputDimensions), TO(setScales),
            TO(getScales), TO(setResizeMode), TO(getResizeMode), TO(setCoordinateTransformation),
            TO(getCoordinateTransformation), TO(setSelectorForSinglePixel),
            TO(getSelectorForSinglePixel), TO(setNearestRounding), TO(getNearestRounding),
            TO(setCubicCoeff), TO(getCubicCoeff), TO(setExcludeOutside), TO(getExcludeOutside)),
      TABLE(ILoopBoundaryLayer, 1, TO(getLoop)),
      TABLE(IIfConditionalBoundaryLayer, 1, TO(getConditional)),
      TABLE(IIfConditional, 0, TO(setCondition), TO(addInput), TO(addOutput), TO(setName),
            TO(getName)),
      TABLE(ILoopOutputLayer, 2, TO(getLoopOutput), TO(setAxis), TO(getAxis)),
      TABLE(ITripLimitLayer, 2, TO(getTripLimit)),
      TABLE(IIteratorLayer, 2, TO(setAxis), TO(getAxis), TO(setReverse), TO(getReverse)),
      TABLE(ILoop, 0, TO(addRecurrence), TO(addTripLimit), TO(addIterator), TO(addLoopOutput),
            TO(setName), TO(getName)),
      TABLE(IAssertionLayer, 1, TO(setMessage), TO(getMessage)),
      TABLE(IFillLayer, 1, TO(setDimensions), TO(getDimensions), TO(setOperation), TO(getOperation),
            TO(setAlpha), TO(getAlpha), TO(setBeta), TO(getBeta), TO(setAlphaInt64),
            TO(getAlphaInt64), TO(setBetaInt64), TO(getBetaInt64), TO(isAlphaBetaInt64),
            TO(getToType), TO(setToType)),
      TABLE(IQuantizeLayer, 1, TO(getAxis), TO(setAxis), TO(getToType), TO(setToType),
            TO(getBlockShape), TO(setBlockShape)),
      TABLE(IDequantizeLayer, 1, TO(getAxis), TO(setAxis), TO(getToType), TO(setToType),
            TO(getBlockShape), TO(setBlockShape)),
      TABLE(IDynamicQuantizeLayer, 1, TO(getAxis), TO(setAxis), TO(getBlockSize), TO(setBlockSize),
            TO(getScaleType), TO(setScaleType), TO(getToType), TO(setToType), TO(getBlockShape),
            TO(setBlockShape)),
      TABLE(IEinsumLayer, 1, TO(setEquation), TO(getEquation)),
      TABLE(IScatterLayer, 1, TO(setMode), TO(getMode), TO(setAxis), TO(getAxis)),
      TABLE(IOneHotLayer, 1, TO(getAxis), TO(setAxis)),
      TABLE(IGridSampleLayer, 1, TO(setInterpolationMode), TO(getInterpolationMode),
            TO(setAlignCorners), TO(getAlignCorners), TO(setSampleMode), TO(getSampleMode)),
      TABLE(INMSLayer, 1, TO(setBoundingBoxFormat), TO(getBoundingBoxFormat), TO(setTopKBoxLimit),
            TO(getTopKBoxLimit), TO(setIndicesType), TO(getIndicesType)),
      TABLE(IReverseSequenceLayer, 1, TO(setBatchAxis), TO(getBatchAxis), TO(setSequenceAxis),
            TO(getSequenceAxis)),
      TABLE(INormalizationLayer, 1, TO(setEpsilon), TO(getEpsilon), TO(setAxes), TO(getAxes),
            TO(setNbGroups), TO(getNbGroups), TO(isV2)),
      TABLE(ICumulativeLayer, 1, TO(setOperation), TO(getOperation), TO(setExclusive),
            TO(getExclusive), TO(setReverse), TO(getReverse)),
      TABLE(IAttentionBoundaryLayer, 1, TO(getAttention)),
      TABLE(IAttention, 0, TO(setInput), TO(getNbInputs), TO(getInput), TO(getNbOutputs),
            TO(getOutput), TO(setName), TO(getName), TO(setNormalizationOperation),
            TO(getNormalizationOperation), TO(setCausal), TO(getCausal), TO(setMask), TO(getMask),
            TO(setDecomposable), TO(getDecomposable), TO(setNormalizationQuantizeScale),
            TO(getNormalizationQuantizeScale), TO(setNormalizationQuantizeToType),
            TO(getNormalizationQuantizeToType), TO(setMetadata), TO(getMetadata), TO(setNbRanks),
            TO(getNbRanks), TO(setCausalKind), TO(getCausalKind), TO(setQueryForm),
            TO(getQueryForm), TO(setKeyValueForm), TO(getKeyValueForm), TO(setQueryLengths),
            TO(getQueryLengths), TO(setKeyValueLengths), TO(getKeyValueLengths)),
      TABLE(IRotaryEmbeddingLayer, 1, TO(setInterleaved), TO(getInterleaved),
            TO(setRotaryEmbeddingDim), TO(getRotaryEmbeddingDim), TO(setInput)),
      TABLE(IKVCacheUpdateLayer, 1, TO(setCacheMode), TO(getCacheMode), TO(setUpdateForm),
            TO(getUpdateForm), TO(setUpdateLengths), TO(getUpdateLengths)),
      TABLE(IMoELayer, 1, TO(setGatedWeights), TO(setGatedBiases), TO(setActivationType),
            TO(getActivationType), TO(setQuantizationStatic), TO(setQuantizationDynamicDblQ),
            TO(setQuantizationToType), TO(getQuantizationToType), TO(setQuantizationBlockShape),
            TO(getQuantizationBlockShape), TO(setDynQOutputScaleType), TO(getDynQOutputScaleType),
            TO(setSwigluParams), TO(setSwigluParamLimit), TO(getSwigluParamLimit),
            TO(setSwigluParamAlpha), TO(getSwigluParamAlpha), TO(setSwigluParamBeta),
            TO(getSwigluParamBeta), TO(setInput)),
      TABLE(
          INetworkDefinition, 0, TO(addInput), TO(markOutput), TO(addActivation), TO(addLRN),
          TO(addScale), TO(addSoftMax), TO(addConcatenation), TO(addElementWise), TO(addUnary),
          TO(addShuffle), TO(getNbLayers), TO(getLayer), TO(getNbInputs), TO(getInput),
          TO(getNbOutputs), TO(getOutput), TO(addReduce),
          AS(addTopK, ITensor&, TopKOperation, int32_t, uint32_t), TO(addGather),
          TO(addRaggedSoftMax), TO(addMatrixMultiply), TO(addConstant), TO(addIdentity),
          TO(removeTensor), TO(unmarkOutput), TO(addSlice), TO(setName), TO(getName), TO(addShape),
          TO(hasImplicitBatchDimension), TO(markOutputForShapes), TO(unmarkOutputForShapes),
          TO(addParametricReLU), TO(addConvolutionNd), TO(addPoolingNd), VIA(add_deconvolution),
          TO(addScaleNd), TO(addResize), TO(addLoop), TO(addSelect), TO(addPaddingNd),
          TO(setWeightsName), TO(setErrorRecorder), TO(getErrorRecorder), TO(addGatherV2),
          TO(addIfConditional), TO(addScatter), TO(addEinsum), TO(addAssertion), TO(addOneHot),
          AS(addNonZero, ITensor&), TO(addGridSample), AS(addNMS, ITensor&, ITensor&, ITensor&),
          TO(addReverseSequence), TO(addNormalization), TO(addCast), TO(getBuilder), TO(getFlags),
          TO(getFlag), AS(addQuantize, ITensor&, ITensor&, DataType),
          AS(addDequantize, ITensor&, ITensor&, DataType),
          AS(addFill, const Dims&, FillOperation, DataType), TO(markDebug), TO(unmarkDebug),
          TO(isDebugTensor), TO(markWeightsRefittable), TO(unmarkWeightsRefittable),
          TO(areWeightsMarkedRefittable), TO(addSqueeze), TO(addUnsqueeze), TO(addDynamicQuantize),
          TO(addCumulative), TO(markUnfusedTensorsAsDebugTensors),
          TO(unmarkUnfusedTensorsAsDebugTensors),
          AS(addTopK, ITensor&, TopKOperation, int32_t, uint32_t, DataType),
          AS(addNonZero, ITensor&, DataType), AS(addNMS, ITensor&, ITensor&, ITensor&, DataType),
          TO(addAttention), TO(addRotaryEmbedding), TO(addDynamicQuantizeV2), TO(addKVCacheUpdate),
          TO(addNormalizationV2), TO(addMoE), TO(addDistCollective), TO(addAttentionV2)),
      TABLE(ITimingCache, 0, TO(serialize), TO(combine), TO(reset), TO(queryKeys), TO(query),
            TO(update)),
      TABLE(IBuilderConfig, 0, TO(setAvgTimingIterations), TO(getAvgTimingIterations),
            TO(setEngineCapability), TO(getEngineCapability), TO(setFlags), TO(getFlags),
            TO(clearFlag), TO(setFlag), TO(getFlag), TO(setDeviceType), TO(getDeviceType),
            TO(isDeviceTypeSet), TO(resetDeviceType), TO(canRunOnDLA), TO(setDLACore),
            TO(getDLACore), TO(setDefaultDeviceType), TO(getDefaultDeviceType), TO(reset),
            TO(setProfileStream), TO(getProfileStream), TO(addOptimizationProfile),
            TO(getNbOptimizationProfiles), TO(setProfilingVerbosity), TO(getProfilingVerbosity),
            TO(setTacticSources), TO(getTacticSources), TO(createTimingCache), TO(setTimingCache),
            TO(getTimingCache), TO(setMemoryPoolLimit), TO(getMemoryPoolLimit),
            TO(setPreviewFeature), TO(getPreviewFeature), TO(setBuilderOptimizationLevel),
            TO(getBuilderOptimizationLevel), TO(setHardwareCompatibilityLevel),
            TO(getHardwareCompatibilityLevel), TO(setPluginsToSerialize), TO(getPluginToSerialize),
            TO(getNbPluginsToSerialize), TO(setMaxAuxStreams), TO(getMaxAuxStreams),
            TO(setProgressMonitor), TO(getProgressMonitor), TO(setRuntimePlatform),
            TO(getRuntimePlatform), TO(setMaxNbTactics), TO(getMaxNbTactics),
            TO(setTilingOptimizationLevel), TO(getTilingOptimizationLevel), TO(setL2LimitForTiling),
            TO(getL2LimitForTiling), TO(setNbComputeCapabilities), TO(getNbComputeCapabilities),
            TO(setComputeCapability), TO(getComputeCapability), NO(setBuildRoute, false),
            NO(getBuildRoute, kNull), NO(getAllBuildRoutes, kNull)),
      TABLE(IBuilder, 0, TO(getMaxDLABatchSize), TO(getNbDLACores), TO(setGpuAllocator),
            TO(createBuilderConfig), TO(createNetworkV2), TO(createOptimizationProfile),
            TO(setErrorRecorder), TO(getErrorRecorder), TO(reset), TO(buildSerializedNetwork),
            TO(isNetworkSupported), TO(getLogger), TO(setMaxThreads), TO(getMaxThreads),
            TO(getPluginRegistry), TO(buildSerializedNetworkToStream)),
  };
  return kTables;
}

}  // namespace tk::api
