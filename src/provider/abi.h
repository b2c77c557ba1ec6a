#pragma once

// The part of ONNX Runtime's C interface that the provider uses, so that building needs none of its
// headers. That interface is a table of functions which only ever grows at its end. Functions and
// members keep their names here, and `test_ort.py` checks the positions.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace ort {

/// The structs below are those of ONNX Runtime 1.24.
constexpr uint32_t kVersion = 24;
/// Those before 1.27 do not pass a provider what its branches and loops read from outside them.
constexpr uint32_t kOldestServed = 27;

struct EpDevice;
struct EpGraphSupportInfo;
struct ExternalInitializerInfo;
struct Graph;
struct HardwareDevice;
struct KernelContext;
struct KeyValuePairs;
struct Logger;
struct MemoryInfo;
struct Node;
struct OpAttr;
struct SessionOptions;
struct Status;
struct TensorInfo;
struct TypeInfo;
struct Value;
struct ValueInfo;

enum class ErrorCode : int { fail = 1, invalid_argument = 2, ep_fail = 11 };
enum class LoggingLevel : int { verbose, info, warning, error };
enum class HardwareType : int { cpu, gpu, npu };
enum class AttributeType : int {
  undefined,
  integer,
  integers,
  real,
  reals,
  text,
  texts,
  graph,
  tensor
};

using Table = void (*const*)();

struct ApiBase {
  Table (*GetApi)(uint32_t version);
  const char* (*GetVersionString)();
};

// What the provider implements. ONNX Runtime reads the members of the version that each states, and
// does without those that are null.

struct NodeComputeInfo {
  uint32_t ort_version_supported = kVersion;
  Status* (*CreateState)(NodeComputeInfo*, void* context, void** state);
  Status* (*Compute)(NodeComputeInfo*, void* state, KernelContext*);
  void (*ReleaseState)(NodeComputeInfo*, void* state);
};

struct Ep {
  uint32_t ort_version_supported = kVersion;
  const char* (*GetName)(const Ep*);
  Status* (*GetCapability)(Ep*, const Graph*, EpGraphSupportInfo*);
  Status* (*Compile)(Ep*, const Graph** graphs, const Node** fused, size_t count,
                     NodeComputeInfo** results, Node** context_nodes);
  void (*ReleaseNodeComputeInfos)(Ep*, NodeComputeInfo** infos, size_t count);
  void* GetPreferredDataLayout;
  void* ShouldConvertDataLayoutForOp;
  void* SetDynamicOptions;
  Status* (*OnRunStart)(Ep*, const void* run_options);
  void* OnRunEnd;
  void* CreateAllocator;
  void* CreateSyncStreamForDevice;
  void* GetCompiledModelCompatibilityInfo;
  void* GetKernelRegistry;
  void* IsConcurrentRunSupported;
};

struct EpFactory {
  uint32_t ort_version_supported = kVersion;
  const char* (*GetName)(const EpFactory*);
  const char* (*GetVendor)(const EpFactory*);
  Status* (*GetSupportedDevices)(EpFactory*, const HardwareDevice* const* devices, size_t count,
                                 EpDevice** served, size_t capacity, size_t* served_count);
  Status* (*CreateEp)(EpFactory*, const HardwareDevice* const* devices,
                      const KeyValuePairs* const* metadata, size_t count, const SessionOptions*,
                      const Logger*, Ep** result);
  void (*ReleaseEp)(EpFactory*, Ep*);
  uint32_t (*GetVendorId)(const EpFactory*);
  const char* (*GetVersion)(const EpFactory*);
  void* ValidateCompiledModelCompatibilityInfo;
  void* CreateAllocator;
  void* ReleaseAllocator;
  Status* (*CreateDataTransfer)(EpFactory*, void** result);
  bool (*IsStreamAware)(const EpFactory*);
  void* CreateSyncStreamForDevice;
  void* GetHardwareDeviceIncompatibilityDetails;
  void* CreateExternalResourceImporterForDevice;
  void* GetNumCustomOpDomains;
  void* GetCustomOpDomains;
};

struct NodeFusionOptions {
  uint32_t ort_version_supported = kVersion;
  bool drop_constant_initializers;
};

// What the provider calls.

inline Table api = nullptr;     ///< `OrtApi`.
inline Table ep_api = nullptr;  ///< `OrtEpApi`.

/// Throws a `kiln::Error` for a status that is not null.
void check(Status* status);

template <int Slot, class Signature, Table& table = api>
struct Function;

template <int Slot, class Result, class... Arguments, Table& table>
struct Function<Slot, Result(Arguments...), table> {
  Result operator()(Arguments... arguments) const {
    return reinterpret_cast<Result (*)(Arguments...)>(table[Slot])(arguments...);
  }
};

/// A function that writes one property of an object.
template <int Slot, class Subject, class Property>
struct Getter {
  Property operator()(const Subject* subject) const {
    Property property{};
    check(Function<Slot, Status*(const Subject*, Property*)>()(subject, &property));
    return property;
  }
};

/// A function that fills an array, whose length the function before it gives.
template <int Slot, class Subject, class Item>
struct Lister {
  std::vector<Item> operator()(const Subject* subject) const {
    std::vector<Item> items(Getter<Slot - 1, Subject, size_t>()(subject));
    if (items.empty()) return items;
    const Function<Slot, Status*(const Subject*, Item*, size_t)> fill;
    check(fill(subject, items.data(), items.size()));
    return items;
  }
};

/// An object that the function at `Slot` releases.
template <int Slot, class Object>
using Owned = std::unique_ptr<Object, Function<Slot, void(Object*)>>;

using OwnedStatus = Owned<93, Status>;
using OwnedMemoryInfo = Owned<94, MemoryInfo>;
using OwnedValue = Owned<96, Value>;
using OwnedTensorTypeAndShapeInfo = Owned<99, TensorInfo>;
using OwnedSessionOptions = Owned<100, SessionOptions>;
using OwnedKeyValuePairs = Owned<300, KeyValuePairs>;
using OwnedExternalInitializerInfo = Owned<369, ExternalInitializerInfo>;

constexpr Function<0, Status*(ErrorCode, const char*)> CreateStatus;
constexpr Function<2, const char*(const Status*)> GetErrorMessage;
constexpr Getter<12, SessionOptions, SessionOptions*> CloneSessionOptions;
constexpr Function<49,
                   Status*(const MemoryInfo*, void*, size_t, const int64_t*, size_t, int, Value**)>
    CreateTensorWithDataAsOrtValue;
constexpr Getter<51, Value, void*> GetTensorMutableData;
constexpr Getter<55, TypeInfo, const TensorInfo*> CastTypeInfoToTensorInfo;
constexpr Getter<56, TypeInfo, int> GetOnnxTypeFromTypeInfo;
constexpr Getter<60, TensorInfo, int> GetTensorElementType;
constexpr Lister<62, TensorInfo, int64_t> GetDimensions;
constexpr Function<63, Status*(const TensorInfo*, const char**, size_t)> GetSymbolicDimensions;
constexpr Getter<65, Value, TensorInfo*> GetTensorTypeAndShape;
constexpr Function<69, Status*(int, int, MemoryInfo**)> CreateCpuMemoryInfo;
constexpr Function<90, Status*(const KernelContext*, size_t, const Value**)> KernelContext_GetInput;
constexpr Function<91, Status*(KernelContext*, size_t, const int64_t*, size_t, Value**)>
    KernelContext_GetOutput;
constexpr Function<150, Status*(SessionOptions*, const char*, const Value*)> AddInitializer;
constexpr Function<247,
                   Status*(const Logger*, LoggingLevel, const char*, const char*, int, const char*)>
    Logger_LogMessage;
constexpr Function<272, Status*(const OpAttr*, AttributeType, void*, size_t, size_t*)> ReadOpAttr;
constexpr Getter<289, ValueInfo, const char*> GetValueInfoName;
constexpr Getter<290, ValueInfo, const TypeInfo*> GetValueInfoTypeInfo;
constexpr Function<298,
                   void(const KeyValuePairs*, const char* const**, const char* const**, size_t*)>
    GetKeyValuePairs;
constexpr Function<307, HardwareType(const HardwareDevice*)> HardwareDevice_Type;
constexpr Function<317, Table()> GetEpApi;
constexpr Getter<318, Value, size_t> GetTensorSizeInBytes;
constexpr Getter<326, ValueInfo, const Value*> ValueInfo_GetInitializerValue;
constexpr Getter<327, ValueInfo, ExternalInitializerInfo*> ValueInfo_GetExternalInitializerInfo;
constexpr Getter<331, ValueInfo, bool> ValueInfo_IsConstantInitializer;
constexpr Getter<334, Graph, const char*> Graph_GetModelPath;
constexpr Getter<336, Graph, size_t> Graph_GetNumOperatorSets;
constexpr Function<337, Status*(const Graph*, const char**, int64_t*, size_t)>
    Graph_GetOperatorSets;
constexpr Lister<339, Graph, const ValueInfo*> Graph_GetInputs;
constexpr Lister<341, Graph, const ValueInfo*> Graph_GetOutputs;
constexpr Lister<343, Graph, const ValueInfo*> Graph_GetInitializers;
constexpr Lister<345, Graph, const Node*> Graph_GetNodes;
constexpr Getter<346, Graph, const Node*> Graph_GetParentNode;
constexpr Getter<349, Node, const char*> Node_GetName;
constexpr Getter<350, Node, const char*> Node_GetOperatorType;
constexpr Getter<351, Node, const char*> Node_GetDomain;
constexpr Lister<354, Node, const ValueInfo*> Node_GetInputs;
constexpr Lister<356, Node, const ValueInfo*> Node_GetOutputs;
constexpr Lister<358, Node, const ValueInfo*> Node_GetImplicitInputs;
constexpr Lister<360, Node, const OpAttr*> Node_GetAttributes;
constexpr Getter<362, OpAttr, Value*> OpAttr_GetTensorAttributeAsOrtValue;
constexpr Getter<363, OpAttr, AttributeType> OpAttr_GetType;
constexpr Getter<364, OpAttr, const char*> OpAttr_GetName;
constexpr Getter<365, Node, size_t> Node_GetNumSubgraphs;
constexpr Function<366, Status*(const Node*, const Graph**, size_t, const char**)>
    Node_GetSubgraphs;
constexpr Getter<368, Node, const char*> Node_GetEpName;
constexpr Function<370, const char*(const ExternalInitializerInfo*)>
    ExternalInitializerInfo_GetFilePath;
constexpr Function<371, int64_t(const ExternalInitializerInfo*)>
    ExternalInitializerInfo_GetFileOffset;
constexpr Getter<378, Value, const void*> GetTensorData;
constexpr Getter<379, SessionOptions, KeyValuePairs*> GetSessionOptionsConfigEntries;
constexpr Function<390, bool(const TensorInfo*)> TensorTypeAndShape_HasShape;

constexpr Function<0,
                   Status*(EpFactory*, const HardwareDevice*, const KeyValuePairs*,
                           const KeyValuePairs*, EpDevice**),
                   ep_api>
    CreateEpDevice;
constexpr Function<
    2, Status*(EpGraphSupportInfo*, const Node* const*, size_t, const NodeFusionOptions*), ep_api>
    EpGraphSupportInfo_AddNodesToFuse;

}  // namespace ort
