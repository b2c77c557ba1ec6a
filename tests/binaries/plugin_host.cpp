// A program for our own headers that loads a plugin library for TensorRT 10, under `kiln exec`. The
// loader binds the plugin's `getPluginRegistry` to our library, which came first.

#include "api/tensorrt_fixture.h"

namespace api_test {
namespace {

class PluginFor10 : public TensorRt {
 protected:
  static void SetUpTestSuite() { ASSERT_TRUE(getPluginRegistry()->loadLibrary(PLUGIN_LIBRARY)); }

  static void claim_version(int32_t version) {
    void* const library = dlopen(PLUGIN_LIBRARY, RTLD_NOW | RTLD_NOLOAD);
    reinterpret_cast<void (*)(int32_t)>(dlsym(library, "claim_version"))(version);
  }

  const std::string model = OnnxModel()
                                .input("x", OnnxModel::kFloat, {"batch", "2"})
                                .node("Twice", {"x"}, "y")
                                .output("y")
                                .bytes();
};

TEST_F(PluginFor10, RegistersLogsAndRuns) {
  claim_version(100300);
  load(model);
  EXPECT_EQ(run(*context, {1, 2, -3, 4}), (Floats{2, 4, -6, 8}));
  context.reset();
  EXPECT_TRUE(mentions(logger.warnings, {"attached", "configured", "detached"}));
}

TEST_F(PluginFor10, IsRefusedIfItIsForAnotherVersion) {
  claim_version(8601);
  EXPECT_FALSE(parse(model) && !build().empty());
  EXPECT_TRUE(logged({"plugin 'Twice'", "compiled for TensorRT 8.6", "recompile"}));
}

TEST_F(PluginFor10, ThisProgramKeepsItsOwnLayoutThroughTheirLibrary) {
  void* const library = dlopen("libnvinfer.so.10", RTLD_NOW);
  ASSERT_TRUE(library);
  const auto get = reinterpret_cast<void* (*)()>(dlsym(library, "getPluginRegistry"));
  EXPECT_EQ(get(), getPluginRegistry());
}

}  // namespace
}  // namespace api_test
