#pragma once

#include <gtest/gtest.h>

#include "base/error.h"
#include "base/tensor.h"
#include "cuda/driver/launch.h"
#include "cuda/driver/resources.h"
#include "cuda/jit/jit.h"
#include "emulator/emulator.h"
#include "eval/eval.h"
#include "ir/ops.h"

namespace tk::cuda {

enum class Target { emulator, gpu };

inline std::string name_of(const testing::TestParamInfo<Target>& info) {
  return info.param == Target::gpu ? "gpu" : "emulator";
}

/// The message of the error that `action` fails with, or nothing.
inline std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

inline testing::AssertionResult contains(const std::string& text, const std::string& part) {
  if (text.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "'" << part << "' is not in '" << text << "'";
}

/// A kernel whose body sees the pointers that it is launched with as `p[0]`, `p[1]` and so on.
inline KernelSource kernel_with(const std::string& body) {
  return {"test", R"(#include "ptx.cuh"
using namespace kiln;
struct Arguments { void* pointers[8]; };
extern "C" __global__ void test(const __grid_constant__ Arguments arguments) {
  void* const* p = arguments.pointers;
  [[maybe_unused]] const int i = blockIdx.x * blockDim.x + threadIdx.x;
)" + body + "\n}\n"};
}

/// What `enqueue` puts on `stream`, captured as a caller would.
class CapturedGraph {
 public:
  CapturedGraph(const std::shared_ptr<const Gpu>& gpu, CUstream stream,
                const std::function<void()>& enqueue) {
    KILN_CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
    enqueue();
    CUgraph graph = nullptr;
    KILN_CUDA(cuStreamEndCapture, stream, &graph);
    const auto owner = own(gpu, graph, &Driver::cuGraphDestroy);
    CUgraphExec executable = nullptr;
    KILN_CUDA(cuGraphInstantiate, &executable, graph, 0);
    executable_ = own(gpu, executable, &Driver::cuGraphExecDestroy);
  }

  void launch(CUstream stream) const { KILN_CUDA(cuGraphLaunch, executable_.get(), stream); }

 private:
  std::shared_ptr<CUgraphExec_st> executable_;
};

using Pointers = std::array<void*, 8>;

/// Opens the emulator or a GPU, and skips the test where there is no GPU.
class OnTarget : public testing::TestWithParam<Target> {
 protected:
  virtual Target target() const { return GetParam(); }

  void SetUp() override {
    if (target() == Target::emulator) {
      emulator::install();
      gpu = open_gpu();
    } else if (const std::string why = error_of([&] { gpu = open_gpu(); }); !why.empty()) {
      GTEST_SKIP() << "needs a GPU: " << why;
    }
    scope.emplace(*gpu);
    stream = create_stream(gpu);
  }

  void TearDown() override {
    buffers_.clear();
    stream.reset();
    scope.reset();
    emulator::uninstall();
  }

  /// Lives until the end of the test.
  void* buffer(size_t size) { return buffers_.emplace_back(allocate(gpu, size)).get(); }

  void* upload(const Tensor& tensor) {
    void* address = buffer((tensor.bytes().size() + 3) / 4 * 4);
    KILN_CUDA(cuMemcpyHtoDAsync, device_address(address), tensor.bytes().data(),
              tensor.bytes().size(), stream.get());
    return address;
  }

  Tensor download(const void* address, DType dtype, const Ints& shape) {
    Tensor tensor(dtype, shape);
    KILN_CUDA(cuMemcpyDtoHAsync, tensor.bytes().mutable_data(), device_address(address),
              tensor.bytes().size(), stream.get());
    KILN_CUDA(cuStreamSynchronize, stream.get());
    return tensor;
  }

  Ints integers(const void* address, int64_t count) {
    const Tensor tensor = download(address, DType::i32, {count});
    return {tensor.data<int32_t>(), tensor.data<int32_t>() + count};
  }

  void run(const std::string& body, const LaunchShape& shape, const Pointers& pointers) {
    const Kernel kernel = compile(gpu, kernel_with(body));
    launch(kernel.get(), shape, &pointers, stream.get());
    KILN_CUDA(cuStreamSynchronize, stream.get());
  }

  std::shared_ptr<const Gpu> gpu;
  std::optional<ContextScope> scope;
  SharedStream stream;

 private:
  std::vector<std::shared_ptr<void>> buffers_;
};

inline LaunchShape threads(unsigned count, unsigned blocks = 1, unsigned shared_size = 0) {
  return {.grid = {blocks, 1, 1}, .block = {count, 1, 1}, .shared_size = shared_size};
}

/// Small integers, whose sums of products are exact in float32.
inline Tensor small_integers(DType dtype, const Ints& shape, uint64_t seed) {
  Tensor tensor(dtype, shape);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    tensor.set_integer(i,
                       static_cast<int64_t>(hash_combine(seed, static_cast<uint64_t>(i)) % 5) - 2);
  }
  return tensor;
}

/// What the host's evaluator gives for the value that `build` makes of the inputs.
inline Tensor on_host(const std::vector<Tensor>& inputs,
                      const std::function<Value(const Values&)>& build) {
  Graph graph;
  for (const Tensor& input : inputs) {
    graph.add_input(str("x{}", graph.inputs().size()), {input.dtype(), to_shape(input.shape())});
  }
  graph.add_output("y", build(graph.inputs()));
  return evaluate(graph, inputs).at(0);
}

inline std::vector<double> reals(const Tensor& tensor) {
  std::vector<double> values(static_cast<size_t>(tensor.size()));
  for (size_t i = 0; i < values.size(); ++i) values[i] = tensor.real(static_cast<int64_t>(i));
  return values;
}

}  // namespace tk::cuda
