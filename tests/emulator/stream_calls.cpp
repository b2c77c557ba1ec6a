#include <algorithm>
#include <chrono>
#include <cstring>
#include <optional>
#include <set>
#include <thread>

#include "emulator/work.h"

// cuda.h leaves these to the driver to define.

struct CUstream_st {
  tk::emulator::Capture* capture = nullptr;
  std::vector<CUgraphNode> frontier;  ///< What the next captured node will depend on.
  CUaccessPolicyWindow window{};
};

struct CUevent_st {
  bool times = false;
  std::optional<std::chrono::steady_clock::time_point> recorded;
  bool captured = false;
  std::weak_ptr<tk::emulator::Capture> capture;
  std::vector<CUgraphNode> frontier;
};

namespace tk::emulator {

struct Capture : std::enable_shared_from_this<Capture> {
  std::vector<CUstream> streams;  ///< The one on which it began, then those that joined.
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::thread::id thread = std::this_thread::get_id();
  CUgraph_st graph;
  bool invalidated = false;
};

namespace {

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

std::set<std::shared_ptr<Capture>>& captures() {
  static auto* const all = new std::set<std::shared_ptr<Capture>>;
  return *all;
}

bool is_default(CUstream stream) {
  return stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

CUaccessPolicyWindow& window_of(CUstream stream) {
  static CUaccessPolicyWindow of_default;
  return is_default(stream) ? of_default : stream->window;
}

void enqueue(CUstream stream, Work work) {
  require_context();
  Capture* capture = capture_of(stream);
  if (capture == nullptr) {
    perform(work);
    return;
  }
  if (capture->invalidated) refuse(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "after an earlier error");
  auto node = std::make_shared<CUgraphNode_st>(CUgraphNode_st{std::move(work), stream->frontier});
  stream->frontier = {node.get()};
  capture->graph.nodes.push_back(std::move(node));
}

// Kernels.

void launch_kernel(const CUlaunchConfig* config, CUfunction function, void** parameters,
                   void** /*extra*/) {
  if (config->numAttrs > 0) {
    refuse(CUDA_ERROR_NOT_SUPPORTED, "clusters and dependent launch need compute capability 9.0");
  }
  KernelLaunch launch = describe_launch(function, *config, parameters);
  launch.persists = window_of(config->hStream).num_bytes > 0;
  enqueue(config->hStream, {.launch = std::move(launch)});
}

// Copies.

void* device_range(CUdeviceptr address, size_t size) {
  void* start = pointer_to(address);
  if (state().memory.find(start, size) == nullptr) {
    refuse(CUDA_ERROR_INVALID_VALUE, "{} bytes do not fit at {}", size,
           state().memory.locate(start));
  }
  return start;
}

void enqueue_transfer(CUstream stream, size_t size, std::function<void()> transfer) {
  if (size > 0) enqueue(stream, {.transfer = std::move(transfer)});
}

void copy_to_device(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  enqueue_transfer(stream, size, [=] { std::memcpy(device_range(to, size), from, size); });
}

void copy_to_host(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  enqueue_transfer(stream, size, [=] { std::memcpy(to, device_range(from, size), size); });
}

void copy_within_device(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  enqueue_transfer(stream, size,
                   [=] { std::memmove(device_range(to, size), device_range(from, size), size); });
}

template <class T>
void fill(CUdeviceptr to, T value, size_t count, CUstream stream) {
  if (to % sizeof(T) != 0) refuse(CUDA_ERROR_INVALID_VALUE, "the address is misaligned");
  enqueue_transfer(stream, count, [=] {
    std::fill_n(static_cast<T*>(device_range(to, count * sizeof(T))), count, value);
  });
}

// Streams and events.

void create_stream(CUstream* stream, unsigned /*flags*/) {
  require_context();
  *stream = new CUstream_st;
}

void get_stream_attribute(CUstream stream, CUstreamAttrID /*window*/, CUstreamAttrValue* value) {
  value->accessPolicyWindow = window_of(stream);
}

void set_stream_attribute(CUstream stream, CUstreamAttrID id, const CUstreamAttrValue* value) {
  const CUaccessPolicyWindow& window = value->accessPolicyWindow;
  if (id != CU_STREAM_ATTRIBUTE_ACCESS_POLICY_WINDOW || window.hitRatio < 0 ||
      window.hitRatio > 1) {
    refuse(CUDA_ERROR_INVALID_VALUE, "only a window with a hit ratio from 0 to 1 is emulated");
  }
  if (window.num_bytes > 0) {
    device_range(reinterpret_cast<CUdeviceptr>(window.base_ptr), window.num_bytes);
  }
  window_of(stream) = window;
}

void synchronize_stream(CUstream stream) {
  forbid_in(capture_of(stream), "synchronizing the stream");
  ++state().counters.synchronizations;
}

void synchronize_context() {
  require_context();
  for (const auto& capture : captures()) forbid_in(capture.get(), "synchronizing the context");
  ++state().counters.synchronizations;
}

void create_event(CUevent* event, unsigned flags) {
  require_context();
  *event = new CUevent_st{.times = (flags & CU_EVENT_DISABLE_TIMING) == 0};
}

void record_event(CUevent event, CUstream stream) {
  *event = {.times = event->times};
  if (Capture* capture = capture_of(stream)) {
    event->captured = true;
    event->capture = capture->weak_from_this();
    event->frontier = stream->frontier;
  } else {
    event->recorded = std::chrono::steady_clock::now();
  }
}

void wait_for_event(CUstream stream, CUevent event, unsigned /*flags*/) {
  Capture* waiting = capture_of(stream);
  if (!event->captured && (waiting == nullptr || !event->recorded)) return;
  const std::shared_ptr<Capture> capture = event->capture.lock();
  if (!capture || is_default(stream) || (waiting != nullptr && waiting != capture.get())) {
    refuse(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "the dependency crosses the bounds of a capture");
  }
  if (waiting == nullptr) capture->streams.push_back(stream);
  stream->capture = capture.get();
  for (CUgraphNode node : event->frontier) {
    if (std::count(stream->frontier.begin(), stream->frontier.end(), node) == 0) {
      stream->frontier.push_back(node);
    }
  }
}

void synchronize_event(CUevent event) {
  if (event->captured) refuse(CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture");
  ++state().counters.synchronizations;
}

void elapsed_time(float* milliseconds, CUevent start, CUevent end) {
  if (!start->times || !end->times || !start->recorded || !end->recorded) {
    refuse(CUDA_ERROR_INVALID_HANDLE, "both events must be for timing, and recorded");
  }
  *milliseconds =
      std::chrono::duration<float, std::milli>(*end->recorded - *start->recorded).count();
}

// Capture.

void begin_capture(CUstream stream, CUstreamCaptureMode mode) {
  if (is_default(stream)) {
    refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a default stream cannot be captured");
  }
  if (stream->capture != nullptr) refuse(CUDA_ERROR_ILLEGAL_STATE, "it is being captured already");
  const auto capture = std::make_shared<Capture>();
  capture->streams = {stream};
  capture->mode = mode;
  captures().insert(capture);
  stream->capture = capture.get();
}

bool all_lead_to(const CUgraph_st& graph, const std::vector<CUgraphNode>& frontier) {
  std::set<CUgraphNode> reached(frontier.begin(), frontier.end());
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    if (!reached.contains(graph.nodes[i].get())) return false;
    reached.insert(graph.nodes[i]->dependencies.begin(), graph.nodes[i]->dependencies.end());
  }
  return true;
}

void end_capture(CUstream stream, CUgraph* graph) {
  *graph = nullptr;
  if (capture_of(stream) == nullptr || stream->capture->streams[0] != stream) {
    refuse(CUDA_ERROR_ILLEGAL_STATE, "no capture began on this stream");
  }
  const std::shared_ptr<Capture> capture = stream->capture->shared_from_this();
  const bool joined = all_lead_to(capture->graph, stream->frontier);
  for (CUstream member : capture->streams) *member = {.window = member->window};
  captures().erase(capture);
  if (capture->invalidated) refuse(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "after an earlier error");
  if (!joined) refuse(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "another stream has not joined");
  *graph = new CUgraph_st(std::move(capture->graph));
}

void get_capture_status(CUstream stream, CUstreamCaptureStatus* status) {
  const Capture* capture = capture_of(stream);
  *status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (capture == nullptr) return;
  *status =
      capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

void exchange_capture_mode(CUstreamCaptureMode* mode) { std::swap(*mode, thread_mode); }

}  // namespace

Capture* capture_of(CUstream stream) {
  if (!is_default(stream)) return stream->capture;
  require_context();
  return nullptr;
}

void forbid_in(Capture* capture, const char* call) {
  if (capture == nullptr) return;
  capture->invalidated = true;
  refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "{} is not allowed during a stream capture", call);
}

void perform(const Work& work) {
  if (work.transfer) {
    work.transfer();
    return;
  }
  const std::shared_ptr<KernelModule> module = work.launch.module.lock();
  if (!module) refuse(CUDA_ERROR_INVALID_HANDLE, "a graph's kernel has been unloaded");
  ++state().counters.kernels_run;
  if (work.launch.persists) ++state().counters.kernels_persisting;
  run_grid(*module, work.launch.shape, work.launch.parameter.data(), state().memory,
           state().options.order);
}

void require_no_strict_capture(const char* call) {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  for (const auto& capture : captures()) {
    const bool own = capture->thread == std::this_thread::get_id();
    if (own ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
            : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == capture->mode) {
      forbid_in(capture.get(), call);
    }
  }
}

void add_stream_calls(cuda::Driver& table) {
  table.cuLaunchKernelEx = call<launch_kernel>;
  table.cuMemcpyHtoDAsync = call<copy_to_device>;
  table.cuMemcpyDtoHAsync = call<copy_to_host>;
  table.cuMemcpyDtoDAsync = call<copy_within_device>;
  table.cuMemsetD8Async = call<fill<unsigned char>>;
  table.cuMemsetD32Async = call<fill<unsigned>>;
  table.cuCtxSynchronize = call<synchronize_context>;
  table.cuStreamCreate = call<create_stream>;
  table.cuStreamDestroy = call<destroy<CUstream_st>>;
  table.cuStreamSynchronize = call<synchronize_stream>;
  table.cuStreamWaitEvent = call<wait_for_event>;
  table.cuStreamGetAttribute = call<get_stream_attribute>;
  table.cuStreamSetAttribute = call<set_stream_attribute>;
  table.cuEventCreate = call<create_event>;
  table.cuEventDestroy = call<destroy<CUevent_st>>;
  table.cuEventRecord = call<record_event>;
  table.cuEventSynchronize = call<synchronize_event>;
  table.cuEventElapsedTime = call<elapsed_time>;
  table.cuStreamBeginCapture = call<begin_capture>;
  table.cuStreamEndCapture = call<end_capture>;
  table.cuStreamIsCapturing = call<get_capture_status>;
  table.cuThreadExchangeStreamCaptureMode = call<exchange_capture_mode>;
}

}  // namespace tk::emulator
