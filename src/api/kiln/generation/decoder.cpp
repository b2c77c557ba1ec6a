#include "api/kiln/generation/decoder.h"

#include <algorithm>
#include <cmath>

#include "api/kiln/generation/fixed_cache.h"
#include "base/error.h"
#include "session/session.h"

namespace tk::generation {
namespace {

int64_t longest(const Batch& batch) {
  return std::ssize(*std::ranges::max(batch, {}, &kiln::Tokens::size));
}

}  // namespace

Decoder::Decoder(DecoderModel model)
    : model_(std::move(model)),
      device_(kiln::SessionState::of(model_.session).loaded.engine->device()),
      stream_(device_.create_stream()),
      cache_(model_, device_, stream_.get()) {}

int64_t Decoder::begin(const Batch& batch) {
  const int64_t width = longest(batch);
  const kiln::Tokens cached = std::exchange(cached_, {});
  int64_t kept = 0;
  if (batch.size() == 1 && model_.extends_by_many) {
    // The last token is always run, for its logits.
    kept = std::min(std::ranges::mismatch(cached, *batch[0]).in1 - cached.begin(), width - 1);
  }
  if (kept > 0) {
    cache_.truncate(kept);
  } else {
    cache_.reset(std::ssize(batch));
  }
  feed(batch, width - kept, width);

  // Those logits followed the padding, so each row's last token is run again in its own slot.
  const auto is_padded = [&](const kiln::Tokens* row) { return std::ssize(*row) < width; };
  if (model_.padding == Padding::right && std::ranges::any_of(batch, is_padded)) {
    feed(batch, 1, width);
  }
  return kept;
}

void Decoder::step(const Batch& batch) { feed(batch, 1, cache_.slots() + 1); }

int64_t Decoder::likeliest(size_t row) const {
  // NaN counts as the greatest.
  if (!std::isfinite(static_cast<const float*>(peaks_.get())[row])) {
    fail(Fault::invalid_model,
         "the model's logits are not finite; if it computes in float16, try float32 or bfloat16");
  }
  return static_cast<const int64_t*>(tokens_.get())[row];
}

std::span<const float> Decoder::logits(size_t row) {
  if (logits_.empty()) {
    logits_.resize(logit_count_);
    device_.copy(logits_.data(), device_logits_.get(), logit_count_ * sizeof(float),
                 Direction::to_host, stream_.get());
  }
  return std::span(logits_).subspan(row * vocabulary_, vocabulary_);
}

kiln::Tensors Decoder::token_inputs(const Batch& batch, int64_t count, int64_t slots) const {
  const bool pads_left = model_.padding == Padding::left;
  const int64_t width = model_.takes_wide_mask ? cache_.width() : slots;
  Ints ids, positions, mask;
  for (const kiln::Tokens* row : batch) {
    const int64_t length = std::ssize(*row);
    const int64_t first = pads_left ? length - count : std::max<int64_t>(length - count, 0);
    for (int64_t i = first; i < first + count; ++i) {
      positions.push_back(std::clamp<int64_t>(i, 0, length - 1));  // Padding repeats a neighbour.
      ids.push_back((*row)[positions.back()]);
    }
    for (int64_t i = 0; i < width; ++i)
      mask.push_back(pads_left ? i >= slots - length : i < length);
  }

  const int64_t rows = std::ssize(batch);
  kiln::Tensors inputs;
  for (const kiln::TensorInfo& input : model_.session.inputs()) {
    const auto give = [&](std::string_view name, const kiln::Shape& shape, const Ints& values) {
      if (input.name != name) return;
      inputs.push_back({input.name, kiln::Tensor(shape, values).cast(input.type).value()});
    };
    give(kIds, {rows, count}, ids);
    give(kPositions, {rows, count}, positions);
    give(kMask, {rows, width}, mask);
    if (input.name == kUsedSlots) {
      kiln::Shape used(input.shape.size(), cache_.slots());
      used[0] = 0;
      give(kUsedSlots, used, {});
    }
    give(kUsesCache, kiln::Shape(input.shape.size(), 1), {cache_.slots() > 0});
  }
  return inputs;
}

void* Decoder::result_memory(size_t result, int64_t rows, const kiln::Shape& shape) {
  if (rows > rows_) {
    tokens_ = device_.allocate_shared(rows * sizeof(int64_t));
    peaks_ = device_.allocate_shared(rows * sizeof(float));
    rows_ = rows;
  }
  if (shape.size() != 3 || shape[0] != rows || shape[1] != 1 || shape[2] == 0) {
    fail(Fault::unsupported, "the last logits are not of the shape [{}, 1, vocabulary]", rows);
  }
  if (result < 2) return result == 0 ? tokens_.get() : peaks_.get();
  vocabulary_ = shape[2];
  if (const size_t count = rows * vocabulary_; count != logit_count_) {
    logit_count_ = 0;
    device_logits_ = device_.allocate(count * sizeof(float));
    logit_count_ = count;
  }
  return device_logits_.get();
}

void Decoder::feed(const Batch& batch, int64_t count, int64_t slots) {
  cached_.clear();
  logits_.clear();
  cache_.prepare(slots);
  const kiln::Tensors tokens = token_inputs(batch, count, slots);
  std::vector<kiln::InputView> inputs = cache_.inputs();
  for (const auto& [name, tensor] : tokens) {
    inputs.push_back({name, tensor.type(), tensor.shape(), tensor.bytes()});
  }
  const kiln::OutputMemory outputs = [&](size_t output, const kiln::Shape& shape) {
    return output < model_.cache.size()
               ? cache_.output(output, shape)
               : result_memory(output - model_.cache.size(), std::ssize(batch), shape);
  };
  const kiln::Status enqueued = kiln::enqueue(model_.session, inputs, outputs, stream_.get());
  // Even a run that failed may have left work in flight, which uses the cache's memory.
  const kiln::Status finished = kiln::synchronize(model_.session);
  enqueued.value();
  finished.value();
  cache_.advance(slots);
  if (batch.size() == 1) cached_ = *batch[0];
}

}  // namespace tk::generation
