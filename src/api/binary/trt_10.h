#pragma once

// The interfaces that are called without a table, where TensorRT 10 lays them out otherwise than
// our headers do. The order of the virtual methods here is that layout.

#include <memory>

#include "NvOnnxParser.h"
#include "boundary/reporter.h"

namespace tk::api::trt_10 {

class ILogger {
 public:
  virtual void log(nv::ILogger::Severity severity, const char* message) noexcept = 0;
  virtual ~ILogger() = default;
};

class IProfiler {
 public:
  virtual void reportLayerTime(const char* layer, float milliseconds) noexcept = 0;
  virtual ~IProfiler() = default;
};

/// TensorRT 11's too.
class IOutputAllocator : public nv::IVersionedInterface {
 public:
  virtual void* reallocateOutput(const char* tensor, void* current, uint64_t size,
                                 uint64_t alignment) noexcept = 0;
  virtual void* reallocateOutputAsync(const char* tensor, void* current, uint64_t size,
                                      uint64_t alignment, cudaStream_t stream) = 0;
  virtual void notifyShape(const char* tensor, const nv::Dims& dims) noexcept = 0;
};

class PluginRegistry {
 public:
  using Creator = nv::IPluginCreatorInterface;
  explicit PluginRegistry(nv::IPluginRegistry* ours) : ours_(ours) {}

  virtual bool registerCreator(nv::IPluginCreator& creator, const char* space) {
    return ours_->registerCreator(creator, space);
  }
  virtual nv::IPluginCreator* const* getPluginCreatorList(int32_t* count) {
    return ours_->getPluginCreatorList(count);
  }
  virtual nv::IPluginCreator* getPluginCreator(const char* name, const char* version,
                                               const char* space) {
    return ours_->getPluginCreator(name, version, space);
  }
  virtual ~PluginRegistry() = default;
  virtual void setErrorRecorder(nv::IErrorRecorder* recorder) { ours_->setErrorRecorder(recorder); }
  virtual nv::IErrorRecorder* getErrorRecorder() { return ours_->getErrorRecorder(); }
  virtual bool deregisterCreator(const nv::IPluginCreator& creator) {
    return ours_->deregisterCreator(creator);
  }
  virtual bool isParentSearchEnabled() { return ours_->isParentSearchEnabled(); }
  virtual void setParentSearchEnabled(bool enabled) { ours_->setParentSearchEnabled(enabled); }
  virtual void* loadLibrary(const char* path) { return ours_->loadLibrary(path); }
  virtual void deregisterLibrary(void* handle) { ours_->deregisterLibrary(handle); }
  virtual bool registerCreator(Creator& creator, const char* space) {
    return ours_->registerCreator(creator, space);
  }
  virtual Creator* const* getAllCreators(int32_t* count) { return ours_->getAllCreators(count); }
  virtual Creator* getCreator(const char* name, const char* version, const char* space) {
    return ours_->getCreator(name, version, space);
  }
  virtual bool deregisterCreator(const Creator& creator) {
    return ours_->deregisterCreator(creator);
  }
  virtual nv::IPluginResource* acquirePluginResource(const char* key,
                                                     nv::IPluginResource* resource) {
    return ours_->acquirePluginResource(key, resource);
  }
  virtual int32_t releasePluginResource(const char* key) {
    return ours_->releasePluginResource(key);
  }
  virtual Creator* const* getAllCreatorsRecursive(int32_t* count) {
    return ours_->getAllCreatorsRecursive(count);
  }

 private:
  nv::IPluginRegistry* ours_;
};

class Parser {
 public:
  using Flag = nvonnxparser::OnnxParserFlag;
  explicit Parser(std::unique_ptr<nvonnxparser::IParser> ours) : ours_(std::move(ours)) {}

  virtual bool parse(const void* model, size_t size, const char* path) {
    return ours_->parse(model, size, path);
  }
  virtual bool parseFromFile(const char* file, int verbosity) {
    return ours_->parseFromFile(file, verbosity);
  }
  virtual bool supportsModel(const void* model, size_t size, SubGraphCollection_t& subgraphs,
                             const char* path) {
    return ours_->supportsModel(model, size, subgraphs, path);
  }
  virtual bool parseWithWeightDescriptors(const void* model, size_t size) {
    return ours_->parseWithWeightDescriptors(model, size);
  }
  virtual bool supportsOperator(const char* name) { return ours_->supportsOperator(name); }
  virtual int getNbErrors() { return ours_->getNbErrors(); }
  virtual const nvonnxparser::IParserError* getError(int index) { return ours_->getError(index); }
  virtual void clearErrors() { ours_->clearErrors(); }
  virtual ~Parser() = default;
  virtual const char* const* getUsedVCPluginLibraries(int64_t& count) {
    return ours_->getUsedVCPluginLibraries(count);
  }
  virtual void setFlags(uint32_t flags) { ours_->setFlags(flags); }
  virtual uint32_t getFlags() { return ours_->getFlags(); }
  virtual void clearFlag(Flag flag) { ours_->clearFlag(flag); }
  virtual void setFlag(Flag flag) { ours_->setFlag(flag); }
  virtual bool getFlag(Flag flag) { return ours_->getFlag(flag); }
  virtual const nv::ITensor* getLayerOutputTensor(const char* name, int64_t index) {
    return ours_->getLayerOutputTensor(name, index);
  }
  virtual bool supportsModelV2(const void* model, size_t size, const char* path) {
    return ours_->supportsModelV2(model, size, path);
  }
  virtual int64_t getNbSubgraphs() { return ours_->getNbSubgraphs(); }
  virtual bool isSubgraphSupported(int64_t index) { return ours_->isSubgraphSupported(index); }
  virtual int64_t* getSubgraphNodes(int64_t index, int64_t& count) {
    return ours_->getSubgraphNodes(index, count);
  }
  virtual bool loadModelProto(const void* model, size_t size, const char* path) {
    return ours_->loadModelProto(model, size, path);
  }
  virtual bool loadInitializer(const char* name, const void* data, size_t size) {
    return ours_->loadInitializer(name, data, size);
  }
  virtual bool parseModelProto() { return ours_->parseModelProto(); }
  virtual bool setBuilderConfig(const nv::IBuilderConfig* config) {
    return ours_->setBuilderConfig(config);
  }

 private:
  std::unique_ptr<nvonnxparser::IParser> ours_;
};

/// The same object in the other layout, valid for as long as the object is. Null gives null, and
/// there and back gives the original.
nv::ILogger* ours(ILogger* logger);
ILogger* theirs(nv::ILogger* logger);
nv::IProfiler* ours(IProfiler* profiler);
IProfiler* theirs(nv::IProfiler* profiler);
nv::IOutputAllocator* ours(IOutputAllocator* allocator);
IOutputAllocator* theirs(nv::IOutputAllocator* allocator);
PluginRegistry* theirs(nv::IPluginRegistry* registry);

/// An `ILoggerFinder` in both layouts at once, since a plugin library need not tell its family: it
/// may be linked to nothing. TensorRT 10's `findLogger` is in the slot of `getAPILanguage`.
class LoggerFinder {
 public:
  explicit LoggerFinder(nv::ILogger& logger) : logger_(logger) {}

  virtual ILogger* findLoggerOf10() { return theirs(&logger_); }
  virtual nv::InterfaceInfo getInterfaceInfo() const { return {"ILoggerFinder", 1, 0}; }
  virtual ~LoggerFinder() = default;
  virtual nv::ILogger* findLogger() { return &logger_; }

 private:
  nv::ILogger& logger_;
};

}  // namespace tk::api::trt_10
