#pragma once

#include "cuda/cases.h"
#include "cuda/module.h"
#include "cuda/open_environment.h"
#include "cuda_driver/gpu_fixture.h"
#include "ir/in_place.h"
#include "passes/random_graph.h"

namespace tk::cuda {

/// One sample on a device, with each tensor in an allocation of exactly its size.
class Bench {
 public:
  Bench(const Gpu& gpu, const Sample& sample, bool tf32 = false)
      : environment(small_gpu(gpu, tf32)),
        weights(environment),
        module(environment, weights, *sample.graph),
        plan(module.general_plan()),
        bindings(module.extend(sample.bindings)),
        stream(create_stream(environment.gpu)),
        sample_(sample),
        expected_(evaluate(*sample.graph, sample.inputs)) {
    move_tensors();
  }

  /// To new addresses, `skew` elements past aligned ones.
  void move_tensors(int skew = 0) {
    inputs_.clear();
    outputs_.clear();
    for (const Tensor& tensor : sample_.inputs) {
      inputs_.push_back(reserve(tensor.bytes().size(), byte_size(tensor.dtype(), skew)));
      KILN_CUDA(cuMemcpyHtoDAsync, device_address(inputs_.back()), tensor.bytes().data(),
                tensor.bytes().size(), stream.get());
    }
    for (const Tensor& tensor : expected_)
      outputs_.push_back(reserve(tensor.bytes().size(), byte_size(tensor.dtype(), skew)));
    arena_ = reserve(arena_size_, 0);
  }

  /// Moves one input to an address that is no multiple of 16.
  void misalign(size_t input) {
    const Tensor& tensor = sample_.inputs[input];
    inputs_[input] = reserve(tensor.bytes().size(), byte_size(tensor.dtype(), 1));
    KILN_CUDA(cuMemcpyHtoDAsync, device_address(inputs_[input]), tensor.bytes().data(),
              tensor.bytes().size(), stream.get());
  }

  /// Gives each output that may update an input in place that input's memory. False if none may.
  bool share_caches() {
    const std::vector<std::optional<size_t>> updated = updated_inputs(*sample_.graph);
    for (size_t i = 0; i < updated.size(); ++i) {
      if (!updated[i] || sample_.inputs[*updated[i]].shape() != expected_[i].shape()) continue;
      outputs_[i] = const_cast<void*>(inputs_[*updated[i]]);
      shared_[i] = *updated[i];
    }
    return !shared_.empty();
  }

  Frame frame() const { return {inputs_, outputs_, arena_, stream.get(), launch}; }

  /// What is wrong with the outputs that `run` writes over NaNs.
  std::string check(const std::function<void()>& run) {
    KILN_CUDA(cuMemsetD8Async, device_address(arena_), 0xff, arena_size_, stream.get());
    for (size_t i = 0; i < outputs_.size(); ++i) {
      KILN_CUDA(cuMemsetD8Async, device_address(outputs_[i]), 0xff, expected_[i].bytes().size(),
                stream.get());
    }
    for (const auto& [output, input] : shared_) {
      const Bytes& old = sample_.inputs[input].bytes();
      KILN_CUDA(cuMemcpyHtoDAsync, device_address(outputs_[output]), old.data(), old.size(),
                stream.get());
    }
    run();
    std::vector<Tensor> actual;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Bytes& bytes = actual.emplace_back(expected_[i].dtype(), expected_[i].shape()).bytes();
      KILN_CUDA(cuMemcpyDtoHAsync, bytes.mutable_data(), device_address(outputs_[i]), bytes.size(),
                stream.get());
    }
    KILN_CUDA(cuStreamSynchronize, stream.get());
    return mismatch(expected_, actual, sample_.tolerance);
  }

  std::string check(Program& program) {
    return check([&] { program.run(frame()); });
  }

  std::string check(const CompiledTactics& tactics, int runs = 1) {
    Placement placement;
    plan.settle_weights({});
    plan.place(plan.arena(bindings), frame(), placement);
    Executable executable(environment, plan.plan(), tactics, plan.result_counts());
    executable.bind(bindings, placement);
    return check([&] {
      for (int run = 0; run < runs; ++run)
        executable.visit(false, [&](const auto& call, LaunchShape shape) {
          if (call.launch->takes_spare_blocks) shape.grid[0] += 2 * shape.cluster;
          call.enqueue(shape, stream.get());
        });
    });
  }

  std::unique_ptr<Program> program(const ProgramOptions& options) const {
    return module.program(sample_.bindings, options);
  }

  /// Round n has the n-th candidate of each step, or its last.
  std::vector<CompiledTactics> rounds(const TacticOptions& options, size_t most) const {
    std::vector<CompiledTactics> all;
    for (bool more = true; more && all.size() < most;) {
      more = false;
      CompiledTactics tactics;
      for (const Group& group : plan.plan().groups) {
        const GroupContext step{plan.plan(), group, options};
        const Candidates list = step.is_empty() ? Candidates() : candidates(step);
        more |= list.size() > all.size() + 1;
        tactics.push_back(
            list.empty()
                ? nullptr
                : compile_tactic(environment, list[std::min(all.size(), list.size() - 1)], {}));
      }
      all.push_back(tactics);
    }
    return all;
  }

  Environment environment;
  Weights weights;
  CudaModule module;
  const DevicePlan& plan;
  Bindings bindings;
  SharedStream stream;
  const LaunchOptions* launch = nullptr;  ///< Benches that share one stand for one context.

 private:
  /// With few multiprocessors, small problems reach the tactics and the loops of large ones.
  static Environment small_gpu(const Gpu& whole, bool tf32) {
    Gpu gpu = usable(whole);
    gpu.multiprocessors = std::min(gpu.multiprocessors, 8);
    const auto shared = std::make_shared<const Gpu>(gpu);
    return {shared,
            {.allocator = [shared](size_t size) { return allocate(shared, size); }, .tf32 = tf32},
            gpu.arch().pdl};
  }

  void* reserve(size_t size, size_t offset) {
    const size_t words = std::max<size_t>((size + offset + 3) / 4, 1);
    return static_cast<char*>(memory_.emplace_back(allocate(environment.gpu, 4 * words)).get()) +
           offset;
  }

  const Sample& sample_;
  std::vector<Tensor> expected_;
  /// A program may have another plan than the general one.
  size_t arena_size_ = std::max(plan.arena(bindings).size, program({})->arena_size());
  std::vector<DeviceMemory> memory_;
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
  std::map<size_t, size_t> shared_;  ///< The inputs whose memory outputs have.
  void* arena_ = nullptr;
};

inline std::string names_of(const CompiledTactics& tactics) {
  std::string names;
  for (const auto& tactic : tactics) names += tactic ? tactic->name + "; " : "";
  return names;
}

inline Sample sample_of(std::string_view name) {
  Sample sample;
  std::find_if(cases().begin(), cases().end(), [&](const Case& test) {
    return test.name == name;
  })->build(sample);
  return sample;
}

}  // namespace tk::cuda
