#pragma once

#include <cuda.h>

namespace tk::cuda {

// cuda.h renames many of these by macro (cuMemAlloc is cuMemAlloc_v2). The members and the symbols
// looked up are renamed with them, so a signature always meets the version it belongs to.
#define KILN_DRIVER_FUNCTIONS(X)                 \
  X(cuInit)                                      \
  X(cuDriverGetVersion)                          \
  X(cuGetErrorName)                              \
  X(cuGetErrorString)                            \
  X(cuDeviceGet)                                 \
  X(cuDeviceGetCount)                            \
  X(cuDeviceGetName)                             \
  X(cuDeviceGetAttribute)                        \
  X(cuDevicePrimaryCtxRetain)                    \
  X(cuCtxGetCurrent)                             \
  X(cuCtxGetDevice)                              \
  X(cuCtxPushCurrent)                            \
  X(cuCtxPopCurrent)                             \
  X(cuCtxSynchronize)                            \
  X(cuMemAlloc)                                  \
  X(cuMemFree)                                   \
  X(cuMemGetInfo)                                \
  X(cuMemAllocHost)                              \
  X(cuMemFreeHost)                               \
  X(cuMemcpyHtoDAsync)                           \
  X(cuMemcpyDtoHAsync)                           \
  X(cuMemcpyDtoDAsync)                           \
  X(cuMemsetD8Async)                             \
  X(cuMemsetD32Async)                            \
  X(cuStreamCreate)                              \
  X(cuStreamDestroy)                             \
  X(cuStreamSynchronize)                         \
  X(cuStreamWaitEvent)                           \
  X(cuStreamGetAttribute)                        \
  X(cuStreamSetAttribute)                        \
  X(cuStreamBeginCapture)                        \
  X(cuStreamEndCapture)                          \
  X(cuStreamIsCapturing)                         \
  X(cuThreadExchangeStreamCaptureMode)           \
  X(cuEventCreate)                               \
  X(cuEventDestroy)                              \
  X(cuEventRecord)                               \
  X(cuEventSynchronize)                          \
  X(cuEventElapsedTime)                          \
  X(cuModuleLoadData)                            \
  X(cuModuleUnload)                              \
  X(cuModuleGetFunction)                         \
  X(cuFuncGetAttribute)                          \
  X(cuFuncSetAttribute)                          \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor) \
  X(cuLaunchKernelEx)                            \
  X(cuGraphCreate)                               \
  X(cuGraphAddKernelNode)                        \
  X(cuGraphAddDependencies_v2)                   \
  X(cuGraphKernelNodeSetAttribute)               \
  X(cuGraphDestroy)                              \
  X(cuGraphGetNodes)                             \
  X(cuGraphInstantiate)                          \
  X(cuGraphUpload)                               \
  X(cuGraphLaunch)                               \
  X(cuGraphExecKernelNodeSetParams)              \
  X(cuGraphExecDestroy)                          \
  X(cuTensorMapEncodeTiled)                      \
  X(cuTensorMapEncodeIm2col)

#define KILN_FUNCTION_POINTER(name) decltype(&::name) name = nullptr;

/// The CUDA driver API, as a table so that the library starts where there is no driver.
struct Driver {
  KILN_DRIVER_FUNCTIONS(KILN_FUNCTION_POINTER)
  KILN_FUNCTION_POINTER(cuFuncGetParamInfo)  ///< Null before CUDA 12.4.
};

/// The installed table, or else the system's driver, loaded and initialized on first use. Fails
/// with `Fault::device` and the reason if there is none.
const Driver& driver();

/// For tests: `table` stands in for the system's driver, or no longer does if null. Nothing made
/// through the previous table may still be alive.
void install_driver(const Driver* table);
bool is_system_driver();

/// Fails unless `result` is success, naming `call` and the error.
void check(CUresult result, const char* call);

}  // namespace tk::cuda

/// Calls a driver function and checks its result: `KILN_CUDA(cuStreamSynchronize, stream)`.
#define KILN_CUDA(function, ...) \
  ::tk::cuda::check(::tk::cuda::driver().function(__VA_ARGS__), #function)
