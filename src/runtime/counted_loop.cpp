// The loops that the host need not follow trip by trip: a known number of trips through one stage,
// at sizes that stay the same. Every address of every trip is then known at the start.

#include <algorithm>

#include "runtime/executor.h"

namespace tk {
namespace {

/// Kernels are fastest on addresses that are multiples of this.
constexpr size_t kAlignment = 16;

/// Where a value lies on each trip.
struct Series {
  HeldBuffer buffer;
  size_t stride = 0;
  int64_t period = INT64_MAX;

  void* at(int64_t trip) const {
    return static_cast<std::byte*>(buffer.address) + stride * static_cast<size_t>(trip % period);
  }
};

const Launch* only_launch(const Subgraph& body) {
  if (body.steps.size() != 1 || !body.steps[0].requirements.empty()) return nullptr;
  return std::get_if<Launch>(&body.steps[0].action);
}

/// For each of the body's outputs, which of the launch's results it is. Empty if one is none.
std::vector<size_t> result_positions(const Subgraph& body, const Launch& launch) {
  std::vector<size_t> positions;
  for (const Slot slot : body.outputs) {
    const auto found = std::ranges::find(launch.results, slot, &Launch::Result::slot);
    if (found == launch.results.end()) return {};
    positions.push_back(found - launch.results.begin());
  }
  return positions;
}

}  // namespace

void* Executor::trip_numbers(int64_t count) {
  constexpr size_t kSpacing = kAlignment / sizeof(int64_t);
  if (count > trip_number_count_) {
    Ints numbers(2 * count * kSpacing);
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = static_cast<int64_t>(i / kSpacing);
    const DeviceMemory larger = device_.allocate(numbers.size() * sizeof(int64_t));
    // This waits for the runs that still read the old ones.
    device_.copy(larger.get(), numbers.data(), numbers.size() * sizeof(int64_t),
                 Direction::to_device, stream_);
    trip_numbers_ = larger;
    trip_number_count_ = 2 * count;
  }
  return trip_numbers_.get();
}

std::optional<Executor::Bundle> Executor::run_counted(const Loop& loop, const Node& node,
                                                      const Bundle& start, int64_t count) {
  constexpr int64_t kMostTrips = 1 << 16;
  const Subgraph& body = loop.body;
  const Launch* launch = only_launch(body);
  if (launch == nullptr || schedule_->stages[launch->stage].plugin != nullptr ||
      body.proceed.known != Dim(1) || count < 2 || count > kMostTrips || times_ != nullptr) {
    return std::nullopt;
  }
  // A caller's graph needs memory and programs that are pinned, as each trip's own launch does.
  if (device_.is_capturing(stream_)) return std::nullopt;
  const std::vector<size_t> positions = result_positions(body, *launch);
  if (positions.empty()) return std::nullopt;

  for (size_t i = 0; i < body.input_sizes.size(); ++i)
    accept(body.input_sizes[i], start.sizes.at(i), node);
  check_requirements(body.requirements, bindings_);
  CachedProgram& cached = programs_[launch->stage].get(bindings_, options_);
  Bundle results;
  for (size_t i = 0; i < positions.size(); ++i) {
    if (i >= loop.carried) results.sizes.push_back(count);
    for (const Dim& dim : body.output_types[i].shape)
      results.sizes.push_back(bindings_.evaluate(dim));
    const bool fits = i < loop.carried ? std::equal(results.sizes.begin(), results.sizes.end(),
                                                    start.sizes.begin())
                                       : cached.output_sizes[positions[i]] % kAlignment == 0 &&
                                             bit_width(body.output_types[i].dtype) >= 8;
    if (!fits) return std::nullopt;
  }

  // A result is written straight into its stack, or else into two buffers in turn.
  std::vector<Series> outputs;
  for (const size_t size : cached.output_sizes) {
    const auto scanned = std::span(positions).subspan(loop.carried);
    const int64_t period = std::ranges::count(scanned, outputs.size()) > 0 ? count : 2;
    const size_t stride = (size + kAlignment - 1) / kAlignment * kAlignment;
    outputs.push_back({memory_.temporary(stride * period, stream_), stride, period});
  }
  const Series counter = {{body.inputs[0] ? trip_numbers(count) : nullptr}, kAlignment};
  std::vector<size_t> arguments;  // For each input of the launch, which of the body's it is.
  for (const Slot slot : launch->inputs)
    arguments.push_back(std::ranges::find(body.inputs, slot) - body.inputs.begin());

  frame_inputs_.resize(arguments.size());
  frame_outputs_.resize(outputs.size());
  const Frame frame = frame_for(launch->stage, *cached.program);
  cached.program->repeat(count, [&](int64_t trip) -> const Frame& {
    std::ranges::transform(arguments, frame_inputs_.begin(), [&](size_t argument) {
      if (argument == 0) return counter.at(trip);
      const bool is_carried = argument <= loop.carried && trip > 0;
      return is_carried ? outputs[positions[argument - 1]].at(trip - 1)
                        : start.buffers.at(argument - 1).address;
    });
    std::ranges::transform(outputs, frame_outputs_.begin(),
                           [=](const Series& output) { return output.at(trip); });
    return frame;
  });

  for (size_t i = 0; i < positions.size(); ++i) {
    const Series& output = outputs[positions[i]];
    results.buffers.push_back({output.at(i < loop.carried ? count - 1 : 0), output.buffer.lease});
  }
  return results;
}

}  // namespace tk
