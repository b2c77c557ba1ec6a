#pragma once

// What plugins of every kind are told: their parameters, their tensors and their sizes.

#include "kiln/trt/tensor_types.h"

namespace nvinfer1 {

enum class PluginFieldType : int32_t {
  kFLOAT16 = 0,
  kFLOAT32 = 1,
  kFLOAT64 = 2,
  kINT8 = 3,
  kINT16 = 4,
  kINT32 = 5,
  kCHAR = 6,
  kDIMS = 7,
  kUNKNOWN = 8,  ///< Bytes.
  kBF16 = 9,
  kINT64 = 10,
  kFP8 = 11,
  kINT4 = 12,
  kFP4 = 13,
};

/// One parameter of a plugin: `length` elements that stay their owner's.
class PluginField {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor)
  PluginField(const AsciiChar* name_ = nullptr, const void* data_ = nullptr,
              PluginFieldType type_ = PluginFieldType::kUNKNOWN, int32_t length_ = 0) noexcept
      : name(name_), data(data_), type(type_), length(length_) {}

  const AsciiChar* name;
  const void* data;
  PluginFieldType type;
  int32_t length;
};

struct PluginFieldCollection {
  int32_t nbFields{};
  const PluginField* fields{};
};

using PluginFormat = TensorFormat;

struct PluginTensorDesc {
  Dims dims;
  DataType type;
  TensorFormat format;
  float scale;  ///< Always 1: only a model's own Q/DQ nodes quantize it.
};

/// `desc.dims` has -1 for each dynamic size. The bounds cover all profiles, and `opt` is `max`.
struct DynamicPluginTensorDesc {
  PluginTensorDesc desc;
  Dims min;
  Dims max;  ///< -1 where there is no bound.
  Dims opt;
};

enum class DimensionOperation : int32_t {
  kSUM = 0,
  kPROD = 1,
  kMAX = 2,
  kMIN = 3,
  kSUB = 4,
  kEQUAL = 5,  ///< 1 or 0, as is `kLESS`.
  kLESS = 6,
  kFLOOR_DIV = 7,
  kCEIL_DIV = 8,
};
KILN_ENUM_MAX(DimensionOperation, 9)

/// A size that may be known only at run time. It lives as long as the call that it is made in.
class IDimensionExpr : public INoCopy {
 public:
  virtual bool isConstant() const noexcept = 0;
  /// The lowest int64 unless it is constant.
  virtual int64_t getConstantValue() const noexcept = 0;
  virtual bool isSizeTensor() const noexcept = 0;

 protected:
  ~IDimensionExpr() noexcept override = default;
};

/// A call that fails gives null or a meaningless size, and then fails the build with its cause.
class IExprBuilder : public INoCopy {
 public:
  virtual const IDimensionExpr* constant(int64_t value) noexcept = 0;
  virtual const IDimensionExpr* operation(DimensionOperation op, const IDimensionExpr& first,
                                          const IDimensionExpr& second) noexcept = 0;
  /// The size, at most `upper`, that an `IPluginV3` writes to one of its outputs: an int32 or an
  /// int64 of rank 0. `opt` is not used.
  virtual const IDimensionExpr* declareSizeTensor(int32_t outputIndex, const IDimensionExpr& opt,
                                                  const IDimensionExpr& upper) noexcept = 0;

 protected:
  ~IExprBuilder() noexcept override = default;
};

class DimsExprs {
 public:
  int32_t nbDims;
  const IDimensionExpr* d[Dims::MAX_DIMS];
};

namespace v_1_0 {

/// The base of `IPluginCreatorV3One` and `IPluginCreator`, which `getInterfaceInfo` tells apart.
class IPluginCreatorInterface : public IVersionedInterface {};

}  // namespace v_1_0

using IPluginCreatorInterface = v_1_0::IPluginCreatorInterface;

}  // namespace nvinfer1
