// The slots of NVIDIA's headers, in order. A family's table is made of the slots that it has, and
// its earlier releases know only the start of that.

#include "NvInfer.h"
#include "api/binary/thunks.h"
#include "api/binary/trt_10.h"
#include "api/binary/trt_10_enums.h"

#define TABLE(Interface, level, ...)                                                     \
  [] {                                                                                   \
    using I = Interface;                                                                 \
    [[maybe_unused]] static constexpr char kName[] = #Interface;                         \
    static constexpr int kLevel = level;                                                 \
    static const SlotEntry kEntries[] = {__VA_ARGS__};                                   \
    static Slot storage[kFamilyCount * (SlotTable::kFirstMethod + std::size(kEntries))]; \
    return SlotTable(is_a<I>, kLevel, kEntries, storage);                                \
  }()

/// A slot goes TO our method, to it AS the overload with these arguments, or VIA a function.
#define TO(method) VIA(&I::method)
#define AS(method, ...) VIA(Taking<__VA_ARGS__>::of(&I::method))
#define VIA(...) \
  SlotEntry { reinterpret_cast<Slot>(&Thunk<kLevel, __VA_ARGS__>::call) }
/// Or there is NO such method, and it gives this value. The caller clears its own arguments.
#define NO(method, ...)                                    \
  SlotEntry {                                              \
    reinterpret_cast<Slot>(+[](TableWord* word) noexcept { \
      refuse(object_of(word, kLevel), kName, #method);     \
      return __VA_ARGS__;                                  \
    })                                                     \
  }
/// Slots that are only IN some families.
#define IN(families, ...) \
  SlotEntry{nullptr, families}, __VA_ARGS__, SlotEntry { nullptr, kEveryFamily }

namespace tk::api {
namespace {

using namespace nvinfer1;
using trt_10::kFlags;
using trt_10::kPreviews;
using trt_10::kSources;

constexpr Families kRtx = only(Family::rtx);
constexpr Families kNotRtx = kEveryFamily & ~kRtx;
constexpr Families k10_8 = only(Family::trt_10_8);
constexpr Families k10 = only(Family::trt_10) | k10_8;
constexpr Families kNot10 = kEveryFamily & ~k10;

constexpr void* kNull = nullptr;

template <auto query>
auto in_first_profile(ICudaEngine& engine, const char* tensor) noexcept {
  return (engine.*query)(tensor, 0);
}

// These slots pass by reference what the methods pass by value.
IDeconvolutionLayer* add_deconvolution(INetworkDefinition& network, ITensor& input, int64_t maps,
                                       const Dims& size, Weights kernel, Weights bias) noexcept {
  return with_slots(network.addDeconvolutionNd(input, maps, size, kernel, bias),
                    family_of(network));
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

// Methods of the latest releases, which our headers do not have.
bool release_refit_resources(IRefitter& /*refitter*/) noexcept { return true; }  // None are kept.
void set_profile_stream(IOptimizationProfile& /*profile*/, cudaStream_t /*stream*/) noexcept {}
ISqueezeLayer* add_squeeze(INetworkDefinition& network, ITensor& input, ITensor* axes) noexcept {
  if (axes) return with_slots(network.addSqueeze(input, *axes), family_of(network));
  refuse(network, "INetworkDefinition", "addSqueeze without axes");
  return nullptr;
}

// These pass an interface that TensorRT 10 lays out otherwise.
template <class Owner>
trt_10::ILogger* logger_of(Owner& owner) noexcept {
  return trt_10::theirs(owner.getLogger());
}
template <class Owner>
trt_10::PluginRegistry* registry_of(Owner& owner) noexcept {
  return trt_10::theirs(&owner.getPluginRegistry());
}
void set_profiler(IExecutionContext& context, trt_10::IProfiler* profiler) noexcept {
  context.setProfiler(trt_10::ours(profiler));
}
trt_10::IProfiler* get_profiler(IExecutionContext& context) noexcept {
  return trt_10::theirs(context.getProfiler());
}
bool set_output_allocator(IExecutionContext& context, const char* tensor,
                          trt_10::IOutputAllocator* allocator) noexcept {
  return context.setOutputAllocator(tensor, trt_10::ours(allocator));
}
trt_10::IOutputAllocator* get_output_allocator(IExecutionContext& context,
                                               const char* tensor) noexcept {
  return trt_10::theirs(context.getOutputAllocator(tensor));
}

// And these an enum that it numbers otherwise.
template <const auto& numbering, auto method>
auto pass_enum(IBuilderConfig& config, int32_t value) noexcept {
  return (config.*method)(numbering.ours(value));
}
template <const auto& numbering, auto set>
auto set_mask(IBuilderConfig& config, uint32_t mask) noexcept {
  return (config.*set)(numbering.our_mask(mask));
}
template <const auto& numbering, class Owner, auto get>
uint32_t get_mask(Owner& owner) noexcept {
  return numbering.their_mask((owner.*get)());
}
void set_preview_feature(IBuilderConfig& config, int32_t feature, bool enable) noexcept {
  config.setPreviewFeature(kPreviews.ours(feature), enable);
}

void set_algorithm_selector(IBuilderConfig& config, void* selector) noexcept {
  if (selector) refuse(config, "IBuilderConfig", "setAlgorithmSelector");
}
void* get_algorithm_selector(IBuilderConfig& /*config*/) noexcept { return nullptr; }

}  // namespace

std::span<const SlotTable> slot_tables() {
  static const SlotTable kTables[] = {
      TABLE(IHostMemory, 0, TO(data), TO(size), TO(type)),
      TABLE(IDimensionExpr, 0, TO(isConstant), TO(getConstantValue), TO(isSizeTensor)),
      TABLE(IExprBuilder, 0, TO(constant), TO(operation), TO(declareSizeTensor)),
      TABLE(IRuntime, 0, NO(getPImpl, kNull), AS(deserializeCudaEngine, const void*, size_t),
            IN(k10, AS(deserializeCudaEngine, IStreamReader&)), TO(setDLACore), TO(getDLACore),
            TO(getNbDLACores), TO(setGpuAllocator), TO(setErrorRecorder), TO(getErrorRecorder),
            IN(kNot10, TO(getLogger)), IN(k10, VIA(logger_of<I>)), TO(setMaxThreads),
            TO(getMaxThreads), TO(setTemporaryDirectory), TO(getTemporaryDirectory),
            TO(setTempfileControlFlags), TO(getTempfileControlFlags),
            IN(kNot10, TO(getPluginRegistry)), IN(k10, VIA(registry_of<I>)),
            NO(setPluginRegistryParent), TO(loadRuntime), TO(setEngineHostCodeAllowed),
            TO(getEngineHostCodeAllowed), AS(deserializeCudaEngine, IStreamReaderV2&),
            IN(kRtx, TO(getEngineHeaderSize), TO(getEngineValidity), TO(setDeferredWeightsLoading),
               TO(getDeferredWeightsLoading)),
            NO(setDLAWorkspaceAllocationStrategy, false), NO(getDLAWorkspaceAllocationStrategy, 0)),
      TABLE(IRefitter, 0, NO(getPImpl, kNull), TO(setWeights), TO(refitCudaEngine), TO(getMissing),
            TO(getAll),
            IN(k10, TO(setDynamicRange), TO(getDynamicRangeMin), TO(getDynamicRangeMax),
               TO(getTensorsWithDynamicRange)),
            TO(setErrorRecorder), TO(getErrorRecorder), AS(setNamedWeights, const char*, Weights),
            TO(getMissingWeights), TO(getAllWeights), IN(kNot10, TO(getLogger)),
            IN(k10, VIA(logger_of<I>)), TO(setMaxThreads), TO(getMaxThreads),
            AS(setNamedWeights, const char*, Weights, TensorLocation), TO(getNamedWeights),
            TO(getWeightsLocation), TO(unsetNamedWeights), TO(setWeightsValidation),
            TO(getWeightsValidation), TO(refitCudaEngineAsync), TO(getWeightsPrototype),
            VIA(release_refit_resources)),
      TABLE(IOptimizationProfile, 0, TO(setDimensions), TO(getDimensions),
            IN(k10, TO(setShapeValues)), TO(getNbShapeValues), IN(k10, TO(getShapeValues)),
            TO(setExtraMemoryTarget), TO(getExtraMemoryTarget), TO(isValid), TO(setShapeValuesV2),
            TO(getShapeValuesV2), VIA(set_profile_stream), NO(getProfileStream, kNull)),
      TABLE(ISerializationConfig, 0, TO(setFlags), TO(getFlags), TO(clearFlag), TO(setFlag),
            TO(getFlag)),
      TABLE(IRuntimeCache, 0, TO(serialize), TO(deserialize), TO(reset)),
      TABLE(IRuntimeConfig, 0, NO(getPImpl, kNull), TO(setExecutionContextAllocationStrategy),
            TO(getExecutionContextAllocationStrategy),
            IN(kRtx, TO(createRuntimeCache), TO(setRuntimeCache), TO(getRuntimeCache),
               TO(setDynamicShapesKernelSpecializationStrategy),
               TO(getDynamicShapesKernelSpecializationStrategy), TO(setCudaGraphStrategy),
               TO(getCudaGraphStrategy))),
      TABLE(
          ICudaEngine, 0, NO(getPImpl, kNull), TO(getNbLayers), TO(serialize),
          AS(createExecutionContext, ExecutionContextAllocationStrategy),
          IN(k10, TO(createExecutionContextWithoutDeviceMemory), TO(getDeviceMemorySize)),
          TO(isRefittable), TO(getName), TO(getNbOptimizationProfiles),
          IN(k10, TO(getProfileTensorValues)), TO(getEngineCapability), TO(setErrorRecorder),
          TO(getErrorRecorder), IN(kNot10, TO(getTacticSources)),
          IN(k10, TO(hasImplicitBatchDimension), VIA(get_mask<kSources, I, &I::getTacticSources>)),
          TO(getProfilingVerbosity), TO(createEngineInspector), TO(getTensorShape),
          TO(getTensorDataType), TO(getTensorLocation), TO(isShapeInferenceIO), TO(getTensorIOMode),
          VIA(in_first_profile<&I::getTensorBytesPerComponent>),
          VIA(in_first_profile<&I::getTensorComponentsPerElement>),
          VIA(in_first_profile<&I::getTensorFormat>),
          VIA(in_first_profile<&I::getTensorFormatDesc>),
          VIA(in_first_profile<&I::getTensorVectorizedDim>), TO(getProfileShape),
          TO(getNbIOTensors), TO(getIOTensorName), TO(getHardwareCompatibilityLevel),
          TO(getNbAuxStreams), TO(getTensorBytesPerComponent), TO(getTensorComponentsPerElement),
          TO(getTensorFormat), TO(getTensorFormatDesc), TO(getTensorVectorizedDim),
          TO(createSerializationConfig), TO(serializeWithConfig),
          IN(k10, TO(getDeviceMemorySizeForProfile)), NO(createRefitter, kNull),
          IN(k10, TO(setWeightStreamingBudget), TO(getWeightStreamingBudget),
             TO(getMinimumWeightStreamingBudget)),
          TO(getStreamableWeightsSize), TO(isDebugTensor), TO(setWeightStreamingBudgetV2),
          TO(getWeightStreamingBudgetV2), TO(getWeightStreamingAutomaticBudget),
          TO(getWeightStreamingScratchMemorySize), TO(getDeviceMemorySizeV2),
          TO(getDeviceMemorySizeForProfileV2), TO(getProfileTensorValuesV2),
          AS(createExecutionContext, IRuntimeConfig*), TO(createRuntimeConfig), TO(getEngineStat),
          TO(getAliasedInputTensor),
          IN(kRtx, TO(areWeightsLoaded), TO(loadWeights), TO(loadWeightsAsync),
             NO(unloadWeights, false), NO(createWeightsManager, kNull))),
      TABLE(IExecutionContext, 0, NO(getPImpl, kNull), TO(setDebugSync), TO(getDebugSync),
            IN(kNot10, TO(setProfiler), TO(getProfiler)),
            IN(k10, VIA(set_profiler), VIA(get_profiler)), TO(getEngine), TO(setName), TO(getName),
            TO(setDeviceMemory), TO(getOptimizationProfile), TO(allInputDimensionsSpecified),
            IN(k10, TO(allInputShapesSpecified)), TO(setErrorRecorder), TO(getErrorRecorder),
            TO(executeV2), TO(setOptimizationProfileAsync), TO(setEnqueueEmitsProfile),
            TO(getEnqueueEmitsProfile), TO(reportToProfiler), TO(setInputShape), TO(getTensorShape),
            TO(getTensorStrides), TO(setTensorAddress), TO(getTensorAddress),
            TO(setInputTensorAddress), TO(setOutputTensorAddress), TO(inferShapes),
            TO(setInputConsumedEvent), TO(getInputConsumedEvent), TO(getOutputTensorAddress),
            IN(kRtx, TO(setOutputAllocator), TO(getOutputAllocator)),
            IN(kNotRtx, VIA(set_output_allocator), VIA(get_output_allocator)), TO(getMaxOutputSize),
            TO(setTemporaryStorageAllocator), TO(getTemporaryStorageAllocator), TO(enqueueV3),
            TO(setPersistentCacheLimit), TO(getPersistentCacheLimit), TO(setNvtxVerbosity),
            TO(getNvtxVerbosity), TO(setAuxStreams), TO(setDebugListener), TO(getDebugListener),
            TO(setTensorDebugState), TO(getDebugState), TO(setAllTensorsDebugState),
            TO(updateDeviceMemorySizeForShapes), TO(setDeviceMemoryV2), TO(getRuntimeConfig),
            TO(setUnfusedTensorsDebugState), TO(getUnfusedTensorsDebugState),
            IN(kRtx, TO(isStreamCapturable)), TO(setCommunicator)),
      TABLE(IEngineInspector, 0, NO(getPImpl, kNull), TO(setExecutionContext),
            TO(getExecutionContext), TO(getLayerInformation), TO(getEngineInformation),
            TO(setErrorRecorder), TO(getErrorRecorder)),
      TABLE(ITensor, 0, TO(setName), TO(getName), TO(setDimensions), TO(getDimensions),
            IN(k10, TO(setType)), TO(getType), IN(k10, TO(setDynamicRange)), TO(isNetworkInput),
            TO(isNetworkOutput),
            IN(kNotRtx, TO(setBroadcastAcrossBatch), TO(getBroadcastAcrossBatch), TO(getLocation),
               TO(setLocation)),
            IN(k10, TO(dynamicRangeIsSet), TO(resetDynamicRange), TO(getDynamicRangeMin),
               TO(getDynamicRangeMax)),
            TO(setAllowedFormats), TO(getAllowedFormats), TO(isShapeTensor), TO(isExecutionTensor),
            TO(setDimensionName), TO(getDimensionName)),
      TABLE(ILayer, 0, TO(getType), TO(setName), TO(getName), TO(getNbInputs), TO(getInput),
            TO(getNbOutputs), TO(getOutput), TO(setInput),
            IN(k10, TO(setPrecision), TO(getPrecision), TO(precisionIsSet), TO(resetPrecision),
               TO(setOutputType)),
            TO(getOutputType), IN(k10, TO(outputTypeIsSet), TO(resetOutputType)), TO(setMetadata),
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
            TO(setNbGroups), TO(getNbGroups),
            IN(k10, TO(setComputePrecision), TO(getComputePrecision)), TO(isV2)),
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
      TABLE(INetworkDefinition, 0, TO(addInput), TO(markOutput), TO(addActivation), TO(addLRN),
            TO(addScale), TO(addSoftMax), TO(addConcatenation), TO(addElementWise), TO(addUnary),
            TO(addShuffle), TO(getNbLayers), TO(getLayer), TO(getNbInputs), TO(getInput),
            TO(getNbOutputs), TO(getOutput), TO(addReduce),
            AS(addTopK, ITensor&, TopKOperation, int32_t, uint32_t), TO(addGather),
            TO(addRaggedSoftMax), TO(addMatrixMultiply), TO(addConstant), TO(addIdentity),
            TO(removeTensor), TO(unmarkOutput), IN(kNotRtx, TO(addPluginV2), TO(addPluginV3)),
            TO(addSlice), TO(setName), TO(getName), TO(addShape), TO(hasImplicitBatchDimension),
            TO(markOutputForShapes), TO(unmarkOutputForShapes), TO(addParametricReLU),
            TO(addConvolutionNd), TO(addPoolingNd), VIA(add_deconvolution), TO(addScaleNd),
            TO(addResize), TO(addLoop), TO(addSelect),
            IN(k10, AS(addFill, const Dims&, FillOperation)), TO(addPaddingNd), TO(setWeightsName),
            TO(setErrorRecorder), TO(getErrorRecorder),
            IN(k10, AS(addDequantize, ITensor&, ITensor&), AS(addQuantize, ITensor&, ITensor&)),
            TO(addGatherV2), TO(addIfConditional), TO(addScatter), TO(addEinsum), TO(addAssertion),
            TO(addOneHot), AS(addNonZero, ITensor&), TO(addGridSample),
            AS(addNMS, ITensor&, ITensor&, ITensor&), TO(addReverseSequence), TO(addNormalization),
            TO(addCast), IN(k10_8, TO(addCumulative)), TO(getBuilder), TO(getFlags), TO(getFlag),
            AS(addQuantize, ITensor&, ITensor&, DataType),
            AS(addDequantize, ITensor&, ITensor&, DataType),
            AS(addFill, const Dims&, FillOperation, DataType), TO(markDebug), TO(unmarkDebug),
            TO(isDebugTensor), TO(markWeightsRefittable), TO(unmarkWeightsRefittable),
            TO(areWeightsMarkedRefittable), TO(addSqueeze), TO(addUnsqueeze),
            TO(addDynamicQuantize), TO(addCumulative), TO(markUnfusedTensorsAsDebugTensors),
            TO(unmarkUnfusedTensorsAsDebugTensors),
            AS(addTopK, ITensor&, TopKOperation, int32_t, uint32_t, DataType),
            AS(addNonZero, ITensor&, DataType), AS(addNMS, ITensor&, ITensor&, ITensor&, DataType),
            TO(addAttention), TO(addRotaryEmbedding), TO(addDynamicQuantizeV2),
            TO(addKVCacheUpdate), TO(addNormalizationV2), TO(addMoE), TO(addDistCollective),
            TO(addAttentionV2), VIA(add_squeeze)),
      TABLE(ITimingCache, 0, TO(serialize), TO(combine), TO(reset), TO(queryKeys), TO(query),
            TO(update)),
      TABLE(
          IBuilderConfig, 0, TO(setAvgTimingIterations), TO(getAvgTimingIterations),
          TO(setEngineCapability), TO(getEngineCapability),
          IN(kNot10, TO(setFlags), TO(getFlags), TO(clearFlag), TO(setFlag), TO(getFlag)),
          IN(k10, TO(setInt8Calibrator), TO(getInt8Calibrator), VIA(set_mask<kFlags, &I::setFlags>),
             VIA(get_mask<kFlags, I, &I::getFlags>), VIA(pass_enum<kFlags, &I::clearFlag>),
             VIA(pass_enum<kFlags, &I::setFlag>), VIA(pass_enum<kFlags, &I::getFlag>)),
          TO(setDeviceType), TO(getDeviceType), TO(isDeviceTypeSet), TO(resetDeviceType),
          TO(canRunOnDLA), TO(setDLACore), TO(getDLACore), TO(setDefaultDeviceType),
          TO(getDefaultDeviceType), TO(reset), TO(setProfileStream), TO(getProfileStream),
          TO(addOptimizationProfile), TO(getNbOptimizationProfiles), TO(setProfilingVerbosity),
          TO(getProfilingVerbosity), IN(kNot10, TO(setTacticSources), TO(getTacticSources)),
          IN(k10, VIA(set_algorithm_selector), VIA(get_algorithm_selector),
             TO(setCalibrationProfile), TO(getCalibrationProfile), TO(setQuantizationFlags),
             TO(getQuantizationFlags), TO(clearQuantizationFlag), TO(setQuantizationFlag),
             TO(getQuantizationFlag), VIA(set_mask<kSources, &I::setTacticSources>),
             VIA(get_mask<kSources, I, &I::getTacticSources>)),
          TO(createTimingCache), TO(setTimingCache), TO(getTimingCache), TO(setMemoryPoolLimit),
          TO(getMemoryPoolLimit), IN(kNot10, TO(setPreviewFeature), TO(getPreviewFeature)),
          IN(k10, VIA(set_preview_feature), VIA(pass_enum<kPreviews, &I::getPreviewFeature>)),
          TO(setBuilderOptimizationLevel), TO(getBuilderOptimizationLevel),
          TO(setHardwareCompatibilityLevel), TO(getHardwareCompatibilityLevel),
          TO(setPluginsToSerialize), TO(getPluginToSerialize), TO(getNbPluginsToSerialize),
          TO(setMaxAuxStreams), TO(getMaxAuxStreams), TO(setProgressMonitor),
          TO(getProgressMonitor), TO(setRuntimePlatform), TO(getRuntimePlatform),
          TO(setMaxNbTactics), TO(getMaxNbTactics), TO(setTilingOptimizationLevel),
          TO(getTilingOptimizationLevel), TO(setL2LimitForTiling), TO(getL2LimitForTiling),
          IN(kRtx, TO(setNbComputeCapabilities), TO(getNbComputeCapabilities),
             TO(setComputeCapability), TO(getComputeCapability)),
          IN(kNotRtx, TO(setRemoteAutoTuningConfig), TO(getRemoteAutoTuningConfig)),
          TO(setBuildRoute), TO(getBuildRoute), TO(getAllBuildRoutes)),
      TABLE(IBuilder, 0, IN(k10, TO(platformHasFastFp16), TO(platformHasFastInt8)),
            TO(getMaxDLABatchSize), TO(getNbDLACores), TO(setGpuAllocator), TO(createBuilderConfig),
            TO(createNetworkV2), TO(createOptimizationProfile), TO(setErrorRecorder),
            TO(getErrorRecorder), TO(reset), IN(k10, TO(platformHasTf32)),
            TO(buildSerializedNetwork), TO(isNetworkSupported), IN(kNot10, TO(getLogger)),
            IN(k10, VIA(logger_of<I>)), TO(setMaxThreads), TO(getMaxThreads),
            IN(kNot10, TO(getPluginRegistry)), IN(k10, VIA(registry_of<I>)),
            IN(kNotRtx, TO(buildEngineWithConfig)), TO(buildSerializedNetworkToStream),
            NO(buildSerializedNetworkWithKernelText, kNull)),
  };
  return kTables;
}
}  // namespace tk::api
