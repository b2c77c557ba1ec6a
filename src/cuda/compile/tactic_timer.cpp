#include "cuda/compile/tactic_timer.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/hash.h"
#include "cuda/run/timing.h"

namespace tk::cuda {
namespace {

/// Zeros would hide wrong indexing, and run faster than real data does.
void fill(Tensor& tensor) {
  constexpr int64_t kPeriod = int64_t{8} * 4099;
  std::memset(tensor.bytes().mutable_data(), 0, std::min<size_t>(tensor.bytes().size(), kPeriod));
  for (int64_t i = 0; i < std::min(tensor.size(), kPeriod); ++i) {
    const double noise = static_cast<double>(hash_combine(1, i) % 2001) / 1000 - 1;
    tensor.set_real(i, is_float(tensor.dtype()) ? noise : 1);
  }
  std::byte* data = tensor.bytes().mutable_data();
  const size_t size = tensor.bytes().size();
  for (size_t done = byte_size(tensor.dtype(), kPeriod); done < size; done *= 2) {
    std::memcpy(data + done, data, std::min(done, size - done));
  }
}

}  // namespace

TacticTimer::TacticTimer(const CudaModule& module, const Bindings& bindings)
    : module_(module), bindings_(bindings), stream_(create_stream(module.environment().gpu)) {
  std::vector<const void*> inputs;
  for (const Value input : module.graph().inputs()) {
    Tensor tensor = host_tensor(input.type());
    fill(tensor);
    const Bytes& bytes = tensor.bytes();
    inputs.push_back(allocate(bytes.size()));
    KILN_CUDA(cuMemcpyHtoDAsync, device_address(inputs.back()), bytes.data(), bytes.size(),
              stream_.get());
    KILN_CUDA(cuStreamSynchronize, stream_.get());
  }
  std::vector<void*> outputs;
  for (const Output& output : module.graph().outputs()) {
    outputs.push_back(allocate(
        byte_size(output.value.dtype(), bindings.evaluate(product(output.value.shape())))));
  }
  const ArenaPlan arena = module.plan_memory(bindings);
  module.place(arena, {inputs, outputs, allocate(arena.size)}, placement_);
}

void* TacticTimer::allocate(size_t size) {
  return memory_.emplace_back(module_.environment().options.allocator(size / 4 * 4 + 4)).get();
}

Tensor TacticTimer::host_tensor(const Type& type) const {
  return {type.dtype, bindings_.evaluate(type.shape)};
}

Executable TacticTimer::bound(const CompiledTactics& tactics) const {
  Executable executable(module_.environment(), module_.plan(), tactics, bindings_);
  executable.bind(placement_);
  return executable;
}

void TacticTimer::run(const CompiledTactics& tactics) { bound(tactics).enqueue(stream_.get()); }

std::vector<Tensor> TacticTimer::results(size_t step,
                                         const std::shared_ptr<const CompiledTactic>& tactic) {
  const std::vector<int>& writes = module_.plan().groups[step].writes;
  std::vector<Tensor> tensors;
  for (const int buffer : writes) {
    const Tensor& tensor =
        tensors.emplace_back(host_tensor(module_.plan().buffers[buffer].value.type()));
    KILN_CUDA(cuMemsetD8Async, device_address(placement_.buffers[buffer]), 0xff,
              tensor.bytes().size(), stream_.get());
  }
  run({tactic});
  for (size_t i = 0; i < writes.size(); ++i) {
    const Bytes& bytes = tensors[i].bytes();
    KILN_CUDA(cuMemcpyDtoHAsync, bytes.mutable_data(),
              device_address(placement_.buffers[writes[i]]), bytes.size(), stream_.get());
  }
  KILN_CUDA(cuStreamSynchronize, stream_.get());
  return tensors;
}

std::vector<float> TacticTimer::time(const std::vector<CompiledTactics>& rivals, int count) {
  std::vector<Executable> executables;
  executables.reserve(rivals.size());
  for (const CompiledTactics& tactics : rivals)
    executables.emplace_back(bound(tactics)).replay(stream_.get());
  size_t turn = 0;
  const std::vector<float> times =
      time_each(module_.environment().gpu, stream_.get(), count * static_cast<int>(rivals.size()),
                [&] { executables[turn++ % rivals.size()].replay(stream_.get()); });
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
