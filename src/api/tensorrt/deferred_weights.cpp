#include "api/tensorrt/deferred_weights.h"

#include "api/tensorrt/serialization.h"
#include "format/engine_header.h"
#include "runtime/engine_weights.h"

namespace tk::api {
namespace {

void expect_deferred(const Engine& engine) {
  if (engine.weights().are_deferred()) return;
  fail(Fault::invalid_argument, "the weights are loaded already");
}

void expect_own_plan(const Engine& engine, std::string_view start) {
  if (read_header(start).checksum == read_header(engine.file().bytes.view()).checksum) return;
  fail(Fault::invalid_argument, "this is not the plan that the engine was deserialized from");
}

/// The caller's stream of an engine's plan.
class PlanStream {
 public:
  PlanStream(const Engine& engine, nv::IStreamReaderV2& reader, cudaStream_t stream)
      : plan_(past_metadata(engine.file().bytes.view())),
        device_(engine.device()),
        reader_(reader),
        stream_(stream) {}

  /// Comes first. The plan is at the stream's position, or else at its start.
  std::string header() {
    const StreamRead to_host = std::bind_front(&PlanStream::read, this);
    const std::string found = read_stream_header(to_host);
    return found.empty() && reader_.seek(0, nv::SeekPosition::kSET) ? read_stream_header(to_host)
                                                                    : found;
  }

  /// A `WeightReader`. It cannot give what was computed from the plan after it was loaded.
  bool read_weight(void* to, const Bytes& stored) {
    const auto offset = static_cast<int64_t>(reinterpret_cast<uintptr_t>(stored.data()) -
                                             reinterpret_cast<uintptr_t>(plan_.data()));
    if (offset < 0 || offset >= std::ssize(plan_)) return false;
    can_seek_ = can_seek_ && reader_.seek(offset - position_, nv::SeekPosition::kCUR);
    if (!can_seek_) return false;
    // A reader may copy with `cudaMemcpy`, which is ordered in the default stream and not in ours.
    device_.synchronize(stream_);
    const size_t size = fill(std::bind_front(&PlanStream::read, this), to, stored.size());
    device_.synchronize(nullptr);
    if (size < stored.size()) fail(Fault::invalid_model, "the stream ends before the weights do");
    position_ = offset + static_cast<int64_t>(size);
    return true;
  }

 private:
  int64_t read(void* to, int64_t size) {
    const int64_t count = reader_.read(to, size, stream_);
    device_.synchronize(stream_);
    return count;
  }

  const std::string_view plan_;
  Device& device_;
  nv::IStreamReaderV2& reader_;
  cudaStream_t stream_;
  int64_t position_ = kEngineHeaderSize;  ///< In the plan, which need not start the stream.
  bool can_seek_ = true;
};

}  // namespace

void load_weights(const Engine& engine, std::string_view plan) {
  expect_deferred(engine);
  expect_own_plan(engine, plan);
  engine.weights().set_deferred(false);
}

void load_weights(const Engine& engine, nv::IStreamReaderV2& reader, cudaStream_t stream) {
  expect_deferred(engine);
  PlanStream plan(engine, reader, stream);
  expect_own_plan(engine, plan.header());
  if (DeviceWeights* const weights = engine.device().weights()) {
    weights->load(std::bind_front(&PlanStream::read_weight, &plan), stream);
  }
  engine.weights().set_deferred(false);
}

}  // namespace tk::api
