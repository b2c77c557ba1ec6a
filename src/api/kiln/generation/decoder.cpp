#include "api/kiln/generation/decoder.h"

#include <algorithm>
#include <cmath>

#include "api/kiln/generation/fixed_cache.h"
#include "base/error.h"
#include "session/session.h"

namespace tk::generation {
namespace {

kiln::InputView view_of(const kiln::NamedTensor& input) {
  return {input.name, input.tensor.type(), input.tensor.shape(), input.tensor.bytes()};
}

}  // namespace

Decoder::Decoder(DecoderModel model)
    : model_(std::move(model)),
      device_(kiln::SessionState::of(model_.session).loaded.engine->device()),
      stream_(device_.create_stream()),
      cache_(model_, device_, stream_.get()),
      lanes_{{{model_.session, stream_.get()}, {model_.session, stream_.get()}}} {}

const void* Decoder::precision() const {
  return &kiln::SessionState::of(model_.session).loaded.engine->schedule();
}

int64_t Decoder::begin(const Batch& batch, const kiln::GenerationOptions& options) {
  cancel();
  lengths_.clear();
  for (const Sequence* row : batch) lengths_.push_back(std::ssize(row->tokens));
  const auto [shortest, width] = std::ranges::minmax(lengths_);
  history_.resize(std::exchange(cached_, 0));
  int64_t kept = 0;
  if (batch.size() == 1 && model_.extends_by_many) {
    // The last token is always run, for its logits.
    kept = std::min(std::ranges::mismatch(history_, batch[0]->tokens).in1 - history_.begin(),
                    width - 1);
  }
  history_ = batch.size() == 1 ? batch[0]->tokens : kiln::Tokens();
  if (kept > 0) {
    cache_.truncate(kept);
  } else {
    cache_.reset(std::ssize(batch));
  }
  feed(batch, width - kept, width);
  // Those logits followed the padding, so each row's last token is run again in its own slot.
  if (model_.padding == Padding::right && shortest < width) feed(batch, 1, width);

  is_greedy_ = options.temperature == 0;
  if (!is_greedy_) {
    const Sampler::Form form = Sampler::form_for(options, vocabulary_, model_.id_type);
    if (!sampler_ || sampler_->form() != form)
      sampler_.emplace(form, model_.session, stream_.get());
    sampler_->configure(options);
  }
  choose(batch);
  return kept;
}

void Decoder::step(const Batch& batch) {
  const int64_t slots = cache_.slots() + 1;
  cache_.prepare(slots);
  for (int64_t& length : lengths_) ++length;
  Lane& lane = lanes_.at(next_lane());
  std::vector<kiln::InputView> inputs = {{std::string(kIds),
                                          model_.id_type,
                                          {std::ssize(batch), 1},
                                          memory(Result::id, 1 - next_lane()),
                                          !device_.is_host()}};
  const kiln::Tensors others = position_inputs(1, slots);
  for (const kiln::NamedTensor& input : others) {
    const bool is_count = input.name == kMask && model_.counts_mask;
    const bool is_for_kernels = input.name == kMask || input.name == kPositions;
    inputs.push_back(is_count         ? lane.share(input)
                     : is_for_kernels ? lane.stage(input)
                                      : view_of(input));
  }
  run(std::move(inputs), slots);
  choose(batch);
}

void Decoder::step_ahead(const Batch& batch) {
  if (device_.is_host() || !cache_.has_room_for(cache_.slots() + 1)) return;
  const Ints lengths = lengths_;
  const int64_t slots = cache_.slots();
  try {
    step(batch);
  } catch (const Error&) {
    if (cache_.slots() != slots) throw;  // The model did run.
    lengths_ = lengths;
  }
}

void Decoder::collect() {
  const size_t lane = collected_++ % lanes_.size();
  lanes_.at(lane).wait();
  if (!is_greedy_) sampler_->wait(lane);
  tokens_ = static_cast<const int64_t*>(memory(Result::token, lane));
  peaks_ = static_cast<const float*>(memory(Result::peak, lane));
  if (history_.empty()) return;
  cached_ = std::ssize(history_);
  history_.push_back(tokens_[0]);
}

int64_t Decoder::token(size_t row) const {
  // NaN counts as the greatest.
  if (!std::isfinite(peaks_[row])) {
    fail(Fault::invalid_model,
         "the model's logits are not finite; if it computes in float16, try float32 or bfloat16");
  }
  return tokens_[row];
}

void Decoder::cancel() noexcept {
  enqueued_ = collected_ = 0;  // Prompts take the first lane, so only that needs a large arena.
  for (Lane& lane : lanes_) {
    try {
      device_.synchronize(stream_.get());
      lane.wait();
    } catch (const std::exception&) {
      continue;  // Nothing was read from that step.
    }
  }
}

Ints Decoder::positions(int64_t count) const {
  Ints all;
  for (const int64_t length : lengths_) {
    const int64_t first =
        model_.padding == Padding::left ? length - count : std::max<int64_t>(length - count, 0);
    for (int64_t i = first; i < first + count; ++i)
      all.push_back(std::clamp<int64_t>(i, 0, length - 1));  // Padding repeats a neighbour.
  }
  return all;
}

kiln::Tensors Decoder::position_inputs(int64_t count, int64_t slots) const {
  Ints mask = model_.counts_mask ? lengths_ : Ints();
  for (const int64_t length : lengths_) {
    for (int64_t i = 0; i < slots && !model_.counts_mask; ++i)
      mask.push_back(model_.padding == Padding::left ? i >= slots - length : i < length);
  }

  const int64_t rows = std::ssize(lengths_);
  kiln::Tensors inputs;
  for (const kiln::TensorInfo& input : model_.session.inputs()) {
    const auto give = [&](const kiln::Shape& shape, const Ints& values) {
      inputs.push_back({input.name, kiln::Tensor(shape, values).cast(input.type).value()});
    };
    if (input.name == kPositions) give({rows, count}, positions(count));
    if (input.name == kMask) give({rows, std::ssize(mask) / rows}, mask);
    if (input.name == kUsesCache) give(kiln::Shape(input.shape.size(), 1), {cache_.slots() > 0});
    if (input.name == kUsedSlots) {
      kiln::Shape used(input.shape.size(), cache_.slots());
      used[0] = 0;
      give(used, {});
    }
  }
  return inputs;
}

void Decoder::feed(const Batch& batch, int64_t count, int64_t slots) {
  cache_.prepare(slots);
  Ints ids = positions(count);
  for (int64_t i = 0; i < std::ssize(ids); ++i) ids[i] = batch[i / count]->tokens[ids[i]];
  kiln::Tensors tensors = position_inputs(count, slots);
  tensors.push_back({std::string(kIds),
                     kiln::Tensor({std::ssize(batch), count}, ids).cast(model_.id_type).value()});
  std::vector<kiln::InputView> inputs;
  std::ranges::transform(tensors, std::back_inserter(inputs), view_of);
  run(std::move(inputs), slots);
}

void Decoder::run(std::vector<kiln::InputView> inputs, int64_t slots) {
  std::ranges::move(cache_.inputs(), std::back_inserter(inputs));
  lanes_.at(next_lane()).enqueue(inputs, [&](size_t output, const kiln::Shape& shape) {
    if (output < model_.cache.size()) return cache_.output(output, shape);
    if (shape.size() != 3 || shape[0] != std::ssize(lengths_) || shape[1] != 1 || shape[2] == 0) {
      fail(Fault::unsupported, "the last logits are not of the shape [{}, 1, vocabulary]",
           lengths_.size());
    }
    const auto result = static_cast<Result>(output - model_.cache.size());
    if (result == Result::logits) vocabulary_ = shape[2];
    return memory(result, next_lane());
  });
  cache_.advance(slots);
}

void Decoder::choose(const Batch& batch) {
  const size_t lane = next_lane();
  if (!is_greedy_) {
    std::vector<double> draws;
    for (Sequence* row : batch) draws.push_back(row->draws.next());
    sampler_->enqueue(lane, memory(Result::logits, lane), draws,
                      {memory(Result::token, lane), memory(Result::id, lane)});
  }
  ++enqueued_;
}

void* Decoder::memory(Result result, size_t lane) {
  const size_t rows = lengths_.size();
  Lane& own = lanes_.at(lane);
  if (result == Result::token) return own.shared("token", rows * sizeof(int64_t));
  if (result == Result::peak) return own.shared("peak", rows * sizeof(float));
  if (result == Result::id) return own.on_device("id", rows * sizeof(int64_t));
  // Only the step's own sampler reads these, so the lanes share them.
  return lanes_[0].on_device("logits", rows * vocabulary_ * sizeof(float));
}

}  // namespace tk::generation
