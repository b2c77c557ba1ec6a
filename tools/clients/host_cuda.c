// As much of CUDA's driver and runtime as the crates call, over host memory and with nothing queued.
// With it a program that allocates "device" memory runs on Tensorkiln's CPU device.

#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_DEVICE = 101 };

static int allocate(void** address, size_t size) {
  *address = aligned_alloc(256, (size / 256 + 1) * 256);
  return *address ? SUCCESS : OUT_OF_MEMORY;
}
static int release(void* address) { return free(address), SUCCESS; }
static int copy(void* to, const void* from, size_t size) { return memmove(to, from, size), SUCCESS; }
static int fill(void* to, int value, size_t size) { return memset(to, value, size), SUCCESS; }
static int give_handle(void** handle) { return *handle = (void*)1, SUCCESS; }
static int give_zero(int* value) { return *value = 0, SUCCESS; }
static int give_one(int* value) { return *value = 1, SUCCESS; }
static int succeed(void) { return SUCCESS; }

// A function ignores the arguments that follow those it has, such as a stream.
#define AS(function, name) extern __typeof__(function) name __attribute__((alias(#function)));

AS(allocate, cuMemAlloc_v2)
AS(allocate, cudaMalloc)
AS(allocate, cudaMallocAsync)
AS(allocate, cudaMallocHost)
AS(release, cuMemFree_v2)
AS(release, cudaFree)
AS(release, cudaFreeAsync)
AS(release, cudaFreeHost)
AS(copy, cuMemcpyDtoH_v2)
AS(copy, cuMemcpyHtoD_v2)
AS(copy, cudaMemcpy)
AS(copy, cudaMemcpyAsync)
AS(fill, cuMemsetD8_v2)
AS(fill, cudaMemsetAsync)
AS(give_handle, cuDevicePrimaryCtxRetain)
AS(give_handle, cuEventCreate)
AS(give_handle, cuStreamCreate)
AS(give_handle, cudaStreamCreate)
AS(give_zero, cuDeviceGet)
AS(give_zero, cuDeviceGetAttribute)
AS(give_zero, cudaGetDevice)
AS(give_one, cudaGetDeviceCount)
AS(succeed, cuCtxSetCurrent)
AS(succeed, cuCtxSynchronize)
AS(succeed, cuDevicePrimaryCtxRelease_v2)
AS(succeed, cuEventDestroy_v2)
AS(succeed, cuEventRecord)
AS(succeed, cuInit)
AS(succeed, cuStreamDestroy_v2)
AS(succeed, cuStreamSynchronize)
AS(succeed, cuStreamWaitEvent)
AS(succeed, cudaDeviceSynchronize)
AS(succeed, cudaStreamDestroy)
AS(succeed, cudaStreamSynchronize)

/// As for any host memory that CUDA did not allocate.
int cuPointerGetAttribute(void) { return INVALID_VALUE; }
int cudaSetDevice(int device) { return device == 0 ? SUCCESS : INVALID_DEVICE; }
int cudaMemGetInfo(size_t* unused, size_t* total) { return *unused = *total = 1 << 30, SUCCESS; }
const char* cudaGetErrorString(void) { return "in the stand-in for CUDA"; }

int cudaStreamAddCallback(void* stream, void (*callback)(void*, int, void*), void* data) {
  callback(stream, SUCCESS, data);
  return SUCCESS;
}
