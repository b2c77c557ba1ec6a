#include "cuda/weights/weights.h"

#include <algorithm>

#include "base/pages.h"

namespace tk::cuda {
namespace {

/// A copy of a vector, such as a bias, would cost more time than its memory is worth.
bool is_matrix(const Tensor& tensor) {
  return std::ranges::count_if(tensor.shape(), [](int64_t size) { return size > 1; }) >= 2;
}

/// For each buffer, the first step that reads it.
std::vector<int> first_readers(const Plan& plan) {
  std::vector<int> steps(plan.buffers.size());
  for (int step = static_cast<int>(plan.groups.size()); step-- > 0;) {
    for (const int buffer : plan.groups[step].reads) steps[buffer] = step;
  }
  return steps;
}

}  // namespace

int64_t padded_count(const Buffer& weight) {
  const Tensor& tensor = *weight.value.constant();
  for (const int64_t axis : weight.order) {
    const int64_t rows = tensor.shape()[axis];
    if (rows <= 1) continue;
    const int64_t extra = tensor.size() / rows * (-rows & 31);
    const bool may_be_tiled = rows >= 8 || tensor.size() / rows >= 256;
    return tensor.size() +
           (may_be_tiled && extra <= std::max<int64_t>(tensor.size() / 8, 1 << 16) ? extra : 0);
  }
  return tensor.size();
}

const PlanWeights& Weights::place(const Plan& plan) {
  const std::scoped_lock lock(mutex_);
  const ContextScope scope(*environment_.gpu);
  const RelaxedCapture relaxed;
  const std::vector<int> first_steps = first_readers(plan);
  Reader reader{.weights = {.addresses = std::vector<void*>(plan.buffers.size())}};
  for (int id = 0; id < std::ssize(plan.buffers); ++id) {
    const Buffer& buffer = plan.buffers[id];
    if (buffer.home != Buffer::Home::weight || buffer.value.constant()->size() == 0) continue;
    const size_t position = find_or_add(buffer);
    Entry& entry = entries_[position];
    reader.weights.addresses[id] = entry.memory.get();
    if (!entry.is_streamable) continue;
    const Lifetime use = {entry.layout.byte_size, first_steps[id], buffer.last};
    entry.is_reused = entry.is_reused || use.first < use.last;
    reader.streamable.push_back({position, {id, use}});
  }
  return readers_.emplace_back(std::move(reader)).weights;
}

size_t Weights::find_or_add(const Buffer& buffer) {
  const Tensor& tensor = *buffer.value.constant();
  WeightLayout layout = WeightLayout::of(tensor, buffer.order, padded_count(buffer));
  const void* identity = tensor.derivation().get();
  if (identity == nullptr) identity = tensor.bytes().data();
  const Key key{identity, tensor.dtype(), layout.sizes, layout.strides, layout.byte_size};
  if (const auto found = positions_.find(key); found != positions_.end()) return found->second;

  Entry entry{.source = tensor,
              .layout = std::move(layout),
              .is_streamable = environment_.options.streams_weights && is_matrix(tensor)};
  if (!entry.is_streamable) entry.memory = environment_.options.allocator(entry.layout.byte_size);
  entries_.push_back(std::move(entry));
  is_settled_ = false;
  return positions_[key] = entries_.size() - 1;
}

void Weights::settle(const JitOptions& options) {
  if (is_settled_) return;
  const std::scoped_lock lock(mutex_);
  const ContextScope scope(*environment_.gpu);
  const RelaxedCapture relaxed;
  std::vector<Upload> uploads;
  for (const Entry& entry : entries_) {
    if (!entry.is_written) uploads.push_back(entry.upload_of(entry.source));
  }
  const SharedStream stream = create_stream(environment_.gpu);
  uploader_.enqueue(uploads, options, stream.get());
  uploader_.finish();
  for (Entry& entry : entries_) entry.is_written = true;
  is_settled_ = true;
  spill_sources(uploads);
}

void Weights::spill_sources(const std::vector<Upload>& uploads) {
  Bytes file;
  for (size_t i = 0; i < uploads.size() && file.size() == 0; ++i) {
    file = spillable_around(uploads[i].from.bytes());
  }
  if (file.size() == 0) return;
  const auto job = [this, file] {
    try {
      spill(file, [this] { background_.checkpoint(); });
    } catch (const std::exception&) {
      return;  // The rest stays in memory, where it is as good.
    }
  };
  background_.add(job, true);
}

size_t Weights::size() const {
  const std::scoped_lock lock(mutex_);
  size_t size = 0;
  for (const Entry& entry : entries_) size += entry.layout.byte_size;
  return size;
}

void Weights::replace(const NewConstants& constants, CUstream stream, bool waits) {
  const std::scoped_lock lock(mutex_);
  const ContextScope scope(*environment_.gpu);
  const RelaxedCapture relaxed;
  ++revision_;
  std::vector<Tensor> sources;
  std::vector<Upload> uploads;
  for (const Entry& entry : entries_) {
    sources.push_back(constants.value_of(entry.source));
    if (entry.is_written && constants.changes(entry.source)) {
      uploads.push_back(entry.upload_of(sources.back()));
    }
  }
  uploader_.enqueue(uploads, {}, stream);
  for (size_t i = 0; i < entries_.size(); ++i) entries_[i].source = std::move(sources[i]);
  if (waits) uploader_.finish();
}

void Weights::load(const WeightReader& read, CUstream stream) {
  const std::scoped_lock lock(mutex_);
  const ContextScope scope(*environment_.gpu);
  const RelaxedCapture relaxed;
  std::vector<Upload> uploads;
  for (const Entry& entry : entries_) {
    if (!entry.memory || entry.is_written) continue;
    uploads.push_back(entry.upload_of(entry.source));
    uploads.back().read = &read;
  }
  uploader_.enqueue(uploads, {}, stream);
  uploader_.finish();
  for (Entry& entry : entries_) entry.is_written = entry.memory != nullptr;
  spill_sources(uploads);
}

std::vector<bool> Weights::choose_streamed(size_t budget) const {
  std::vector<StreamableWeight> candidates;
  for (const Entry& entry : entries_) {
    candidates.push_back({entry.is_streamable ? entry.layout.byte_size : 0, entry.is_reused});
  }
  std::vector<bool> streamed = choose_resident(candidates, budget);
  streamed.flip();
  return streamed;
}

StreamingPlan Weights::plan_for(const Reader& reader, const std::vector<bool>& streamed) const {
  std::vector<Transfer> transfers;
  for (const auto& [position, transfer] : reader.streamable) {
    if (streamed[position]) transfers.emplace_back(transfer).from = entries_[position].memory.get();
  }
  return plan_transfers(std::move(transfers));
}

StreamingSizes Weights::streaming(size_t budget) const {
  const std::scoped_lock lock(mutex_);
  const std::vector<bool> streamed = choose_streamed(budget);
  StreamingSizes sizes;
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (!entries_[i].is_streamable) continue;
    sizes.streamable += entries_[i].layout.byte_size;
    if (!streamed[i]) sizes.resident += entries_[i].layout.byte_size;
  }
  for (const Reader& reader : readers_) {
    sizes.scratch = std::max(sizes.scratch, plan_for(reader, streamed).scratch_size);
  }
  return sizes;
}

void Weights::set_budget(size_t budget) {
  const std::scoped_lock lock(mutex_);
  const ContextScope scope(*environment_.gpu);
  const RelaxedCapture relaxed;
  uploader_.finish();
  // A context that is gone may have left work that still reads the weights.
  if (is_settled_) check(driver().cuCtxSynchronize(), "cuCtxSynchronize");
  const std::vector<bool> streamed = choose_streamed(budget);
  // All that leave go first, so that the device never holds more than one of the two budgets.
  for (size_t i = 0; i < entries_.size(); ++i) {
    Entry& entry = entries_[i];
    if (entry.is_on_host == streamed[i]) continue;
    entry.memory.reset();
    entry.is_on_host = streamed[i];
    // Before its page-locked copy is made, since a model that is streamed may not fit twice.
    if (entry.is_on_host) spill(entry.source.bytes());
    entry.is_written = false;
    is_settled_ = false;
  }
  for (Entry& entry : entries_) {
    if (entry.memory) continue;
    const size_t size = entry.layout.byte_size;
    entry.memory = entry.is_on_host ? allocate_pinned(environment_.gpu, size)
                                    : environment_.options.allocator(size);
  }
  for (Reader& reader : readers_) {
    reader.weights.streaming = plan_for(reader, streamed);
    for (const auto& [position, transfer] : reader.streamable) {
      reader.weights.addresses[transfer.buffer] =
          streamed[position] ? nullptr : entries_[position].memory.get();
    }
  }
}

}  // namespace tk::cuda
