#pragma once

// Reads an ONNX model into a network.

#include <utility>
#include <vector>

#include "NvInfer.h"

#define NV_ONNX_PARSER_MAJOR 0
#define NV_ONNX_PARSER_MINOR 1
#define NV_ONNX_PARSER_PATCH 0
constexpr int32_t NV_ONNX_PARSER_VERSION =
    NV_TENSORRT_VERSION_INT(NV_ONNX_PARSER_MAJOR, NV_ONNX_PARSER_MINOR, NV_ONNX_PARSER_PATCH);

/// The positions of a run of nodes in the model, and whether they are supported.
using SubGraph_t = std::pair<std::vector<size_t>, bool>;
using SubGraphCollection_t = std::vector<SubGraph_t>;

namespace nvonnxparser {

/// The largest value in the enum: one less than `nvinfer1::EnumMax` would give.
template <class Enum>
constexpr int32_t EnumMax() noexcept;

enum class ErrorCode : int {
  kSUCCESS = 0,
  kINTERNAL_ERROR = 1,
  kMEM_ALLOC_FAILED = 2,
  kMODEL_DESERIALIZE_FAILED = 3,
  kINVALID_VALUE = 4,
  kINVALID_GRAPH = 5,
  kINVALID_NODE = 6,
  kUNSUPPORTED_GRAPH = 7,
  kUNSUPPORTED_NODE = 8,
  kUNSUPPORTED_NODE_ATTR = 9,
  kUNSUPPORTED_NODE_INPUT = 10,
  kUNSUPPORTED_NODE_DATATYPE = 11,
  kUNSUPPORTED_NODE_DYNAMIC = 12,
  kUNSUPPORTED_NODE_SHAPE = 13,
  kREFIT_FAILED = 14,
};
KILN_ENUM_MAX(ErrorCode, 14)

/// None has an effect: they choose between plugins and layers, or concern DLA.
enum class OnnxParserFlag : int32_t {
  kNATIVE_INSTANCENORM = 0,
  kENABLE_UINT8_AND_ASYMMETRIC_QUANTIZATION_DLA = 1,
  kREPORT_CAPABILITY_DLA = 2,
  kENABLE_PLUGIN_OVERRIDE = 3,
  kADJUST_FOR_DLA = 4,
};
KILN_ENUM_MAX(OnnxParserFlag, 4)
/// One bit for each `OnnxParserFlag`.
using OnnxParserFlags = uint32_t;

/// The parser owns it, until `clearErrors`. No text is null.
class IParserError {
 public:
  virtual ErrorCode code() const = 0;
  virtual const char* desc() const = 0;
  /// The model's path, if it has one; 0; and the parser's method that failed.
  virtual const char* file() const = 0;
  virtual int line() const = 0;
  virtual const char* func() const = 0;
  /// The position of the top-level node, or -1 if the error is not about one node.
  virtual int node() const = 0;
  virtual const char* nodeName() const = 0;
  virtual const char* nodeOperator() const = 0;
  /// The model's own function that the top-level node calls, if the error lies inside it.
  virtual const char* const* localFunctionStack() const = 0;
  virtual int32_t localFunctionStackSize() const = 0;

 protected:
  virtual ~IParserError() = default;
};

/// A call that fails logs why, and adds to the parser's errors. The network keeps what it needs, so
/// the parser and the model's bytes may go before it is built.
class IParser {
 public:
  /// External data is looked for beside `modelPath`. Each unsupported node is one error.
  virtual bool parse(const void* model, size_t size, const char* modelPath = nullptr) noexcept = 0;
  /// `verbosity` is not used: the logger gets everything, and chooses.
  virtual bool parseFromFile(const char* onnxModelFile, int verbosity) noexcept = 0;
  virtual bool supportsOperator(const char* opName) const noexcept = 0;

  virtual int getNbErrors() const noexcept = 0;
  virtual const IParserError* getError(int index) const noexcept = 0;
  virtual void clearErrors() noexcept = 0;

  virtual ~IParser() noexcept = default;

  /// None, as no operator needs a plugin.
  virtual const char* const* getUsedVCPluginLibraries(int64_t& nbPluginLibs) const noexcept = 0;

  virtual void setFlags(OnnxParserFlags flags) noexcept = 0;
  virtual OnnxParserFlags getFlags() const noexcept = 0;
  virtual void clearFlag(OnnxParserFlag flag) noexcept = 0;
  virtual void setFlag(OnnxParserFlag flag) noexcept = 0;
  virtual bool getFlag(OnnxParserFlag flag) const noexcept = 0;

  /// Output `i` of the first top-level node of that name, or null.
  virtual const nvinfer1::ITensor* getLayerOutputTensor(const char* name, int64_t i) noexcept = 0;

  /// Parses, checks every node and shape, and splits the nodes into the runs that are supported and
  /// those that are not.
  virtual bool supportsModelV2(const void* model, size_t size,
                               const char* modelPath = nullptr) noexcept = 0;
  virtual int64_t getNbSubgraphs() noexcept = 0;
  virtual bool isSubgraphSupported(int64_t index) noexcept = 0;
  virtual int64_t* getSubgraphNodes(int64_t index, int64_t& subgraphLength) noexcept = 0;

  /// `parse` in two steps. Between them, weights can be replaced by data of the same size, which is
  /// borrowed until the build ends.
  virtual bool loadModelProto(const void* model, size_t size,
                              const char* modelPath = nullptr) noexcept = 0;
  virtual bool loadInitializer(const char* name, const void* data, size_t size) noexcept = 0;
  virtual bool parseModelProto() noexcept = 0;

  /// False for null, or for a config that asks for what no build can do, such as DLA.
  virtual bool setBuilderConfig(const nvinfer1::IBuilderConfig* builderConfig) noexcept = 0;

  // Only TensorRT 10 has these: older forms of `supportsModelV2` and `parse`.
  virtual bool supportsModel(const void* model, size_t size, SubGraphCollection_t& subgraphs,
                             const char* modelPath = nullptr) noexcept = 0;
  virtual bool parseWithWeightDescriptors(const void* model, size_t size) noexcept = 0;
};

/// How a refit's values follow from the model's. A refit takes weights as the model has them, so
/// only `kIDENTITY` and `kCONSTANT_NODE` occur.
enum class RefitTransformKind : int32_t {
  kIDENTITY = 0,
  kDOUBLE_TO_FLOAT = 1,
  kBATCH_NORM_FOLD_SCALE = 2,
  kBATCH_NORM_FOLD_BIAS = 3,
  kCONSTANT_NODE = 4,
  kCONSTANT_OF_SHAPE = 5,
};
KILN_ENUM_MAX(RefitTransformKind, 5)

/// What it points to lasts only as long as the observer's call.
struct RefitRecord {
  const char* trtName;  ///< For `IRefitter::setNamedWeights`.
  RefitTransformKind kind;
  int32_t onnxDtype;  ///< A `TensorProto.DataType`.
  nvinfer1::DataType trtDtype;
  int64_t count;
  int32_t nbSources;
  const char* const* sourceOnnxNames;  ///< The initializer, or the output of the `Constant` node.
  float epsilon;                       ///< Not used.
  const void* fixedData;               ///< The values of a `Constant` node, and otherwise null.
  size_t fixedDataSize;
};

/// Learns where each of an engine's weights comes from, so that later refits need no parser.
class IRefitterObserver {
 public:
  virtual ~IRefitterObserver() noexcept = default;
  virtual void onRefittableWeight(const RefitRecord& record) noexcept = 0;
};

/// Refits an engine from an export of the same network. Each refit sets the model's weights in the
/// `IRefitter` and applies them. One that fails logs why, adds to the errors, and changes nothing.
class IParserRefitter {
 public:
  /// External data is looked for beside `modelPath`.
  virtual bool refitFromBytes(const void* model, size_t size,
                              const char* modelPath = nullptr) noexcept = 0;
  virtual bool refitFromFile(const char* onnxModelFile) noexcept = 0;

  virtual int32_t getNbErrors() const noexcept = 0;
  virtual const IParserError* getError(int32_t index) const noexcept = 0;
  virtual void clearErrors() = 0;

  virtual ~IParserRefitter() noexcept = default;

  /// `refitFromBytes` in two steps. Between them, weights can be replaced by data of the same size,
  /// which is borrowed for as long as it is set in the `IRefitter`.
  virtual bool loadModelProto(const void* model, size_t size,
                              const char* modelPath = nullptr) noexcept = 0;
  virtual bool loadInitializer(const char* name, const void* data, size_t size) noexcept = 0;
  virtual bool refitModelProto() noexcept = 0;

  /// Each refit that succeeds tells it of all the weights that it set. Null unsets it.
  virtual void setRefitObserver(IRefitterObserver* observer) noexcept = 0;
};

}  // namespace nvonnxparser

extern "C" {
TENSORRTAPI void* createNvOnnxParser_INTERNAL(void* network, void* logger, int version) noexcept;
TENSORRTAPI void* createNvOnnxParserRefitter_INTERNAL(void* refitter, void* logger,
                                                      int32_t version) noexcept;
TENSORRTAPI int getNvOnnxParserVersion() noexcept;
}

namespace nvonnxparser {

/// Null on failure. The network must outlive the parser's use.
static inline IParser* createParser(nvinfer1::INetworkDefinition& network,
                                    nvinfer1::ILogger& logger) noexcept {
  return static_cast<IParser*>(
      createNvOnnxParser_INTERNAL(&network, &logger, NV_ONNX_PARSER_VERSION));
}

/// Null on failure. The refitter must outlive its use.
static inline IParserRefitter* createParserRefitter(nvinfer1::IRefitter& refitter,
                                                    nvinfer1::ILogger& logger) noexcept {
  return static_cast<IParserRefitter*>(
      createNvOnnxParserRefitter_INTERNAL(&refitter, &logger, NV_ONNX_PARSER_VERSION));
}

}  // namespace nvonnxparser
