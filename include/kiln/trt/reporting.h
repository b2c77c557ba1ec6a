#pragma once

// What a caller implements to hear from the library. Each must outlive the objects that it is
// given to, and may be called from any thread.

#include "kiln/trt/tensor_types.h"

namespace nvinfer1 {

class ILogger : public IVersionedInterface {
 public:
  enum class Severity : int32_t {
    kINTERNAL_ERROR = 0,  ///< A bug in the library.
    kERROR = 1,
    kWARNING = 2,
    kINFO = 3,
    kVERBOSE = 4,
  };

  InterfaceInfo getInterfaceInfo() const noexcept override { return {"ILogger", 1, 0}; }
  virtual void log(Severity severity, const AsciiChar* msg) noexcept = 0;
};
KILN_ENUM_MAX(ILogger::Severity, 5)

enum class ErrorCode : int32_t {
  kSUCCESS = 0,
  kUNSPECIFIED_ERROR = 1,
  kINTERNAL_ERROR = 2,
  kINVALID_ARGUMENT = 3,
  kINVALID_CONFIG = 4,
  kFAILED_ALLOCATION = 5,
  kFAILED_INITIALIZATION = 6,
  kFAILED_EXECUTION = 7,
  kFAILED_COMPUTATION = 8,
  kINVALID_STATE = 9,
  kUNSUPPORTED_STATE = 10,
};
KILN_ENUM_MAX(ErrorCode, 11)

// Programs forward-declare these classes in this namespace, so it is not an inline one.
namespace v_1_0 {

/// Gets each error that the logger gets. An object passes its recorder on to those it creates.
class IErrorRecorder : public IVersionedInterface {
 public:
  using ErrorDesc = const char*;
  using RefCount = int32_t;
  /// What a recorder with fixed storage keeps of a description. Ours can be longer.
  static constexpr size_t kMAX_DESC_LENGTH = 127;

  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IErrorRecorder", 1, 0}; }
  virtual int32_t getNbErrors() const noexcept = 0;
  virtual ErrorCode getErrorCode(int32_t errorIdx) const noexcept = 0;
  virtual ErrorDesc getErrorDesc(int32_t errorIdx) const noexcept = 0;
  virtual bool hasOverflowed() const noexcept = 0;
  virtual void clear() noexcept = 0;
  /// `desc` is valid only during the call.
  virtual bool reportError(ErrorCode val, ErrorDesc desc) noexcept = 0;
  /// Called once by each object that takes the recorder, and once as it lets go.
  virtual RefCount incRefCount() noexcept = 0;
  virtual RefCount decRefCount() noexcept = 0;
};

class ILoggerFinder : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"ILoggerFinder", 1, 0}; }
  virtual ILogger* findLogger() = 0;

 protected:
  ~ILoggerFinder() override = default;
};

class IProfiler : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IProfiler", 1, 0}; }
  /// Called for each layer of a run, in order.
  virtual void reportLayerTime(const char* layerName, float ms) noexcept = 0;
};

class IProgressMonitor : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IProgressMonitor", 1, 0}; }
  /// `parentPhase` is null for an outermost phase, and `nbSteps` is positive.
  virtual void phaseStart(const char* phaseName, const char* parentPhase,
                          int32_t nbSteps) noexcept = 0;
  /// `step` rises, and stays below `nbSteps`. False cancels the build.
  virtual bool stepComplete(const char* phaseName, int32_t step) noexcept = 0;
  /// Called for each phase that started, even if the build fails.
  virtual void phaseFinish(const char* phaseName) noexcept = 0;
};

class IDebugListener : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IDebugListener", 1, 0}; }
  virtual bool processDebugTensor(const void* addr, TensorLocation location, DataType type,
                                  const Dims& shape, const char* name, cudaStream_t stream) = 0;
};

}  // namespace v_1_0

using IErrorRecorder = v_1_0::IErrorRecorder;
using ILoggerFinder = v_1_0::ILoggerFinder;
using IProfiler = v_1_0::IProfiler;
using IProgressMonitor = v_1_0::IProgressMonitor;
using IDebugListener = v_1_0::IDebugListener;

}  // namespace nvinfer1
