#pragma once

// Loops, conditionals and assertions. A layer is inside a loop or a conditional if it depends on
// one of its recurrences, iterators or inputs, other than through its outputs.

#include "kiln/trt/layer.h"

namespace nvinfer1 {

class IIfConditional;
class ILoop;

class ILoopBoundaryLayer : public ILayer {
 public:
  virtual ILoop* getLoop() const noexcept = 0;

 protected:
  ~ILoopBoundaryLayer() noexcept override = default;
};

enum class TripLimit : int32_t {
  kCOUNT = 0,  ///< An integer from outside the loop.
  kWHILE = 1,  ///< A bool, which is tested before each trip.
};
KILN_ENUM_MAX(TripLimit, 2)

class ITripLimitLayer : public ILoopBoundaryLayer {
 public:
  virtual TripLimit getTripLimit() const noexcept = 0;

 protected:
  ~ITripLimitLayer() noexcept override = default;
};

/// Input 0 on the first trip, and then what input 1 was on the trip before.
class IRecurrenceLayer : public ILoopBoundaryLayer {
 protected:
  ~IRecurrenceLayer() noexcept override = default;
};

/// One position of an axis on each trip.
class IIteratorLayer : public ILoopBoundaryLayer {
 public:
  virtual void setAxis(int32_t axis) noexcept = 0;
  virtual int32_t getAxis() const noexcept = 0;
  /// Counts down from the trip count less 1.
  virtual void setReverse(bool reverse) noexcept = 0;
  virtual bool getReverse() const noexcept = 0;

 protected:
  ~IIteratorLayer() noexcept override = default;
};

enum class LoopOutput : int32_t {
  kLAST_VALUE = 0,   ///< Of a recurrence.
  kCONCATENATE = 1,  ///< The value of each trip, along a new axis.
  kREVERSE = 2,      ///< The same, with the last trip first.
};
KILN_ENUM_MAX(LoopOutput, 3)

/// Unless it is a last value, input 1 must give the length of the new axis. Zeros fill it up.
class ILoopOutputLayer : public ILoopBoundaryLayer {
 public:
  virtual LoopOutput getLoopOutput() const noexcept = 0;
  virtual void setAxis(int32_t axis) noexcept = 0;
  virtual int32_t getAxis() const noexcept = 0;

 protected:
  ~ILoopOutputLayer() noexcept override = default;
};

/// The network owns it.
class ILoop : public INoCopy {
 public:
  virtual IRecurrenceLayer* addRecurrence(ITensor& initialValue) noexcept = 0;
  /// A loop needs a limit, and may have one of each kind.
  virtual ITripLimitLayer* addTripLimit(ITensor& tensor, TripLimit limit) noexcept = 0;
  virtual IIteratorLayer* addIterator(ITensor& tensor, int32_t axis = 0,
                                      bool reverse = false) noexcept = 0;
  virtual ILoopOutputLayer* addLoopOutput(ITensor& tensor, LoopOutput outputKind,
                                          int32_t axis = 0) noexcept = 0;
  virtual void setName(const char* name) noexcept = 0;
  virtual const char* getName() const noexcept = 0;

 protected:
  ~ILoop() noexcept override = default;
};

class IIfConditionalBoundaryLayer : public ILayer {
 public:
  virtual IIfConditional* getConditional() const noexcept = 0;

 protected:
  ~IIfConditionalBoundaryLayer() noexcept override = default;
};

class IConditionLayer : public IIfConditionalBoundaryLayer {
 protected:
  ~IConditionLayer() noexcept override = default;
};

class IIfConditionalInputLayer : public IIfConditionalBoundaryLayer {
 protected:
  ~IIfConditionalInputLayer() noexcept override = default;
};

class IIfConditionalOutputLayer : public IIfConditionalBoundaryLayer {
 protected:
  ~IIfConditionalOutputLayer() noexcept override = default;
};

/// Runs only the side that its condition chooses. The network owns it.
class IIfConditional : public INoCopy {
 public:
  /// A bool of rank 0. Null if there is one already.
  virtual IConditionLayer* setCondition(ITensor& condition) noexcept = 0;
  virtual IIfConditionalOutputLayer* addOutput(ITensor& trueSubgraphOutput,
                                               ITensor& falseSubgraphOutput) noexcept = 0;
  virtual IIfConditionalInputLayer* addInput(ITensor& input) noexcept = 0;
  virtual void setName(const char* name) noexcept = 0;
  virtual const char* getName() const noexcept = 0;

 protected:
  ~IIfConditional() noexcept override = default;
};

/// Fails the build, or else a run, in which an element of its bool input is false.
class IAssertionLayer : public ILayer {
 public:
  virtual void setMessage(const char* message) noexcept = 0;
  virtual const char* getMessage() const noexcept = 0;

 protected:
  ~IAssertionLayer() noexcept override = default;
};

}  // namespace nvinfer1
