// The files in version_1/ stand for every engine that users have built. If a test here fails, mend
// the reader: never write the files again.

#include <cmath>
#include <map>

#include "base/file.h"
#include "runtime/harness.h"

namespace tk {
namespace {

using Expected = std::map<std::string, Reals>;

Context open(const std::string& name) {
  const Bytes bytes = read_file("tests/runtime/version_1/" + name + ".kiln");
  return Context(std::make_shared<Engine>(read_engine(bytes), open_cpu_device({.threads = 1})));
}

void expect_outputs(Context& context, const std::vector<Tensor>& inputs, const Expected& expected) {
  const std::vector<Tensor> outputs = run(context, inputs);
  ASSERT_EQ(outputs.size(), expected.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = context.engine().ports()[inputs.size() + i].name;
    const Reals& values = expected.at(name);
    ASSERT_EQ(outputs[i].size(), std::ssize(values)) << name;
    for (int64_t k = 0; k < outputs[i].size(); ++k) {
      EXPECT_NEAR(outputs[i].real(k), values[k], 1e-5) << name << "[" << k << "]";
    }
  }
}

TEST(Version1, Elementwise) {
  const double x = 0.75;
  const double y = 2.5;
  const int i = 12;
  const int j = 5;
  const double gelu_tanh = std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x));
  // clang-format off
  Expected expected = {
      {"neg", {-x}}, {"abs", {x}}, {"sign", {1}}, {"floor", {0}}, {"ceil", {1}}, {"round", {1}},
      {"exp", {std::exp(x)}}, {"log", {std::log(x)}}, {"log1p", {std::log1p(x)}},
      {"sqrt", {std::sqrt(x)}}, {"erf", {std::erf(x)}}, {"tanh", {std::tanh(x)}},
      {"sigmoid", {1 / (1 + std::exp(-x))}}, {"gelu", {x / 2 * (1 + std::erf(x / M_SQRT2))}},
      {"gelu_tanh", {x / 2 * (1 + gelu_tanh)}},
      {"sin", {std::sin(x)}}, {"cos", {std::cos(x)}}, {"tan", {std::tan(x)}},
      {"asin", {std::asin(x)}}, {"acos", {std::acos(x)}}, {"atan", {std::atan(x)}},
      {"sinh", {std::sinh(x)}}, {"cosh", {std::cosh(x)}},
      {"asinh", {std::asinh(x)}}, {"acosh", {std::acosh(y)}}, {"atanh", {std::atanh(x)}},
      {"is_nan", {0}}, {"add", {x + y}}, {"sub", {x - y}}, {"mul", {x * y}}, {"div", {x / y}},
      {"rem", {x}}, {"pow", {std::pow(x, y)}}, {"min", {x}}, {"max", {y}},
      {"equal", {0}}, {"less", {1}}, {"less_equal", {1}}, {"select", {y}},
      {"bit_not", {~i}}, {"bit_and", {i & j}}, {"bit_or", {i | j}}, {"bit_xor", {i ^ j}},
      {"shift_left", {i << j}}, {"shift_right", {i >> j}}, {"bitcast", {0x40200000}},
  };
  // A weight of each type, which holds 1.
  for (const char* type : {
           "float64", "float32", "float16", "bfloat16", "float8e4m3fn", "float8e4m3fnuz",
           "float8e5m2", "float8e5m2fnuz", "float8e8m0", "float4e2m1", "int64", "int32", "int16",
           "int8", "int4", "int2", "uint64", "uint32", "uint16", "uint8", "uint4", "uint2", "bool"}) {
    expected[type] = {1};
  }
  // clang-format on
  Context context = open("elementwise");
  expect_outputs(context, {floats({}, {x}), floats({}, {y})}, expected);
}

TEST(Version1, MovementAndContractions) {
  Context context = open("movement");
  expect_outputs(context, {floats({2, 3}, {1, 2, 3, 6, 4, 6})},
                 {{"dims", {11, 1, 1, 2, 3, 1, 0, 2}},
                  {"iota", {0, 0, 1, 1}},
                  {"transpose", {1, 6, 2, 4, 3, 6}},
                  {"expand", {1, 1, 6, 6}},
                  {"slice", {3, 1, 6, 6}},
                  {"concat", {1, 2, 3, 9}},
                  {"pad", {7, 1, 2, 3, 7, 7}},
                  {"gather", {3, 1, 6, 6}},
                  {"sum", {6, 16}},
                  {"mean", {2, 16.0 / 3}},
                  {"prod", {6, 144}},
                  {"min", {1, 4}},
                  {"max", {3, 6}},
                  {"arg_reduce", {2, 2}},
                  {"scan", {1, 3, 6, 6, 10, 16}},
                  {"softmax", {1.0 / 6, 2.0 / 6, 3.0 / 6}},
                  {"normalize", {-0.5, 0, 0.5}},
                  {"sort", {2, 1, 0, 2}},
                  {"scatter", {1, 2, 33}},
                  {"compact", {1, 2}},
                  {"suppress", {1, 0, 1}},
                  {"matmul", {14, 32, 32, 88}},
                  {"conv", {20, 31}},
                  {"conv_transpose", {10, 2, 20, 3, 30}},
                  {"pool", {1.5, 3}},
                  {"attention", {1, 9.0 / 5, 98.0 / 36}}});
  EXPECT_REFUSED(run(context, {ones({4, 3})}), "'all' (Custom): 4 rows are not fewer than 3");
  EXPECT_REFUSED(run(context, {ones({9, 10})}), "must be from 1 to 8");
}

TEST(Version1, ControlFlow) {
  Context context = open("control_flow");
  expect_outputs(context, {Tensor::of_integers(DType::i64, {1}, {6})},
                 {{"odd", {1, 3, 5}}, {"squares", {0, 1, 4, 9, 16, 25}}});
  EXPECT_REFUSED(run(context, {Tensor::of_integers(DType::i64, {1}, {11})}), "from 0 to 10");
}

}  // namespace
}  // namespace tk
