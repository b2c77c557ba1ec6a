#include <filesystem>
#include <thread>

#include "api/environment.h"
#include "api/models.h"
#include "kiln/benchmark.h"
#include "kiln/build.h"
#include "kiln/describe.h"
#include "kiln/kiln.h"
#include "kiln/tensor_file.h"

namespace api_test {
namespace {

using kiln::DataType;
using kiln::ErrorCode;
using kiln::Tensor;

kiln::Model model_of(const std::string& bytes) { return {bytes.data(), bytes.size()}; }

/// The defaults, but nothing goes to the user's cache folder.
kiln::Options options() {
  kiln::Options result;
  result.cache_folder = "";
  return result;
}

kiln::Session open(const std::string& bytes, const kiln::Options& chosen = options()) {
  return *kiln::Session::open(model_of(bytes), chosen);
}

kiln::Tensors dense_inputs() { return {{"x", Tensor({2, 2}, kDenseInput)}}; }

Floats first_output(const kiln::Result<kiln::Tensors>& outputs) {
  return *outputs->at(0).tensor.values<float>();
}

template <class T>
testing::AssertionResult fails(const kiln::Result<T>& result, ErrorCode code,
                               std::initializer_list<const char*> parts) {
  if (result) return testing::AssertionFailure() << "it succeeded";
  if (result.error().code() != code) {
    return testing::AssertionFailure() << "another code: " << result.error().message();
  }
  return mentions(result.error().message(), parts);
}

TEST(HostTensor, GivesItsElementsOnlyAsTheirOwnType) {
  const Tensor tensor({2}, std::vector<int16_t>{-3, 7});
  EXPECT_EQ(tensor.type(), DataType::int16);
  EXPECT_EQ(tensor.size(), 2);
  EXPECT_EQ(tensor.data<int16_t>()[0], -3);
  EXPECT_EQ(tensor.data<uint16_t>(), nullptr);
  EXPECT_EQ(*tensor.values<double>(), (std::vector<double>{-3, 7}));
  EXPECT_TRUE(Tensor({2}, std::vector<bool>{false, true}).data<bool>()[1]);
}

TEST(HostTensor, CastsToTypesThatTheLanguageLacks) {
  const Tensor half = *Tensor({2}, Floats{1, -2}).cast(DataType::float16);
  EXPECT_EQ(std::string(static_cast<const char*>(half.bytes()), half.byte_size()),
            std::string("\x00\x3c\x00\xc0", 4));
  const Tensor nibbles = *Tensor({3}, Ints{1, -1, 7}).cast(DataType::int4);
  EXPECT_EQ(std::string(static_cast<const char*>(nibbles.bytes()), nibbles.byte_size()),
            "\xf1\x07");
  EXPECT_EQ(*nibbles.values<int64_t>(), (Ints{1, -1, 7}));
}

TEST(HostTensor, RefusesWhatDoesNotAddUp) {
  EXPECT_EQ(Tensor({3}, Floats{1}).size(), 0);
  EXPECT_TRUE(fails(Tensor({3}, Floats{1}).values<float>(), ErrorCode::invalid_argument, {"12"}));
  EXPECT_TRUE(
      fails(Tensor::zeros(DataType::int8, {-1}), ErrorCode::invalid_argument, {"negative"}));
  EXPECT_TRUE(fails(Tensor::zeros(DataType{8}, {1}), ErrorCode::invalid_argument, {"8"}));
  EXPECT_TRUE(
      fails(Tensor::copy(DataType::int8, {1}, nullptr, 1), ErrorCode::invalid_argument, {"null"}));
  EXPECT_THROW(Tensor::zeros(DataType::int8, {-1}).value(), kiln::Error);
}

TEST(HostTensor, GoesThroughOnnxFiles) {
  // dims: 2, data_type: UINT8, name: "t", raw_data: 5 and 9.
  const std::string proto = "\x08\x02\x10\x02\x42\x01t\x4a\x02\x05\x09";
  const kiln::NamedTensor read = *kiln::read_onnx_tensor(TemporaryFile(proto).path());
  EXPECT_EQ(read.name, "t");
  EXPECT_EQ(read.tensor.type(), DataType::uint8);
  EXPECT_EQ(*read.tensor.values<int64_t>(), (Ints{5, 9}));

  const TemporaryFile written;
  ASSERT_TRUE(kiln::write_onnx_tensor(written.path(), read));
  EXPECT_EQ(*kiln::read_onnx_tensor(written.path())->tensor.values<int64_t>(), (Ints{5, 9}));
  const TemporaryFile cut(proto.substr(0, 10));
  EXPECT_TRUE(
      fails(kiln::read_onnx_tensor(cut.path()), ErrorCode::invalid_model, {cut.path().c_str()}));
}

TEST(RunOnnx, RunsBytesOrAFileInOneCall) {
  const auto outputs = kiln::run_onnx(model_of(dense_model()), dense_inputs(), options());
  EXPECT_EQ(first_output(outputs), kDenseOutput);
  EXPECT_EQ(kiln::find(*outputs, "y")->shape(), (Ints{2, 3}));
  EXPECT_EQ(kiln::find(*outputs, "x"), nullptr);
  const TemporaryFile file(dense_model());
  EXPECT_EQ(first_output(kiln::run_onnx(file.path(), dense_inputs(), options())), kDenseOutput);
}

TEST(RunOnnx, ZeroedNeedsShapesOnlyForDynamicInputs) {
  const auto zeroed = [](const std::string& model, const std::vector<kiln::NamedShape>& shapes) {
    return kiln::run_onnx_zeroed(model_of(model), shapes, options());
  };
  EXPECT_EQ(first_output(zeroed(dense_model("1"), {})), (Floats{1, 0, 0}));
  EXPECT_EQ(first_output(zeroed(dense_model(), {{"x", {2, 2}}})), (Floats{1, 0, 0, 1, 0, 0}));
  EXPECT_TRUE(fails(zeroed(dense_model(), {}), ErrorCode::invalid_argument, {"'x'", "batch"}));
  EXPECT_TRUE(fails(zeroed(dense_model(), {{"z", {1}}}), ErrorCode::invalid_argument, {"'z'"}));
}

TEST(RunOnnx, KeepsFloat64) {
  const Tensor one({1}, std::vector<double>{1}), tiny({1}, std::vector<double>{0x1p-50});
  const auto outputs =
      kiln::run_onnx(model_of(sum_model(OnnxModel::kDouble)), {{"b", tiny}, {"a", one}}, options());
  EXPECT_EQ(outputs->at(0).tensor.data<double>()[0], 1 + 0x1p-50);
}

TEST(RunOnnx, FindsExternalDataBesideTheModel) {
  const Floats values = {10, 20};
  const TemporaryFile data(std::string(reinterpret_cast<const char*>(values.data()), 8));
  const std::string bytes = OnnxModel()
                                .external_weights("w", {2}, data.name())
                                .node("Neg", {"w"}, "y")
                                .output("y")
                                .bytes();
  const TemporaryFile file(bytes);
  EXPECT_EQ(first_output(kiln::run_onnx(file.path(), {}, options())), (Floats{-10, -20}));
  const kiln::Model located(bytes.data(), bytes.size(), file.path());
  EXPECT_EQ(first_output(kiln::run_onnx(located, {}, options())), (Floats{-10, -20}));
  EXPECT_FALSE(kiln::run_onnx(model_of(bytes), {}, options()));
}

TEST(Session, ServesChangingShapesAndKeepsEarlierResults) {
  const kiln::Session session = open(dense_model());
  EXPECT_EQ(session.on_gpu(), kOnGpu);
  const auto earlier = session.run(dense_inputs());
  for (const int64_t rows : {1, 300, 0, 7, 7, 7}) {
    const auto outputs = session.run({{"x", Tensor({rows, 2}, Floats(2 * rows, 3))}});
    Floats expected;
    for (int64_t row = 0; row < rows; ++row) expected.insert(expected.end(), {4, 6, 0});
    EXPECT_EQ(outputs->at(0).tensor.shape(), (Ints{rows, 3}));
    EXPECT_EQ(first_output(outputs), expected);
  }
  EXPECT_EQ(first_output(earlier), kDenseOutput);
}

TEST(Session, GivesOutputsWhoseSizeDependsOnValues) {
  const kiln::Session nonzero = open(nonzero_model());
  EXPECT_EQ(first_output(nonzero.run({{"x", Tensor({4}, Floats{0, 5, 0, 6})}})), (Floats{1, 3}));
  EXPECT_EQ(nonzero.run({{"x", Tensor({4}, Floats(4))}})->at(0).tensor.shape(), (Ints{1, 0}));

  const auto grown =
      open(expand_model()).run({{"x", Tensor({1}, Floats{7})}, {"size", Tensor({2}, Ints{3, 2})}});
  EXPECT_EQ(grown->at(0).tensor.shape(), (Ints{3, 2}));
  EXPECT_EQ(first_output(grown), Floats(6, 7));
}

TEST(Session, NamesWhatIsWrongWithInputsAndStaysUsable) {
  const kiln::Session session = open(sum_model());
  const Tensor good({2}, Floats{1, 2});
  const auto refuses = [&](const kiln::Tensors& inputs, std::initializer_list<const char*> parts) {
    return fails(session.run(inputs), ErrorCode::invalid_argument, parts);
  };
  EXPECT_TRUE(refuses({{"a", good}, {"b", Tensor({2}, std::vector<double>{1, 2})}},
                      {"'b'", "float64", "float32"}));
  EXPECT_TRUE(refuses({{"a", good}}, {"'b'", "missing"}));
  EXPECT_TRUE(refuses({}, {"'a'", "'b'", "missing"}));
  EXPECT_TRUE(refuses({{"a", good}, {"y", good}}, {"no input 'y'", "'a', 'b'"}));
  EXPECT_TRUE(refuses({{"a", good}, {"a", good}}, {"'a'", "twice"}));
  EXPECT_TRUE(refuses({{"a", good}, {"b", Tensor({1, 2}, Floats(2))}}, {"'b'"}));
  EXPECT_TRUE(refuses({{"a", good}, {"b", Tensor({3}, Floats(3))}}, {"'a'", "'b'"}));
  EXPECT_TRUE(refuses({{"a", good}, {"b", Tensor({2}, Floats(3))}}, {"'b'", "12"}));
  EXPECT_EQ(first_output(session.run({{"a", good}, {"b", good}})), (Floats{2, 4}));
}

TEST(Session, TakesDataThatIsNotAligned) {
  std::string shifted(1 + 4 * kDenseInput.size(), 0);
  std::memcpy(&shifted[1], kDenseInput.data(), shifted.size() - 1);
  const Tensor x = Tensor::view(DataType::float32, {2, 2}, &shifted[1], shifted.size() - 1);
  EXPECT_EQ(first_output(open(dense_model()).run({{"x", x}})), kDenseOutput);
}

TEST(Session, NamesWhatIsWrongWithAModel) {
  EXPECT_TRUE(fails(kiln::Session::open("no such.onnx"), ErrorCode::io, {"no such.onnx"}));
  const TemporaryFile cut(dense_model().substr(0, 40));
  EXPECT_TRUE(
      fails(kiln::Session::open(cut.path()), ErrorCode::invalid_model, {cut.path().c_str()}));
  EXPECT_TRUE(
      fails(kiln::Session::open(model_of("ftrt and so on")), ErrorCode::unsupported, {"NVIDIA"}));
  EXPECT_TRUE(fails(kiln::Session::open(dense_model()), ErrorCode::invalid_argument, {"pointer"}));
  EXPECT_TRUE(fails(kiln::Session::open({nullptr, 9}), ErrorCode::invalid_argument, {"null"}));
}

TEST(Session, KeepsInputsWithinTheirRanges) {
  kiln::Options ranged = options();
  ranged.shapes = {{"x", {1, 2}, {2, 2}, {4, 2}}};
  const kiln::Session session = open(dense_model(), ranged);
  EXPECT_EQ(first_output(session.run(dense_inputs())), kDenseOutput);
  EXPECT_TRUE(fails(session.run({{"x", Tensor({5, 2}, Floats(10))}}), ErrorCode::invalid_argument,
                    {"'x'", "5", "4"}));
}

TEST(Session, LowersPrecisionOnlyWhenAsked) {
  // 1 + 2^-9 + 2^-13 is exact in float32, loses the last part in float16, and both in bfloat16.
  const float q = 1 + 0x1p-9F + 0x1p-13F;
  const auto doubled = [&](bool fp16, bool bf16) {
    kiln::Options chosen = options();
    chosen.tf32 = false;
    chosen.fp16 = fp16;
    chosen.bf16 = bf16;
    return kiln::run_onnx(model_of(dense_model()), {{"x", Tensor({1, 2}, Floats{0, q})}}, chosen);
  };
  EXPECT_EQ(first_output(doubled(false, false))[1], 2 * q);
  EXPECT_EQ(first_output(doubled(true, false))[1], 2 + 0x1p-8F);
  EXPECT_EQ(first_output(doubled(false, true))[1], 2);
  EXPECT_TRUE(fails(doubled(true, true), ErrorCode::invalid_argument, {"fp16", "bf16"}));
}

TEST(Session, ChoosesTheDeviceByOptionAndThenByVariable) {
  const std::string model = dense_model();
  kiln::Options chosen = options();
  const ScopedVariable variable("KILN_DEVICE", "tpu");
  EXPECT_TRUE(fails(kiln::Session::open(model_of(model), chosen), ErrorCode::invalid_argument,
                    {"KILN_DEVICE", "'tpu'"}));
  chosen.device = "cpu";
  EXPECT_FALSE(open(model, chosen).on_gpu());
  for (const char* name : {"cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999", "CPU"}) {
    chosen.device = name;
    EXPECT_TRUE(
        fails(kiln::Session::open(model_of(model), chosen), ErrorCode::invalid_argument, {name}));
  }
  chosen.device = "cuda:999";
  EXPECT_TRUE(fails(kiln::Session::open(model_of(model), chosen), ErrorCode::device, {}));
}

TEST(Session, AutoSaysOnceThatItFellBack) {
  static Names warnings;  // Once in a process, however often the test is repeated.
  kiln::Options chosen = options();
  chosen.device = "auto";
  chosen.log = [](kiln::Severity severity, const std::string& message) {
    if (severity == kiln::Severity::warning) warnings.push_back(message);
  };
  open(dense_model(), chosen);
  if (open(dense_model(), chosen).on_gpu()) GTEST_SKIP() << "there is a GPU";
  ASSERT_EQ(warnings.size(), 1);
  chosen.device = "cuda";
  const auto refused = kiln::Session::open(model_of(dense_model()), chosen);
  EXPECT_EQ(warnings[0], "running on the CPU: " + refused.error().message());
}

TEST(Session, KeepsKernelsInTheUsersCacheFolder) {
  if (!kOnGpu) GTEST_SKIP() << "needs KILN_DEVICE=cuda";
  const TemporaryFile unique;
  const std::string folder = unique.path() + " cache";
  const ScopedVariable variable("XDG_CACHE_HOME", folder), restored("KILN_CACHE_DIR", "");
  unsetenv("KILN_CACHE_DIR");
  EXPECT_EQ(first_output(open(dense_model()).run(dense_inputs())), kDenseOutput);
  EXPECT_FALSE(std::filesystem::exists(folder));
  for (int visit = 0; visit < 2; ++visit) {
    EXPECT_EQ(first_output(open(dense_model(), {}).run(dense_inputs())), kDenseOutput);
    EXPECT_FALSE(std::filesystem::is_empty(folder + "/tensorkiln"));
  }
  std::filesystem::remove_all(folder);
}

TEST(Session, RunsAsynchronouslyFromManyThreads) {
  constexpr int kThreads = 4, kRuns = 8;
  std::vector<std::future<kiln::Result<kiln::Tensors>>> futures(kThreads * kRuns);
  {
    const kiln::Session session = open(sum_model());
    std::vector<std::thread> threads;
    for (int first = 0; first < kThreads * kRuns; first += kRuns) {
      threads.emplace_back([&, first] {
        for (int i = first; i < first + kRuns; ++i) {
          const Tensor x({i}, Floats(i, static_cast<float>(i)));
          futures[i] = session.run_async({{"a", x}, {"b", x}});
          EXPECT_EQ(first_output(session.run({{"a", x}, {"b", x}})), Floats(i, 2.0F * i));
        }
      });
    }
    for (std::thread& thread : threads) thread.join();
    EXPECT_TRUE(fails(session.run_async({}).get(), ErrorCode::invalid_argument, {"missing"}));
  }
  for (int i = 0; i < kThreads * kRuns; ++i) {
    EXPECT_EQ(first_output(futures[i].get()), Floats(i, 2.0F * i));
  }
}

TEST(Build, GivesAnEngineThatRunsFromBytesOrAFile) {
  std::vector<std::byte> engine = *kiln::build(model_of(dense_model()));
  const TemporaryFile file;
  EXPECT_EQ(*kiln::build_to_file(model_of(dense_model()), file.path()), engine.size());
  EXPECT_EQ(file.contents(), std::string(reinterpret_cast<char*>(engine.data()), engine.size()));
  EXPECT_EQ(first_output(kiln::run_onnx(file.path(), dense_inputs(), options())), kDenseOutput);

  const kiln::Session session = *kiln::Session::open({engine.data(), engine.size()}, options());
  std::fill(engine.begin(), engine.end(), std::byte{0});
  EXPECT_EQ(first_output(session.run(dense_inputs())), kDenseOutput);

  kiln::Options half = options();
  half.fp16 = true;
  EXPECT_TRUE(fails(kiln::Session::open(file.path(), half), ErrorCode::invalid_argument, {"fp16"}));
  EXPECT_TRUE(fails(kiln::build(file.path()), ErrorCode::invalid_argument, {"built engine"}));
}

TEST(Build, LeavesTheOldFileWholeWhenItIsCancelled) {
  const TemporaryFile file("old");
  kiln::Options cancelling;
  cancelling.progress = [](const std::string&, int done, int) { return done == 0; };
  EXPECT_TRUE(fails(kiln::build_to_file(model_of(dense_model()), file.path(), cancelling),
                    ErrorCode::cancelled, {}));
  EXPECT_EQ(file.contents(), "old");
}

TEST(Describe, ListsTensorsProfilesAndLayers) {
  kiln::Options ranged = options();
  ranged.shapes = {{"x", {1, 2}, {2, 2}, {64, 2}}};
  const kiln::Description bounded = *kiln::describe(model_of(gram_model()), ranged);
  EXPECT_FALSE(bounded.from_engine);
  EXPECT_EQ(bounded.inputs.at(0).shape, (Ints{-1, 2}));
  EXPECT_EQ(bounded.outputs.at(0).dimensions, (Names{"n", "2"}));
  EXPECT_EQ(bounded.profiles.at(0).at(0).max, (Ints{64, 2}));
  EXPECT_GE(bounded.activation_bytes.value(), 64 * 64 * 4);
  EXPECT_EQ(bounded.layers.back().nodes.back(), "y_node");

  const kiln::Description open_ended = *kiln::describe(open(gram_model()));
  EXPECT_EQ(open_ended.profiles.at(0).at(0).max, (Ints{-1, 2}));
  EXPECT_FALSE(open_ended.activation_bytes);
}

TEST(Benchmark, TimesEachRunAndGivesTheOutputsToCheck) {
  const kiln::Session session = open(gram_model());
  const kiln::Tensors inputs = {{"x", Tensor({2, 2}, kGramInput)}};
  kiln::BenchmarkOptions chosen;
  chosen.runs = 5;
  chosen.layers = true;
  const kiln::Benchmark result = *kiln::benchmark(session, inputs, chosen);
  EXPECT_EQ(result.run_ms.size(), 5);
  EXPECT_EQ(first_output(result.outputs), kGramOutput);
  EXPECT_EQ(result.io_bytes, 32);
  EXPECT_GE(result.activation_bytes, 16);
  ASSERT_GE(result.layers.size(), 2);
  EXPECT_NE(result.layers.back().layer.tactic, "");

  chosen.runs = 0;
  EXPECT_TRUE(
      fails(kiln::benchmark(session, inputs, chosen), ErrorCode::invalid_argument, {"run"}));
}

TEST(Benchmark, TunesAModelThatWaitsForItsData) {
  const kiln::Session session = open(nonzero_model());
  const kiln::Tensors inputs = {{"x", Tensor({4}, Floats{1, 0, 1, 1})}};
  ASSERT_TRUE(session.tune(inputs));
  EXPECT_EQ(first_output(kiln::benchmark(session, inputs)->outputs), (Floats{0, 2, 3}));
}

}  // namespace
}  // namespace api_test
