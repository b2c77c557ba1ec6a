#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "emulator/driver_state.h"

namespace tk::emulator {
namespace {

constexpr size_t kMemorySize = size_t{8} << 30;
/// The alignment of allocations, and the gap on each side of one.
constexpr size_t kMargin = 256;

// These are trivially destructible because objects are released while the process exits.
thread_local int context_depth = 0;
thread_local CUresult last_code = CUDA_SUCCESS;
thread_local std::array<char, 1024> last_message;

CUcontext primary_context() { return reinterpret_cast<CUcontext>(&state()); }

bool is_turing() { return state().options.capability < 80; }
int shared_per_block() { return (is_turing() ? 64 : 163) << 10; }
int shared_per_multiprocessor() { return (is_turing() ? 64 : 164) << 10; }

CUresult get_error_name(CUresult code, const char** name) {
#define KILN_NAME(error) \
  case error: *name = #error; return CUDA_SUCCESS
  switch (code) {
    KILN_NAME(CUDA_ERROR_INVALID_VALUE);
    KILN_NAME(CUDA_ERROR_INVALID_DEVICE);
    KILN_NAME(CUDA_ERROR_INVALID_CONTEXT);
    KILN_NAME(CUDA_ERROR_INVALID_HANDLE);
    KILN_NAME(CUDA_ERROR_INVALID_IMAGE);
    KILN_NAME(CUDA_ERROR_OUT_OF_MEMORY);
    KILN_NAME(CUDA_ERROR_NOT_FOUND);
    KILN_NAME(CUDA_ERROR_NOT_SUPPORTED);
    KILN_NAME(CUDA_ERROR_ILLEGAL_STATE);
    KILN_NAME(CUDA_ERROR_ILLEGAL_ADDRESS);
    KILN_NAME(CUDA_ERROR_ILLEGAL_INSTRUCTION);
    KILN_NAME(CUDA_ERROR_MISALIGNED_ADDRESS);
    KILN_NAME(CUDA_ERROR_LAUNCH_FAILED);
    KILN_NAME(CUDA_ERROR_CAPTURED_EVENT);
    KILN_NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    KILN_NAME(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    KILN_NAME(CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    KILN_NAME(CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    KILN_NAME(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    default: return CUDA_ERROR_INVALID_VALUE;
  }
#undef KILN_NAME
}

CUresult get_error_string(CUresult code, const char** text) {
  *text = code == last_code ? last_message.data() : "in the emulator";
  return CUDA_SUCCESS;
}

template <class Value, Value Constant>
CUresult answer(Value* value) {
  *value = Constant;
  return CUDA_SUCCESS;
}

template <class... Arguments>
CUresult needs_hopper(Arguments...) {
  return report(Failure(CUDA_ERROR_NOT_SUPPORTED, "the emulator has nothing of Hopper's"));
}

void get_device(CUdevice* device, int ordinal) {
  if (ordinal != 0) refuse(CUDA_ERROR_INVALID_DEVICE, "the emulator has one device");
  *device = 0;
}

void get_name(char* name, int size, CUdevice /*device*/) {
  std::strncpy(name, "Emulated GPU", static_cast<size_t>(size));
}

void get_attribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  const Options& options = state().options;
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = options.capability / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = options.capability % 10; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = options.multiprocessors; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = shared_per_block(); break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
      *value = shared_per_multiprocessor();
      break;
    case CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE:
      *value = is_turing() ? 0 : 1 << 27;
      break;
    default: refuse(CUDA_ERROR_NOT_SUPPORTED, "attribute {} is not emulated", int{attribute});
  }
}

void retain_primary(CUcontext* context, CUdevice /*device*/) { *context = primary_context(); }

void get_current(CUcontext* context) { *context = context_depth > 0 ? primary_context() : nullptr; }

void get_context_device(CUdevice* device) {
  require_context();
  *device = 0;
}

void push_context(CUcontext context) {
  if (context != primary_context()) refuse(CUDA_ERROR_INVALID_CONTEXT, "no such context");
  ++context_depth;
}

void pop_context(CUcontext* context) {
  require_context();
  --context_depth;
  *context = primary_context();
}

void* allocate(size_t size, Space space) {
  require_context();
  require_no_strict_capture("allocating");
  if (size == 0) refuse(CUDA_ERROR_INVALID_VALUE, "an allocation of no bytes");
  void* block = nullptr;
  if (size > kMemorySize - state().allocated ||
      posix_memalign(&block, kMargin, size + 2 * kMargin) != 0) {
    refuse(CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
  }
  void* start = static_cast<std::byte*>(block) + kMargin;
  std::memset(start, kPoison, size);
  state().memory.add({start, size, space});
  state().allocated += size;
  ++state().counters.allocations;
  return start;
}

void deallocate(void* start) {
  require_context();
  require_no_strict_capture("freeing");
  const Region* region = state().memory.find(start, 1);
  if (region == nullptr || region->start != start) {
    refuse(CUDA_ERROR_INVALID_VALUE, "{} is not an allocation", start);
  }
  state().allocated -= region->size;
  state().memory.remove(start);
  std::free(static_cast<std::byte*>(start) - kMargin);
}

void allocate_device(CUdeviceptr* address, size_t size) {
  *address = reinterpret_cast<CUdeviceptr>(allocate(size, Space::global));
}

void allocate_host(void** address, size_t size) { *address = allocate(size, Space::pinned); }

void free_device(CUdeviceptr address) { deallocate(pointer_to(address)); }

void get_memory_info(size_t* free, size_t* total) {
  require_context();
  *free = kMemorySize - state().allocated;
  *total = kMemorySize;
}

void load_data(CUmodule* handle, const void* image) {
  require_context();
  require_no_strict_capture("loading a module");
  auto module = std::make_shared<KernelModule>(load_module(static_cast<const char*>(image)));
  *handle = reinterpret_cast<CUmodule>(module.get());
  state().modules[*handle] = std::move(module);
  ++state().counters.modules_loaded;
}

void unload(CUmodule handle) {
  require_context();
  require_no_strict_capture("unloading a module");
  if (state().modules.erase(handle) == 0) refuse(CUDA_ERROR_INVALID_HANDLE, "no such module");
}

void get_function(CUfunction* function, CUmodule handle, const char* name) {
  if (module_of(handle)->name != name) refuse(CUDA_ERROR_NOT_FOUND, "no function {}", name);
  *function = reinterpret_cast<CUfunction>(handle);
}

void get_function_attribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  if (attribute != CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES) {
    refuse(CUDA_ERROR_NOT_SUPPORTED, "attribute {} is not emulated", int{attribute});
  }
  *value = static_cast<int>(module_of(function)->static_shared_size);
}

void set_function_attribute(CUfunction function, CUfunction_attribute attribute, int value) {
  KernelModule& module = *module_of(function);
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return;  // The rest are hints.
  if (value < 0 || value > shared_per_block() - static_cast<int>(module.static_shared_size)) {
    refuse(CUDA_ERROR_INVALID_VALUE, "{} cannot have {} bytes of shared memory", module.name,
           value);
  }
  module.dynamic_shared_limit = static_cast<size_t>(value);
}

void get_occupancy(int* blocks, CUfunction function, int threads, size_t dynamic_size) {
  if (threads < 1) refuse(CUDA_ERROR_INVALID_VALUE, "a block of {} threads", threads);
  const size_t shared = std::max<size_t>(module_of(function)->static_shared_size + dynamic_size, 1);
  *blocks = std::min({16, (is_turing() ? 1024 : 2048) / threads,
                      static_cast<int>(static_cast<size_t>(shared_per_multiprocessor()) / shared)});
}

}  // namespace

CUresult report(const Failure& failure) {
  last_code = failure.code;
  std::strncpy(last_message.data(), failure.what(), last_message.size() - 1);
  return failure.code;
}

void require_context() {
  if (context_depth == 0) refuse(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
}

const std::shared_ptr<KernelModule>& module_of(const void* handle) {
  const auto found = state().modules.find(handle);
  if (found == state().modules.end()) refuse(CUDA_ERROR_INVALID_HANDLE, "the module is not loaded");
  return found->second;
}

void add_device_calls(cuda::Driver& table) {
  table.cuInit = [](unsigned) { return CUDA_SUCCESS; };
  table.cuDriverGetVersion = answer<int, CUDA_VERSION>;
  table.cuGetErrorName = get_error_name;
  table.cuGetErrorString = get_error_string;
  table.cuDeviceGet = call<get_device>;
  table.cuDeviceGetCount = answer<int, 1>;
  table.cuDeviceGetName = call<get_name>;
  table.cuDeviceGetAttribute = call<get_attribute>;
  table.cuDevicePrimaryCtxRetain = call<retain_primary>;
  table.cuCtxGetCurrent = call<get_current>;
  table.cuCtxGetDevice = call<get_context_device>;
  table.cuCtxPushCurrent = call<push_context>;
  table.cuCtxPopCurrent = call<pop_context>;
  table.cuMemAlloc = call<allocate_device>;
  table.cuMemFree = call<free_device>;
  table.cuMemGetInfo = call<get_memory_info>;
  table.cuMemAllocHost = call<allocate_host>;
  table.cuMemFreeHost = call<deallocate>;
  table.cuModuleLoadData = call<load_data>;
  table.cuModuleUnload = call<unload>;
  table.cuModuleGetFunction = call<get_function>;
  table.cuFuncGetAttribute = call<get_function_attribute>;
  table.cuFuncSetAttribute = call<set_function_attribute>;
  table.cuOccupancyMaxActiveBlocksPerMultiprocessor = call<get_occupancy>;
  table.cuTensorMapEncodeTiled = needs_hopper;
  table.cuTensorMapEncodeIm2col = needs_hopper;
}

}  // namespace tk::emulator
