#pragma once

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>

#include "api/tensorrt_fixture.h"

namespace api_test {

inline Dims dims(const Ints& values) {
  Dims result = {static_cast<int32_t>(values.size()), {}};
  std::copy(values.begin(), values.end(), result.d);
  return result;
}

inline size_t volume(const Ints& shape) {
  size_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

/// 1, 2, 3 and so on.
inline Floats counting(size_t count) {
  Floats values;
  while (values.size() < count) values.push_back(static_cast<float>(values.size() + 1));
  return values;
}

/// Between -1 and 1, in no simple order.
inline Floats scattered(size_t count, float phase) {
  Floats values = counting(count);
  for (float& value : values) value = std::sin(value * value + phase);
  return values;
}

/// Puts a network together with the values of its inputs, and with what its results must be.
class Layers : public TensorRt {
 protected:
  /// An input, so that the layers run on the device and are not folded.
  ITensor& given(const Ints& shape, const Floats& values, DataType type = DataType::kFLOAT) {
    const std::string name = "input " + std::to_string(inputs.size());
    inputs.emplace(name, values);
    ITensor& input = *network->addInput(name.c_str(), DataType::kFLOAT, dims(shape));
    return type == DataType::kFLOAT ? input : out(network->addCast(input, type));
  }
  ITensor& counted(const Ints& shape) { return given(shape, counting(volume(shape))); }
  ITensor& integers(const Ints& shape, const Floats& values) {
    return given(shape, values, DataType::kINT32);
  }

  Weights weights(const Floats& values) {
    return {DataType::kFLOAT, kept_.emplace_back(values).data(),
            static_cast<int64_t>(values.size())};
  }
  ITensor& constant(const Ints& shape, const Floats& values, DataType type = DataType::kFLOAT) {
    ITensor& tensor = out(network->addConstant(dims(shape), weights(values)));
    return type == DataType::kFLOAT ? tensor : out(network->addCast(tensor, type));
  }
  ITensor& index(float value) { return constant({}, {value}, DataType::kINT32); }
  ITensor& indices(const Floats& values) {
    return constant({static_cast<int64_t>(values.size())}, values, DataType::kINT32);
  }
  ITensor& apply(ElementWiseOperation op, ITensor& a, ITensor& b) {
    return out(network->addElementWise(a, b, op));
  }

  template <class Layer>
  ITensor& out(Layer* layer, int32_t output = 0) {
    if (layer == nullptr) throw std::runtime_error(logger.errors);
    return *layer->getOutput(output);
  }

  /// For `check`. The inferred shape must agree too, where it is known.
  void expect(ITensor& tensor, const Ints& shape, const Floats& values,
              int line = __builtin_LINE()) {
    Ints inferred = sizes(tensor.getDimensions());
    for (size_t i = 0; i < std::min(inferred.size(), shape.size()); ++i) {
      if (inferred[i] == -1) inferred[i] = shape[i];
    }
    EXPECT_EQ(inferred, shape) << "line " << line;
    ITensor& result = out(network->addCast(tensor, DataType::kFLOAT));
    network->markOutput(result);
    expected_.push_back({result.getName(), shape, values, line});
  }
  void expect(ILayer* layer, const Ints& shape, const Floats& values, int line = __builtin_LINE()) {
    expect(out(layer), shape, values, line);
  }

  struct Result final : IOutputAllocator {
    void* reallocateOutputAsync(const char*, void*, uint64_t size, uint64_t,
                                cudaStream_t) noexcept override {
      return buffer.emplace(size).get();
    }
    void notifyShape(const char*, const Dims& given) noexcept override { shape = sizes(given); }
    Floats values() const { return buffer ? buffer->read(volume(shape)) : Floats(); }

    std::optional<Buffer> buffer;
    Ints shape;
  };

  /// Runs the engine on `inputs`, and fills `results`.
  bool infer() {
    std::deque<Buffer> buffers;
    for (const auto& [name, values] : inputs) {
      context->setTensorAddress(name.c_str(), buffers.emplace_back(values).get());
    }
    for (int32_t i = 0; i < network->getNbOutputs(); ++i) {
      const char* const name = network->getOutput(i)->getName();
      context->setOutputAllocator(name, &results[name]);
    }
    const bool has_run = context->enqueueV3(nullptr);
    if (!buffers.empty()) buffers[0].read(1);  // Waits for the run.
    return has_run;
  }

  /// Builds and runs the network, and compares the results with what is expected.
  void check() {
    load();
    ASSERT_TRUE(infer());
    for (const auto& [name, shape, values, line] : expected_) {
      ASSERT_EQ(results[name].shape, shape) << "line " << line;
      const Floats actual = results[name].values();
      ASSERT_EQ(actual.size(), values.size()) << "line " << line;
      for (size_t i = 0; i < values.size(); ++i) {
        EXPECT_NEAR(actual[i], values[i], 1e-5 * (1 + std::abs(values[i])))
            << "element " << i << ", line " << line;
      }
    }
  }

  void SetUp() override { config->clearFlag(BuilderFlag::kTF32); }

  std::map<std::string, Floats> inputs;
  std::map<std::string, Result> results;

 private:
  struct Expected {
    std::string name;
    Ints shape;
    Floats values;
    int line;
  };
  std::deque<Floats> kept_;
  std::vector<Expected> expected_;
};

}  // namespace api_test
