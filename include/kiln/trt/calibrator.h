#pragma once

// TensorRT 10's INT8 calibrators. docs/precision.md says what each kind computes.

#include "kiln/trt/base.h"

namespace nvinfer1 {

enum class CalibrationAlgoType : int32_t {
  kLEGACY_CALIBRATION = 0,
  kENTROPY_CALIBRATION = 1,
  kENTROPY_CALIBRATION_2 = 2,
  kMINMAX_CALIBRATION = 3,
};
KILN_ENUM_MAX(CalibrationAlgoType, 4)

/// Supplies typical inputs to a build with `BuilderFlag::kINT8`, or the scales of an earlier one.
class IInt8Calibrator : public IVersionedInterface {
 public:
  /// Not called: a batch has the inputs' own shapes, or the calibration profile's `kOPT`.
  virtual int32_t getBatchSize() const noexcept = 0;
  /// Sets the device address of each named input, or the host address of a shape input. False when
  /// there are no more batches. The memory is read before the next call.
  virtual bool getBatch(void* bindings[], const char* names[], int32_t nbBindings) noexcept = 0;
  /// Null if there is none. With a cache, no batch is asked for.
  virtual const void* readCalibrationCache(std::size_t& length) noexcept = 0;
  virtual void writeCalibrationCache(const void* ptr, std::size_t length) noexcept = 0;
  virtual CalibrationAlgoType getAlgorithm() noexcept = 0;
  ~IInt8Calibrator() noexcept override = default;
};

/// Clips each tensor where that loses the least information.
class IInt8EntropyCalibrator : public IInt8Calibrator {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override {
    return {"IInt8EntropyCalibrator", 1, 0};
  }
  CalibrationAlgoType getAlgorithm() noexcept override {
    return CalibrationAlgoType::kENTROPY_CALIBRATION;
  }
};

/// The same.
class IInt8EntropyCalibrator2 : public IInt8Calibrator {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override {
    return {"IInt8EntropyCalibrator2", 1, 0};
  }
  CalibrationAlgoType getAlgorithm() noexcept override {
    return CalibrationAlgoType::kENTROPY_CALIBRATION_2;
  }
};

/// Clips nothing that the batches hold.
class IInt8MinMaxCalibrator : public IInt8Calibrator {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override {
    return {"IInt8MinMaxCalibrator", 1, 0};
  }
  CalibrationAlgoType getAlgorithm() noexcept override {
    return CalibrationAlgoType::kMINMAX_CALIBRATION;
  }
};

/// Clips each tensor at a quantile of its magnitudes.
class IInt8LegacyCalibrator : public IInt8Calibrator {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IInt8Calibrator", 1, 0}; }
  CalibrationAlgoType getAlgorithm() noexcept override {
    return CalibrationAlgoType::kLEGACY_CALIBRATION;
  }

  /// Above 0, and at most 1.
  virtual double getQuantile() const noexcept = 0;
  /// Not called: the quantile alone decides.
  virtual double getRegressionCutoff() const noexcept = 0;
  /// Null if there is none. With histograms, another quantile needs no batches.
  virtual const void* readHistogramCache(std::size_t& length) noexcept = 0;
  virtual void writeHistogramCache(const void* ptr, std::size_t length) noexcept = 0;
};

}  // namespace nvinfer1
