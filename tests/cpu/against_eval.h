#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <random>

#include "base/text.h"
#include "cpu/cpu_device.h"
#include "eval/eval.h"
#include "ir/ops.h"

namespace tk {

/// Builds a graph, and compares what the CPU device makes of it with `evaluate`.
class AgainstEval : public testing::Test {
 protected:
  int64_t below(int64_t limit) { return static_cast<int64_t>(random() % limit); }

  /// Multiples of 1/8 from -2 to 2, whose sums of products are exact in any order.
  Tensor noise(const Ints& shape, DType type = DType::f32) {
    Tensor tensor(type, shape);
    for (int64_t i = 0; i < tensor.size(); ++i) {
      const auto eighths = static_cast<double>(below(33) - 16);
      tensor.set_real(i, type == DType::boolean ? eighths > 0 : eighths / (is_float(type) ? 8 : 1));
    }
    return tensor;
  }
  Value weight(const Ints& shape, DType type = DType::f32) {
    return constant(*graph, noise(shape, type));
  }
  Value input(const Tensor& tensor, const Shape& shape) {
    inputs.push_back(tensor);
    return graph->add_input(str("x{}", inputs.size()), {tensor.dtype(), shape});
  }
  Value input(const Tensor& tensor) { return input(tensor, to_shape(tensor.shape())); }
  Value input(const Shape& shape, DType type = DType::f32) {
    return input(noise(bindings.evaluate(shape), type), shape);
  }
  /// A size that the graph knows only as a symbol.
  Dim size(int64_t value, Range range = {}) {
    const Dim symbol = graph->new_symbol(str("n{}", graph->symbols().size()), range);
    bindings.bind(*symbol.symbol_id(), value);
    return symbol;
  }
  void output(Value value) { graph->add_output(str("y{}", graph->outputs().size()), value); }

  /// Runs with a poisoned arena, and checks that nothing is written past it or past an output.
  std::vector<Tensor> run(Program& program) const {
    constexpr size_t kGuard = 256;
    std::vector<Bytes> blocks;
    const auto guarded = [&](size_t size) {
      const DeviceMemory memory = device->allocate(size + kGuard);
      std::memset(memory.get(), 0xff, size + kGuard);
      return blocks.emplace_back(memory, memory.get(), size + kGuard).slice(0, size);
    };
    std::vector<const void*> sources;
    for (const Tensor& tensor : inputs) {
      sources.push_back(tensor.size() == 0 ? nullptr : tensor.bytes().data());
    }
    std::vector<Tensor> results;
    std::vector<void*> targets;
    for (const Output& output : graph->outputs()) {
      const DType type = output.value.dtype();
      const Ints shape = bindings.evaluate(output.value.shape());
      results.emplace_back(type, shape, guarded(byte_size(type, element_count(shape))));
      targets.push_back(results.back().size() == 0 ? nullptr : results.back().data<void>());
    }
    program.run({sources, targets, guarded(program.arena_size()).mutable_data()});
    for (const Bytes& block : blocks) {
      EXPECT_EQ(block.view().substr(block.size() - kGuard), std::string(kGuard, '\xff'));
    }
    return results;
  }

  /// Within `tolerance` of the greater of `floor` and the expected magnitude.
  testing::AssertionResult agrees(double tolerance = 0, double floor = 1) {
    return agrees_with(graph, tolerance, floor);
  }

  /// The same where the device runs a rewritten graph.
  testing::AssertionResult agrees_with(std::shared_ptr<const Graph> rewritten, double tolerance,
                                       double floor = 1) {
    module = device->load(std::move(rewritten));
    program = module->program(bindings, {});
    const std::vector<Tensor> actual = run(*program);
    const std::vector<Tensor> expected = evaluate(*graph, inputs);
    for (size_t port = 0; port < actual.size(); ++port) {
      for (int64_t i = 0; i < actual[port].size(); ++i) {
        const double a = actual[port].real(i);
        const double e = expected[port].real(i);
        const bool close =
            std::isfinite(e) && std::abs(a - e) <= tolerance * std::max(floor, std::abs(e));
        if (close || a == e || (std::isnan(a) && std::isnan(e))) continue;
        return testing::AssertionFailure()
               << str("y{}[{}] is {}, not {}, in\n{}", port, i, a, e, *graph);
      }
    }
    return testing::AssertionSuccess();
  }

  /// The layers of the last program.
  std::string layers() const {
    std::vector<std::string> names;
    for (const Layer& layer : program->layers()) names.push_back(layer.name);
    return join(names, " ");
  }

  void start_over() {
    graph = std::make_shared<Graph>();
    inputs.clear();
    bindings = {};
  }

  /// --gtest_random_seed gives other cases.
  std::mt19937 random{static_cast<unsigned>(GTEST_FLAG_GET(random_seed))};
  std::shared_ptr<Device> device = open_cpu_device({.threads = 3});
  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  std::vector<Tensor> inputs;
  Bindings bindings;
  std::unique_ptr<Module> module;
  std::unique_ptr<Program> program;
};

}  // namespace tk
