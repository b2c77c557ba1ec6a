#pragma once

#include "NvInferPlugin.h"
#include "api/tensorrt_fixture.h"
#include "plugins/scripted_plugin.h"

namespace plugin_test {

using namespace api_test;

/// Protobuf for the attributes of a node. Each number and length is under 128.
namespace attribute {

inline std::string bytes(char tag, const std::string& data) {
  return std::string{static_cast<char>(tag << 3 | 2), static_cast<char>(data.size())} + data;
}
inline std::string named(const char* name, const std::string& value) {
  return bytes(5, bytes(1, name) + value);
}
inline std::string integer(const char* name, char value) { return named(name, {3 << 3, value}); }
inline std::string integers(const char* name, const std::string& values) {
  return named(name, bytes(8, values));
}
inline std::string text(const char* name, const std::string& value) {
  return named(name, bytes(4, value));
}

}  // namespace attribute

/// y = -op(relu(x)), for rows of two floats.
inline std::string around(const char* op_type, const std::string& attributes = "",
                          const char* batch = "batch") {
  return OnnxModel()
      .input("x", OnnxModel::kFloat, {batch, "2"})
      .node("Relu", {"x"}, "positive")
      .node(op_type, {"positive"}, "turned", attributes)
      .node("Neg", {"turned"}, "y")
      .output("y")
      .bytes();
}
inline const Floats kRows = {1, -2, 3, 4};
inline const Floats kByOne = {0, -3, -4, -1};
inline const Floats kByTwo = {-3, -4, -1, 0};

/// Declared before the objects of the API, so that it outlives them.
struct Scripting {
  ~Scripting() { EXPECT_EQ(script.alive, 0); }
  Script script;
  ScriptedCreator creator{script, !kOnGpu};
};

/// With "Rotate" registered for the device under test.
class Plugins : protected Scripting, public TensorRt {
 protected:
  void SetUp() override { ASSERT_TRUE(getPluginRegistry()->registerCreator(creator, "")); }
  ~Plugins() override { getPluginRegistry()->deregisterCreator(creator); }

  /// A layer on the input "x", whose first output is "y".
  IPluginV3Layer* add_plugin(const Dims& shape, std::vector<ITensor*> shape_inputs = {}) {
    ITensor* const x = network->addInput("x", DataType::kFLOAT, shape);
    Scripted plugin(script, 1);
    IPluginV3Layer* const layer = network->addPluginV3(
        &x, 1, shape_inputs.data(), static_cast<int32_t>(shape_inputs.size()), plugin);
    layer->getOutput(0)->setName("y");
    network->markOutput(*layer->getOutput(0));
    return layer;
  }

  /// The elements of "y". Empty if the run fails.
  Floats run_on(const Dims& shape, const Floats& values) {
    context->setInputShape("x", shape);
    const Buffer x(values), y(static_cast<size_t>(context->getMaxOutputSize("y")));
    context->setTensorAddress("x", x.get());
    context->setTensorAddress("y", y.get());
    return context->enqueueV3(nullptr) ? y.read(volume(context->getTensorShape("y"))) : Floats();
  }

  bool reload(const std::string& plan) {
    context.reset();
    engine = own(runtime->deserializeCudaEngine(plan.data(), plan.size()));
    if (engine) context = own(engine->createExecutionContext());
    return context != nullptr;
  }
};

}  // namespace plugin_test
