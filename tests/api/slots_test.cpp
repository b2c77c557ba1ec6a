// Compiled programs call by slot number, so these numbers never change.

#include <gtest/gtest.h>

#include <cstring>
#include <vector>

#include "NvOnnxParser.h"

namespace {

using namespace nvinfer1;
using Slots = std::vector<size_t>;

/// In the Itanium ABI, a pointer to a virtual method holds its offset in the table, on x86 plus 1.
template <class Method>
size_t slot(Method method) {
  size_t offset = 0;
  std::memcpy(&offset, &method, sizeof offset);
  return offset / sizeof(void*);
}

template <class... Method>
Slots slots(Method... methods) {
  return {slot(methods)...};
}

// The numbers are those that TensorRT-RTX 1.5's own headers give.
TEST(Slots, CallersInterfacesHaveNvidiasOrder) {
  EXPECT_EQ(slots(&ILogger::getAPILanguage, &ILogger::getInterfaceInfo, &ILogger::log),
            (Slots{0, 1, 4}));
  using R = IErrorRecorder;
  EXPECT_EQ(slots(&R::getNbErrors, &R::getErrorCode, &R::getErrorDesc, &R::hasOverflowed, &R::clear,
                  &R::reportError, &R::incRefCount, &R::decRefCount),
            (Slots{4, 5, 6, 7, 8, 9, 10, 11}));
  using A = IGpuAllocator;
  EXPECT_EQ(
      slots(&A::allocate, &A::reallocate, &A::deallocate, &A::allocateAsync, &A::deallocateAsync),
      (Slots{4, 5, 6, 7, 8}));
  using M = IProgressMonitor;
  EXPECT_EQ(slots(&M::phaseStart, &M::stepComplete, &M::phaseFinish), (Slots{4, 5, 6}));
  EXPECT_EQ(slots(&IOutputAllocator::reallocateOutputAsync, &IOutputAllocator::notifyShape,
                  &IStreamReaderV2::read, &IStreamReaderV2::seek),
            (Slots{4, 5, 4, 5}));
  EXPECT_EQ(slots(&IStreamReader::read, &IStreamWriter::write, &IProfiler::reportLayerTime,
                  &IDebugListener::processDebugTensor, &ILoggerFinder::findLogger),
            (Slots{4, 4, 4, 4, 4}));
}

TEST(Slots, NvidiasOwnVirtualsKeepTheirPlaces) {
  EXPECT_EQ(slots(&INetworkDefinition::getBuilder, &IBuilderConfig::setAvgTimingIterations),
            (Slots{2, 2}));
  using P = nvonnxparser::IParser;
  EXPECT_EQ(
      slots(&P::parse, &P::parseFromFile, &P::supportsOperator, &P::getNbErrors, &P::getError,
            &P::clearErrors, &P::getUsedVCPluginLibraries, &P::setFlags, &P::getFlags,
            &P::clearFlag, &P::setFlag, &P::getFlag, &P::getLayerOutputTensor, &P::supportsModelV2,
            &P::getNbSubgraphs, &P::isSubgraphSupported, &P::getSubgraphNodes, &P::loadModelProto,
            &P::loadInitializer, &P::parseModelProto, &P::setBuilderConfig),
      (Slots{0, 1, 2, 3, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22}));
  using E = nvonnxparser::IParserError;
  EXPECT_EQ(slots(&E::code, &E::desc, &E::file, &E::line, &E::func, &E::node, &E::nodeName,
                  &E::nodeOperator, &E::localFunctionStack, &E::localFunctionStackSize),
            (Slots{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}));
}

TEST(Slots, PluginsAndTheParserRefitterHaveNvidiasOrder) {
  using G = IPluginRegistry;
  EXPECT_EQ(slots(&G::setErrorRecorder, &G::loadLibrary, &G::getAllCreators, &G::getCreator,
                  &G::acquirePluginResource, &G::getAllCreatorsRecursive),
            (Slots{2, 6, 9, 10, 12, 14}));
  using C = IPluginCreatorV3One;
  EXPECT_EQ(slots(&C::createPlugin, &C::getFieldNames, &C::getPluginName, &C::getPluginVersion,
                  &C::getPluginNamespace),
            (Slots{4, 5, 6, 7, 8}));
  using R = IPluginV3OneRuntime;
  EXPECT_EQ(slots(&R::setTactic, &R::onShapeChange, &R::enqueue, &R::attachToContext,
                  &R::getFieldsToSerialize),
            (Slots{4, 5, 6, 7, 8}));
  EXPECT_EQ(slot(&IPluginV2DynamicExt::supportsFormatCombination), 24);
  using P = nvonnxparser::IParserRefitter;
  EXPECT_EQ(slots(&P::refitFromBytes, &P::refitFromFile, &P::getNbErrors, &P::getError,
                  &P::clearErrors, &P::loadModelProto, &P::loadInitializer, &P::refitModelProto),
            (Slots{0, 1, 2, 3, 4, 7, 8, 9}));
}

// A method that is put anywhere but after these moves them.
TEST(Slots, PublishedInterfacesOnlyGrowAtTheEnd) {
  EXPECT_EQ(slot(&IOutputAllocator::reallocateOutput), 6);
  EXPECT_EQ(slot(&nvonnxparser::IParser::parseWithWeightDescriptors), 24);
  EXPECT_EQ(slot(&IBuilder::getErrorRecorder), 20);
  EXPECT_EQ(slot(&IBuilderConfig::reset), 35);
  EXPECT_EQ(slot(&ICudaEngine::getErrorRecorder), 37);
  EXPECT_EQ(slot(&IEngineInspector::getErrorRecorder), 7);
  EXPECT_EQ(slot(&IExecutionContext::getErrorRecorder), 41);
  EXPECT_EQ(slot(&ITensor::getLocation), 16);
  EXPECT_EQ(slot(&INetworkDefinition::getErrorRecorder), 17);
  EXPECT_EQ(slot(&IOptimizationProfile::getExtraMemoryTarget), 11);
  EXPECT_EQ(slot(&IRuntime::getEngineHostCodeAllowed), 17);
  EXPECT_EQ(slot(&IRuntimeCache::reset), 4);
  EXPECT_EQ(slot(&IRuntimeConfig::getCudaGraphStrategy), 10);
  EXPECT_EQ(slot(&IHostMemory::type), 4);
}

}  // namespace
