#include "NvOnnxParser.h"
#include "parts.h"

namespace kiln::python::trt {
namespace {

/// "kA, kB" gives A and B.
std::vector<std::string> names_in(std::string_view list) {
  std::vector<std::string> names;
  for (size_t start = 0; start != list.npos; start = list.find(" k", start + 1)) {
    const size_t first = list.find('k', start) + 1;
    names.emplace_back(list.substr(first, list.find(',', first) - first));
  }
  return names;
}

/// As TensorRT's, these convert to integers and are ordered, but are always true and equal no
/// integer. An `IntEnum` would be taken for ONNX's or PyTorch's types in their tables.
void make_ordinal(nb::handle type) {
  for (const char* name : {"__int__", "__index__"}) {
    nb::cpp_function_def([](nb::handle self) { return nb::int_(self.attr("_value_")); },
                         nb::scope(type), nb::name(name), nb::is_method());
  }
  for (const auto& [name, relation] : {std::pair("__lt__", Py_LT), std::pair("__le__", Py_LE),
                                       std::pair("__gt__", Py_GT), std::pair("__ge__", Py_GE)}) {
    const auto compare = [relation = relation](nb::handle self, nb::handle other) {
      if (!other.type().is(self.type())) throw nb::next_overload();
      return PyObject_RichCompareBool(nb::int_(self).ptr(), nb::int_(other).ptr(), relation) == 1;
    };
    nb::cpp_function_def(compare, nb::scope(type), nb::name(name), nb::is_method(),
                         nb::is_operator());
  }
}

template <class Enum>
nb::enum_<Enum> define_enum(nb::handle scope, const char* name, std::string_view list,
                            std::initializer_list<Enum> values) {
  nb::enum_<Enum> type(scope, name);
  const std::vector<std::string> names = names_in(list);
  for (size_t i = 0; i < values.size(); ++i) type.value(names[i].c_str(), values.begin()[i]);
  make_ordinal(type);
  return type;
}

#define ENUM_NAMED(name, Enum, ...)                                \
  [&] {                                                            \
    using enum Enum;                                               \
    return define_enum(module, name, #__VA_ARGS__, {__VA_ARGS__}); \
  }()
#define ENUM(Enum, ...) ENUM_NAMED(#Enum, nvinfer1::Enum, __VA_ARGS__)

}  // namespace

void bind_enums(nb::module_& module) {
  ENUM(DataType, kFLOAT, kHALF, kINT8, kINT32, kBOOL, kUINT8, kFP8, kBF16, kINT64, kINT4, kFP4,
       kE8M0, kDOUBLE, kINT16, kUINT16, kUINT32, kUINT64, kUINT4, kINT2, kUINT2, kFP8_E4M3FNUZ,
       kFP8_E5M2, kFP8_E5M2FNUZ)
      .def_prop_ro("itemsize", [](nb::handle self) {
        return nb::borrow<nb::any>(from_package("values", "itemsize")(self));
      });
  ENUM_NAMED("Severity", ILogger::Severity, kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE);
  ENUM_NAMED("ErrorCodeTRT", nvinfer1::ErrorCode, kSUCCESS, kUNSPECIFIED_ERROR, kINTERNAL_ERROR,
             kINVALID_ARGUMENT, kINVALID_CONFIG, kFAILED_ALLOCATION, kFAILED_INITIALIZATION,
             kFAILED_EXECUTION, kFAILED_COMPUTATION, kINVALID_STATE, kUNSUPPORTED_STATE);
  ENUM_NAMED("ErrorCode", nvonnxparser::ErrorCode, kSUCCESS, kINTERNAL_ERROR, kMEM_ALLOC_FAILED,
             kMODEL_DESERIALIZE_FAILED, kINVALID_VALUE, kINVALID_GRAPH, kINVALID_NODE,
             kUNSUPPORTED_GRAPH, kUNSUPPORTED_NODE, kUNSUPPORTED_NODE_ATTR, kUNSUPPORTED_NODE_INPUT,
             kUNSUPPORTED_NODE_DATATYPE, kUNSUPPORTED_NODE_DYNAMIC, kUNSUPPORTED_NODE_SHAPE,
             kREFIT_FAILED);
  ENUM_NAMED("OnnxParserFlag", nvonnxparser::OnnxParserFlag, kNATIVE_INSTANCENORM,
             kENABLE_UINT8_AND_ASYMMETRIC_QUANTIZATION_DLA, kREPORT_CAPABILITY_DLA,
             kENABLE_PLUGIN_OVERRIDE, kADJUST_FOR_DLA);
  ENUM_NAMED("RefitTransformKind", nvonnxparser::RefitTransformKind, kIDENTITY, kDOUBLE_TO_FLOAT,
             kBATCH_NORM_FOLD_SCALE, kBATCH_NORM_FOLD_BIAS, kCONSTANT_NODE, kCONSTANT_OF_SHAPE);

  ENUM(APILanguage, kCPP, kPYTHON);
  ENUM(ActivationType, kRELU, kSIGMOID, kTANH, kLEAKY_RELU, kELU, kSELU, kSOFTSIGN, kSOFTPLUS,
       kCLIP, kHARD_SIGMOID, kSCALED_TANH, kTHRESHOLDED_RELU, kGELU_ERF, kGELU_TANH);
  ENUM(AllocatorFlag, kRESIZABLE);
  ENUM(AttentionIOForm, kPADDED_BHND, kPACKED_NHD);
  ENUM(AttentionNormalizationOp, kNONE, kSOFTMAX);
  ENUM(BoundingBoxFormat, kCORNER_PAIRS, kCENTER_SIZES);
  ENUM(BuilderFlag, kDEBUG, kGPU_FALLBACK, kREFIT, kDISABLE_TIMING_CACHE, kTF32, kSPARSE_WEIGHTS,
       kSAFETY_SCOPE, kDIRECT_IO, kVERSION_COMPATIBLE, kEXCLUDE_LEAN_RUNTIME,
       kERROR_ON_TIMING_CACHE_MISS, kDISABLE_COMPILATION_CACHE, kSTRIP_PLAN, kREFIT_IDENTICAL,
       kWEIGHT_STREAMING, kREFIT_INDIVIDUAL, kSTRICT_NANS, kMONITOR_MEMORY, kEDITABLE_TIMING_CACHE,
       kDISTRIBUTIVE_INDEPENDENCE, kREQUIRE_USER_ALLOCATION, kFP16, kINT8,
       kOBEY_PRECISION_CONSTRAINTS, kPREFER_PRECISION_CONSTRAINTS, kFP8, kBF16, kWEIGHTLESS, kINT4,
       kFP4, kREJECT_EMPTY_ALGORITHMS, kSTRICT_TYPES);
  ENUM(CalibrationAlgoType, kLEGACY_CALIBRATION, kENTROPY_CALIBRATION, kENTROPY_CALIBRATION_2,
       kMINMAX_CALIBRATION);
  ENUM(CausalMaskKind, kNONE, kUPPER_LEFT, kLOWER_RIGHT);
  ENUM(CollectiveOperation, kALL_REDUCE, kALL_GATHER, kBROADCAST, kREDUCE, kREDUCE_SCATTER,
       kALL_TO_ALL, kGATHER, kSCATTER);
  ENUM(ComputeCapability, kNONE, kCURRENT, kSM75, kSM80, kSM86, kSM89, kSM120, kSM121);
  ENUM(CudaGraphStrategy, kDISABLED, kWHOLE_GRAPH_CAPTURE);
  ENUM(CumulativeOperation, kSUM);
  ENUM(DeviceType, kGPU, kDLA);
  ENUM(DimensionOperation, kSUM, kPROD, kMAX, kMIN, kSUB, kEQUAL, kLESS, kFLOOR_DIV, kCEIL_DIV);
  ENUM(DynamicShapesKernelSpecializationStrategy, kLAZY, kEAGER, kNONE);
  ENUM(ElementWiseOperation, kSUM, kPROD, kMAX, kMIN, kSUB, kDIV, kPOW, kFLOOR_DIV, kAND, kOR, kXOR,
       kEQUAL, kGREATER, kLESS);
  ENUM(EngineCapability, kSTANDARD, kSAFETY, kDLA_STANDALONE);
  ENUM(EngineInvalidityDiagnostics, kVERSION_MISMATCH, kUNSUPPORTED_CC, kOLD_CUDA_DRIVER,
       kOLD_CUDA_RUNTIME, kINSUFFICIENT_GPU_MEMORY, kMALFORMED_ENGINE, kCUDA_ERROR);
  ENUM(EngineStat, kTOTAL_WEIGHTS_SIZE, kSTRIPPED_WEIGHTS_SIZE);
  ENUM(EngineValidity, kVALID, kSUBOPTIMAL, kINVALID);
  ENUM(ExecutionContextAllocationStrategy, kSTATIC, kON_PROFILE_CHANGE, kUSER_MANAGED);
  ENUM(FillOperation, kLINSPACE, kRANDOM_UNIFORM, kRANDOM_NORMAL);
  ENUM(GatherMode, kDEFAULT, kELEMENT, kND);
  ENUM(HardwareCompatibilityLevel, kNONE, kAMPERE_PLUS, kSAME_COMPUTE_CAPABILITY);
  ENUM(InterpolationMode, kNEAREST, kLINEAR, kCUBIC);
  ENUM(KVCacheMode, kLINEAR);
  ENUM(LayerInformationFormat, kONELINE, kJSON);
  ENUM(LayerType, kCONVOLUTION, kCAST, kACTIVATION, kPOOLING, kLRN, kSCALE, kSOFTMAX,
       kDECONVOLUTION, kCONCATENATION, kELEMENTWISE, kPLUGIN, kUNARY, kPADDING, kSHUFFLE, kREDUCE,
       kTOPK, kGATHER, kMATRIX_MULTIPLY, kRAGGED_SOFTMAX, kCONSTANT, kIDENTITY, kPLUGIN_V2, kSLICE,
       kSHAPE, kPARAMETRIC_RELU, kRESIZE, kTRIP_LIMIT, kRECURRENCE, kITERATOR, kLOOP_OUTPUT,
       kSELECT, kFILL, kQUANTIZE, kDEQUANTIZE, kCONDITION, kCONDITIONAL_INPUT, kCONDITIONAL_OUTPUT,
       kSCATTER, kEINSUM, kASSERTION, kONE_HOT, kNON_ZERO, kGRID_SAMPLE, kNMS, kREVERSE_SEQUENCE,
       kNORMALIZATION, kPLUGIN_V3, kSQUEEZE, kUNSQUEEZE, kCUMULATIVE, kDYNAMIC_QUANTIZE,
       kATTENTION_INPUT, kATTENTION_OUTPUT, kROTARY_EMBEDDING, kKVCACHE_UPDATE, kMOE,
       kDIST_COLLECTIVE);
  ENUM(LoopOutput, kLAST_VALUE, kCONCATENATE, kREVERSE);
  ENUM(MatrixOperation, kNONE, kTRANSPOSE, kVECTOR);
  ENUM(MemoryPoolType, kWORKSPACE, kDLA_MANAGED_SRAM, kDLA_LOCAL_DRAM, kDLA_GLOBAL_DRAM,
       kTACTIC_DRAM, kTACTIC_SHARED_MEMORY);
  ENUM(MoEActType, kNONE, kSILU);
  ENUM(NetworkDefinitionCreationFlag, kSTRONGLY_TYPED, kEXPLICIT_BATCH, kPREFER_JIT_PYTHON_PLUGINS,
       kPREFER_AOT_PYTHON_PLUGINS);
  ENUM(OptProfileSelector, kMIN, kOPT, kMAX);
  ENUM(PaddingMode, kEXPLICIT_ROUND_DOWN, kEXPLICIT_ROUND_UP, kSAME_UPPER, kSAME_LOWER);
  ENUM(PluginCapabilityType, kCORE, kBUILD, kRUNTIME);
  ENUM(PluginFieldType, kFLOAT16, kFLOAT32, kFLOAT64, kINT8, kINT16, kINT32, kCHAR, kDIMS, kUNKNOWN,
       kBF16, kINT64, kFP8, kINT4, kFP4);
  ENUM(PoolingType, kMAX, kAVERAGE, kMAX_AVERAGE_BLEND);
  ENUM(PreviewFeature, kALIASED_PLUGIN_IO_10_03, kRUNTIME_ACTIVATION_RESIZE_10_10,
       kPROFILE_SHARING_0806, kMULTIDEVICE_RUNTIME_10_16);
  ENUM(ProfilingVerbosity, kLAYER_NAMES_ONLY, kNONE, kDETAILED);
  ENUM(QuantizationFlag, kCALIBRATE_BEFORE_FUSION);
  ENUM(ReduceOperation, kSUM, kPROD, kMAX, kMIN, kAVG, kNONE);
  ENUM(ResizeCoordinateTransformation, kALIGN_CORNERS, kASYMMETRIC, kHALF_PIXEL);
  ENUM(ResizeRoundMode, kHALF_UP, kHALF_DOWN, kFLOOR, kCEIL);
  ENUM(ResizeSelector, kFORMULA, kUPPER);
  ENUM(RuntimePlatform, kSAME_AS_BUILD, kWINDOWS_AMD64);
  ENUM(SampleMode, kSTRICT_BOUNDS, kWRAP, kCLAMP, kFILL, kREFLECT);
  ENUM(ScaleMode, kUNIFORM, kCHANNEL, kELEMENTWISE);
  ENUM(ScatterMode, kELEMENT, kND);
  ENUM(SeekPosition, kSET, kCUR, kEND);
  ENUM(SerializationFlag, kEXCLUDE_WEIGHTS, kEXCLUDE_LEAN_RUNTIME, kINCLUDE_REFIT);
  ENUM(TacticSource, kEDGE_MASK_CONVOLUTIONS, kJIT_CONVOLUTIONS, kCUBLAS, kCUBLAS_LT, kCUDNN);
  ENUM(TempfileControlFlag, kALLOW_IN_MEMORY_FILES, kALLOW_TEMPORARY_FILES);
  ENUM(TensorFormat, kLINEAR, kCHW2, kHWC8, kCHW4, kCHW16, kCHW32, kDHWC8, kCDHW32, kHWC,
       kDLA_LINEAR, kDLA_HWC4, kHWC16, kDHWC);
  ENUM(TensorIOMode, kNONE, kINPUT, kOUTPUT);
  ENUM(TensorLocation, kDEVICE, kHOST);
  ENUM(TensorRTPhase, kBUILD, kRUNTIME);
  ENUM(TilingOptimizationLevel, kNONE, kFAST, kMODERATE, kFULL);
  ENUM(TopKOperation, kMAX, kMIN);
  ENUM(TripLimit, kCOUNT, kWHILE);
  ENUM(UnaryOperation, kEXP, kLOG, kSQRT, kRECIP, kABS, kNEG, kSIN, kCOS, kTAN, kSINH, kCOSH, kASIN,
       kACOS, kATAN, kASINH, kACOSH, kATANH, kCEIL, kFLOOR, kERF, kNOT, kSIGN, kROUND, kISINF,
       kISNAN);
  ENUM(WeightsRole, kKERNEL, kBIAS, kSHIFT, kSCALE, kCONSTANT, kANY);
}

}  // namespace kiln::python::trt
