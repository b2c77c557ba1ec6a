#include "cuda/compile/tactic_timer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <map>
#include <numeric>
#include <ranges>
#include <thread>

#include "base/error.h"
#include "base/hash.h"
#include "cuda/run/timing.h"
#include "ir/in_place.h"
#include "ir/ops.h"

namespace tk::cuda {
namespace {

/// Zeros would hide wrong indexing, and run faster than real data does.
void fill(Tensor& tensor, int64_t integer) {
  constexpr int64_t kPeriod = int64_t{8} * 4099;
  std::memset(tensor.bytes().mutable_data(), 0, std::min<size_t>(tensor.bytes().size(), kPeriod));
  for (int64_t i = 0; i < std::min(tensor.size(), kPeriod); ++i) {
    const double noise = static_cast<double>(hash_combine(1, i) % 2001) / 1000 - 1;
    tensor.set_real(i, is_float(tensor.dtype()) ? noise : static_cast<double>(integer));
  }
  std::byte* data = tensor.bytes().mutable_data();
  const size_t size = tensor.bytes().size();
  for (size_t done = byte_size(tensor.dtype(), kPeriod); done < size; done *= 2) {
    std::memcpy(data + done, data, std::min(done, size - done));
  }
}

/// By the id of each value that an attention's lengths are computed from, its number of keys.
std::map<int, int64_t> sources_of_lengths(const Graph& graph, const Bindings& sizes) {
  std::map<int, int64_t> keys;
  for (const Node* node : graph.nodes() | std::views::reverse) {
    if (node->op == Op::attention) {
      if (const Value lengths = lengths_among(node->inputs))
        keys[lengths.id()] = sizes.evaluate(node->inputs[1].dim(2));
    } else if (const auto found = keys.find(node->first_value); found != keys.end()) {
      for (const Value input : node->inputs) keys[input.id()] = found->second;
    }
  }
  return keys;
}

/// What to fill an input with that gives lengths, as a count or as a mask that is summed, so that
/// about two thirds of a cache are in use.
int64_t typical_count(const Tensor& input, int64_t keys) {
  const int64_t row = input.shape().size() > 1 ? input.shape().back() : 1;
  return bit_width(input.dtype()) < 32
             ? 1
             : std::max<int64_t>(keys * 2 / 3 / std::max<int64_t>(row, 1), 1);
}

/// The concatenations that `group` writes a part of.
std::vector<int> wholes_written(const Plan& plan, const Group& group) {
  std::vector<int> wholes;
  for (const int buffer : group.writes) {
    if (plan.memory_of(buffer) != buffer) wholes.push_back(plan.memory_of(buffer));
  }
  return wholes;
}

}  // namespace

TacticTimer::TacticTimer(const DevicePlan& plan, const Bindings& sizes, Urgency urgency)
    : plan_(plan),
      environment_(plan.environment()),
      sizes_(sizes),
      stream_(create_stream(environment_.gpu)) {
  const ArenaPlan arena = plan.arena(sizes);
  size_t most_kept = 0;
  for (const Group& group : plan.plan().groups) {
    size_t size = 0;
    for (const int whole : wholes_written(plan.plan(), group))
      size += size_of(plan.plan().buffers[whole].type());
    most_kept = std::max(most_kept, size);
  }
  if (urgency == Urgency::background) {
    size_t needed = arena.size + most_kept;
    for (const int port : plan.ports()) needed += size_of(plan.plan().buffers[port].type());
    size_t free = 0;
    size_t total = 0;
    KILN_CUDA(cuMemGetInfo, &free, &total);
    if (needed > free / 4) fail(Fault::out_of_memory, "timing needs {} bytes", needed);
    turns_ = environment_.turns->open(environment_.gpu);
  }

  std::map<int, int64_t> keys = sources_of_lengths(plan.graph(), sizes);
  std::vector<const void*> inputs;
  for (const Value input : plan.graph().inputs()) {
    Tensor tensor = host_tensor(input.type());
    fill(tensor, typical_count(tensor, keys[input.id()]));
    const Bytes& bytes = tensor.bytes();
    inputs.push_back(allocate(bytes.size()));
    KILN_CUDA(cuMemcpyHtoDAsync, device_address(inputs.back()), bytes.data(), bytes.size(),
              stream_.get());
    KILN_CUDA(cuStreamSynchronize, stream_.get());
  }
  std::vector<void*> outputs;
  const std::vector<std::optional<size_t>> updated = updated_inputs(plan.graph());
  for (const Output& output : plan.graph().outputs()) {
    // A cache is timed as it is meant to be used, in place.
    const size_t size = size_of(output.value.type());
    const std::optional<size_t> cache = updated[outputs.size()];
    const bool is_in_place = cache && size == size_of(plan.graph().inputs()[*cache].type());
    outputs.push_back(is_in_place ? const_cast<void*>(inputs[*cache]) : allocate(size));
    if (is_in_place) caches_.push_back(outputs.back());
  }
  plan.place(arena, {inputs, outputs, allocate(arena.size)}, placement_);
  if (most_kept > 0) kept_ = allocate(most_kept);
}

TacticTimer::~TacticTimer() { driver().cuStreamSynchronize(stream_.get()); }

size_t TacticTimer::size_of(const Type& type) const {
  return byte_size(type.dtype, element_count(sizes_.evaluate(type.shape)));
}

void* TacticTimer::allocate(size_t size) {
  size = size / 4 * 4 + 4;
  return memory_
      .emplace_back(turns_ ? cuda::allocate(environment_.gpu, size)
                           : environment_.options.allocator(size))
      .get();
}

Tensor TacticTimer::host_tensor(const Type& type) const {
  return {type.dtype, sizes_.evaluate(type.shape)};
}

bool TacticTimer::has_results(size_t step) const {
  return sizes_.evaluate(plan_.result_counts()[step]) != 0;
}

bool TacticTimer::is_in_the_way() const { return turns_ && environment_.turns->is_busy(); }

Launcher TacticTimer::bound(CompiledTactics tactics) const {
  // One that was made for a class may not serve these sizes. It then gives no result.
  const auto is_empty = [&](const Dim& extent) { return sizes_.evaluate(extent) <= 0; };
  for (auto& tactic : tactics) {
    if (tactic && std::ranges::any_of(tactic->extents(), is_empty)) tactic = nullptr;
  }
  Launcher launcher(environment_, Executable(environment_, plan_.plan(), std::move(tactics)),
                    one_stream_);
  launcher.bind(sizes_, placement_, 0, 1);
  return launcher;
}

void TacticTimer::run(const CompiledTactics& tactics) {
  // It takes no turn, since runs would then wait while a library loads its kernels.
  if (turns_) environment_.turns->give_way();
  bound(tactics).enqueue({.stream = stream_.get()});
}

Tensor TacticTimer::sample(int buffer) {
  constexpr int64_t kPieces = 128;
  constexpr int64_t kPiece = 4096;  // In bytes.
  const Type type = plan_.plan().buffers[buffer].value.type();
  const CUdeviceptr from = device_address(placement_.buffers[buffer]);
  const auto pieces = static_cast<int64_t>(size_of(type)) / kPiece;
  if (pieces <= 8 * kPieces) {
    Tensor whole = host_tensor(type);
    KILN_CUDA(cuMemcpyDtoHAsync, whole.bytes().mutable_data(), from, whole.bytes().size(),
              stream_.get());
    return whole;
  }
  Tensor some(type.dtype, {kPieces * kPiece * 8 / bit_width(type.dtype)});
  for (int64_t i = 0; i < kPieces; ++i) {
    const uint64_t piece = i == 0 ? pieces - 1 : hash_combine(3, i) % pieces;
    KILN_CUDA(cuMemcpyDtoHAsync, some.bytes().mutable_data() + i * kPiece, from + piece * kPiece,
              kPiece, stream_.get());
  }
  return some;
}

std::vector<Tensor> TacticTimer::results(size_t step,
                                         const std::shared_ptr<const CompiledTactic>& tactic) {
  const Plan& plan = plan_.plan();
  // The other parts of a concatenation are put back, for the steps that follow.
  const auto copy_wholes = [&](bool back) {
    CUdeviceptr kept = device_address(kept_);
    for (const int whole : wholes_written(plan, plan.groups[step])) {
      const CUdeviceptr own = device_address(placement_.buffers[whole]);
      const size_t size = size_of(plan.buffers[whole].type());
      KILN_CUDA(cuMemcpyDtoDAsync, back ? own : kept, back ? kept : own, size, stream_.get());
      kept += size;
    }
  };
  copy_wholes(false);
  const std::vector<int>& writes = plan.groups[step].writes;
  for (const int buffer : writes) {
    void* address = placement_.buffers[plan.memory_of(buffer)];
    const auto is_there = [&](int read) { return plan.memory_of(read) == plan.memory_of(buffer); };
    if (std::ranges::count(caches_, address) > 0 ||
        std::ranges::any_of(plan.groups[step].reads, is_there))
      continue;
    KILN_CUDA(cuMemsetD8Async, device_address(address), 0xff,
              size_of(plan.buffers[plan.memory_of(buffer)].type()), stream_.get());
  }
  run({tactic});
  std::vector<Tensor> tensors;
  for (const int buffer : writes) tensors.push_back(sample(plan.memory_of(buffer)));
  copy_wholes(true);
  KILN_CUDA(cuStreamSynchronize, stream_.get());
  return tensors;
}

std::vector<float> TacticTimer::take_turns(const std::vector<CompiledTactics>& rivals, int count) {
  const Frame frame{.stream = stream_.get()};
  std::vector<Launcher> launchers;
  launchers.reserve(rivals.size());
  for (const CompiledTactics& tactics : rivals)
    launchers.emplace_back(bound(tactics)).replay(frame);

  // A run should not have to wait for many of them.
  const size_t all = count * rivals.size();
  const int at_once = turns_ ? 1 : static_cast<int>(all);
  std::vector<float> times;
  std::deque<Laps> pending;
  for (size_t turn = 0; turn < all;) {
    const Laps& laps = pending.emplace_back(environment_.gpu, at_once);
    environment_.turns->trial(stream_.get(), [&] {
      laps.enqueue(stream_.get(), [&] { launchers[turn++ % rivals.size()].replay(frame); });
    });
    // One that waits in the stream keeps the GPU under load.
    for (; pending.size() > (turn < all && !is_in_the_way() ? 1U : 0U); pending.pop_front()) {
      const std::vector<float> latest = pending.front().wait();
      times.insert(times.end(), latest.begin(), latest.end());
      // Runs keep at least three quarters of the GPU's time.
      const float taken = std::accumulate(latest.begin(), latest.end(), 0.0F);
      if (is_in_the_way())
        std::this_thread::sleep_for(std::chrono::duration<float, std::milli>(3 * taken));
    }
  }
  return times;
}

float TacticTimer::time(const CompiledTactics& tactics, int count) {
  return std::ranges::min(take_turns({tactics}, count));
}

std::vector<float> TacticTimer::compare(const std::vector<CompiledTactics>& rivals) {
  // Two graphs of the same kernels can differ by more than two rivals do, however often they run.
  constexpr int kGraphs = 3;
  constexpr int kReplays = 3;
  std::vector<CompiledTactics> graphs;
  for (int i = 0; i < kGraphs; ++i) std::ranges::copy(rivals, std::back_inserter(graphs));
  const std::vector<float> times = take_turns(graphs, kReplays);
  const auto median_of = [&](const std::function<float(const float* round)>& measure) {
    std::vector<float> values;
    for (size_t i = 0; i < times.size(); i += rivals.size()) values.push_back(measure(&times[i]));
    std::sort(values.begin(), values.end());
    return values[(values.size() - 1) / 2];
  };
  const float first = median_of([](const float* round) { return round[0]; });
  std::vector<float> medians;
  for (size_t rival = 0; rival < rivals.size(); ++rival) {
    medians.push_back(first +
                      median_of([=](const float* round) { return round[rival] - round[0]; }));
  }
  return medians;
}

bool agree(const std::vector<Tensor>& expected, const std::vector<Tensor>& actual) {
  constexpr int64_t kSamples = 1 << 16;
  constexpr double kTolerance = 2e-2;  // Of the L2 norm: a few roundings to bfloat16.
  for (size_t i = 0; i < expected.size(); ++i) {
    const int64_t size = expected[i].size();
    double norm = 0;
    double error = 0;
    for (int64_t n = 0; n < std::min(size, kSamples); ++n) {
      const auto at = size <= kSamples ? n : static_cast<int64_t>(hash_combine(2, n) % size);
      const double x = expected[i].real(at);
      if (!std::isfinite(x)) continue;
      norm += x * x;
      error += std::pow(actual[i].real(at) - x, 2);
    }
    if (!(error <= kTolerance * kTolerance * norm)) return false;
  }
  return true;
}

}  // namespace tk::cuda
