// TensorRT's programs are often C++11, and declare its classes ahead of its headers. This file
// only has to compile.

namespace nvinfer1 {
class ICudaEngine;
class ILogger;
namespace v_1_0 {
class IErrorRecorder;
}
using IErrorRecorder = v_1_0::IErrorRecorder;
}  // namespace nvinfer1

#include "NvOnnxParser.h"

#if NV_TENSORRT_MAJOR != 10 || NV_TENSORRT_VERSION < 100000
#error "programs must take their path for TensorRT 10"
#endif

static_assert(sizeof(nvinfer1::Dims) == 72 && sizeof(nvinfer1::Dims4) == 72, "");
static_assert(sizeof(nvinfer1::IRuntime) == 7 * sizeof(void*), "a vtable and six reserved words");
static_assert(sizeof(nvinfer1::ILogger) == sizeof(void*), "");
