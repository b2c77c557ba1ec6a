// The functions of scalar.cuh and ptx.cuh, against the host's evaluator.

#include <cmath>
#include <limits>

#include "base/element.h"
#include "cuda_driver/gpu_fixture.h"

namespace tk::cuda {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr auto kDeviceNames = std::to_array<const char*>(
    {"f64",    "f32",    "f16", "bf16", "f8e4m3fn", "f8e4m3fnuz", "f8e5m2", "f8e5m2fnuz",
     "f8e8m0", "f4e2m1", "i64", "i32",  "i16",      "i8",         "i4",     "i2",
     "u64",    "u32",    "u16", "u8",   "u4",       "u2",         "boolean"});

const char* device_name(DType dtype) { return kDeviceNames.at(static_cast<size_t>(dtype)); }

std::vector<DType> all_types() {
  std::vector<DType> types(kDeviceNames.size());
  for (size_t i = 0; i < types.size(); ++i) types[i] = static_cast<DType>(i);
  return types;
}

Tensor of_bits(DType dtype, const std::vector<uint64_t>& codes) {
  Tensor tensor(dtype, {std::ssize(codes)});
  for (int64_t i = 0; i < tensor.size(); ++i) {
    write_bits(tensor.bytes().mutable_data(), bit_width(dtype), i, codes[static_cast<size_t>(i)]);
  }
  return tensor;
}

/// Every code of a byte or less. For a wider type, what lies on, just under and just over the
/// powers of two and the ties of every narrower format.
Tensor hard_cases(DType dtype) {
  std::vector<uint64_t> codes;
  if (bit_width(dtype) <= 8) {
    const uint64_t count = dtype == DType::boolean ? 2 : 1U << bit_width(dtype);
    while (codes.size() < count) codes.push_back(codes.size());
    return of_bits(dtype, codes);
  }
  std::vector<double> reals = {0, kInfinity, std::nan(""), 448, 464, 248, 61440, 65520,
                               5, 7,         127.5};
  for (const int exponent :
       {-149, -133, -127, -126, -25, -24, -18, -17, -16, -14, -11, -10, -9, -7, -6,  -2, -1,
        0,    1,    2,    3,    7,   8,   15,  16,  24,  31,  32,  62,  63, 64, 127, 128}) {
    for (const double mantissa : {1.0, 1.5, 1.25, 1.125, 1.0625, 1.1875, 1 + 0x1p-8, 1 + 0x1p-11}) {
      reals.push_back(std::ldexp(mantissa, exponent));
    }
  }
  for (const double real : reals) {
    for (const uint64_t code : {from_real(dtype, real), from_real(dtype, -real)}) {
      codes.insert(codes.end(), {code - 1, code, code + 1});
    }
  }
  return of_bits(dtype, codes);
}

/// All pairs of a few ordinary and extreme values.
std::array<Tensor, 2> operand_pairs(DType dtype) {
  std::vector<uint64_t> values;
  for (const double real : {0.0, 1.0, -1.0, 2.0, -3.0, 0.5, -2.5, 0.3, 7.0, 8.0, 31.0, 32.0, 64.0,
                            -20.25, kInfinity, -kInfinity, std::nan("")}) {
    values.push_back(from_real(dtype, real));
  }
  std::vector<uint64_t> first;
  std::vector<uint64_t> second;
  for (const uint64_t value : values) {
    first.insert(first.end(), values.size(), value);
    second.insert(second.end(), values.begin(), values.end());
  }
  return {of_bits(dtype, first), of_bits(dtype, second)};
}

struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

/// A device expression of `a` and `b`, and what it must give. With no tolerance, to the bit.
struct Check {
  std::string expression;
  Tensor expected;
  std::optional<Tolerance> tolerance;
};

bool matches(const Tensor& actual, const Check& check, int64_t i) {
  const double want = check.expected.real(i);
  const double got = actual.real(i);
  if (std::isnan(want)) return std::isnan(got);
  if (check.tolerance && is_float(actual.dtype())) {
    const auto [relative, absolute] = *check.tolerance;
    return std::isinf(want) ? got == want
                            : std::abs(got - want) <= relative * std::abs(want) + absolute;
  }
  const int width = bit_width(actual.dtype());
  return read_bits(actual.bytes().data(), width, i) ==
         read_bits(check.expected.bytes().data(), width, i);
}

bool accepts(Op op, DType dtype) {
  if (op == Op::check_index) return false;  // It is no function of values alone.
  if (op == Op::bit_not || op >= Op::bit_and) {
    return is_integer(dtype) || (dtype == DType::boolean && op < Op::shift_left);
  }
  if (op >= Op::floor && op <= Op::is_nan) return is_float(dtype);
  return dtype != DType::boolean || op >= Op::min;
}

/// Checks on the same operands. They share a kernel, since compiling is what takes the time.
struct Batch {
  Tensor a, b;
  std::vector<Check> checks;

  /// Bytes between the results of one check and the next.
  size_t stride() const { return 8 * static_cast<size_t>(a.size()); }
};

KernelSource source_of(const Batch& batch) {
  std::string body =
      str("if (i >= {0}) return;\n"
          "const auto a = load<1>((const {1}*)p[0], i)[0];\n"
          "[[maybe_unused]] const auto b = load<1>((const {1}*)p[1], i)[0];\n",
          batch.a.size(), device_name(batch.a.dtype()));
  size_t offset = 0;
  for (const Check& check : batch.checks) {
    body += str("store<1>(({}*)((u8*)p[2] + {}), i, {{{}}});\n",
                device_name(check.expected.dtype()), offset, check.expression);
    offset += batch.stride();
  }
  return kernel_with(body);
}

class DeviceFunctions : public OnTarget {
 protected:
  void verify(const std::vector<Batch>& batches) {
    std::vector<Kernel> kernels(batches.size());
    for (size_t i = 0; i < batches.size(); ++i) kernels[i] = compile(gpu, source_of(batches[i]));
    for (size_t i = 0; i < batches.size(); ++i) verify(batches[i], kernels[i]);
  }

  void verify(const Batch& batch, const Kernel& kernel) {
    const auto& [a, b, checks] = batch;
    auto* results = static_cast<std::byte*>(buffer(checks.size() * batch.stride()));
    const Pointers pointers = {upload(a), upload(b), results};
    launch(kernel.get(), threads(128, static_cast<unsigned>(a.size() / 128 + 1)), &pointers,
           stream.get());

    for (const Check& check : checks) {
      const Tensor actual = download(results, check.expected.dtype(), a.shape());
      results += batch.stride();
      for (int64_t i = 0; i < a.size(); ++i) {
        if (matches(actual, check, i)) continue;
        ADD_FAILURE() << str("{} with {} a = {}, b = {} gives {}, not {}", check.expression,
                             a.dtype(), a.real(i), b.real(i), actual.real(i),
                             check.expected.real(i));
        break;
      }
    }
  }
};

TEST_P(DeviceFunctions, CastsMatchTheHostToTheBit) {
  std::vector<Batch> batches;
  for (const DType from : all_types()) {
    const Tensor x = hard_cases(from);
    std::vector<Check> checks;
    for (const DType to : all_types()) {
      const auto add_cast = [&](bool saturate) {
        checks.push_back({str("convert<{}>(a, {})", device_name(to), saturate),
                          on_host({x}, [&](const Values& v) { return cast(v[0], to, saturate); })});
      };
      if (to != from) add_cast(true);
      if (to != from && is_float(to) && bit_width(to) == 8) add_cast(false);
    }
    batches.push_back({x, x, checks});
  }
  verify(batches);
}

TEST_P(DeviceFunctions, BitcastsKeepTheBits) {
  std::vector<Batch> batches;
  for (const DType from : {DType::f64, DType::i32, DType::u16, DType::u8, DType::i4}) {
    const Tensor x = hard_cases(from);
    std::vector<Check> checks;
    for (const DType to : all_types()) {
      if (bit_width(to) != bit_width(from) || to == DType::boolean) continue;
      checks.push_back({str("bitcast<{}, {}>(a)", device_name(to), device_name(from)),
                        Tensor(to, x.shape(), x.bytes())});
    }
    batches.push_back({x, x, checks});
  }
  verify(batches);
}

TEST_P(DeviceFunctions, ElementwisePrimitivesMatchTheHost) {
  std::vector<Batch> batches;
  for (const DType dtype : all_types()) {
    if (is_storage_only(dtype) || is_half(dtype)) continue;
    // CUDA's math library promises 4 units in the last place. GELU's tail is a small difference.
    const double unit = dtype == DType::f32 ? 0x1p-23 : 0x1p-52;
    const auto [a, b] = operand_pairs(dtype);
    std::vector<Check> checks;
    for (int code = static_cast<int>(Op::neg); code < static_cast<int>(Op::select); ++code) {
      const auto op = static_cast<Op>(code);
      if (!accepts(op, dtype)) continue;
      const auto build = [&](const Values& v) {
        return is_unary(op) ? unary(op, v[0]) : binary(op, v[0], v[1]);
      };
      const bool is_gelu = op == Op::gelu || op == Op::gelu_tanh;
      checks.push_back({str("op::{}({})", op, is_unary(op) ? "a" : "a, b"), on_host({a, b}, build),
                        Tolerance{5 * unit, is_gelu ? 4 * unit : 0}});
    }
    const auto choose = [](const Values& v) {
      return select(binary(Op::less, v[0], v[1]), v[1], v[0]);
    };
    checks.push_back({"op::select(a < b, b, a)", on_host({a, b}, choose)});
    batches.push_back({a, b, checks});
  }
  verify(batches);
}

TEST_P(DeviceFunctions, FastFunctionsAreWithinAFloat16Rounding) {
  std::vector<double> points = {kInfinity, std::nan(""), 1e-6, -1e-6, 80, -80};
  for (int i = -1200; i <= 1200; ++i) points.push_back(i / 100.0);
  const Tensor a = Tensor::of_reals(DType::f32, {std::ssize(points)}, points);
  const Tensor b = Tensor::of_reals(DType::f32, a.shape(), std::vector(points.size(), -3.7));

  constexpr double kHalfUnit = 0x1p-11;
  std::vector<Check> checks = {{"fast::div(a, b)",
                                on_host({a, b}, [](const Values& v) { return v[0] / v[1]; }),
                                Tolerance{kHalfUnit}}};
  for (const Op op : {Op::exp, Op::tanh, Op::sigmoid, Op::erf, Op::gelu, Op::gelu_tanh}) {
    // GELU's tail is held to the rounding of its deepest point, -0.17.
    const double absolute = op == Op::gelu || op == Op::gelu_tanh ? 0.17 * kHalfUnit : 0;
    checks.push_back({str("fast::{}(a)", op),
                      on_host({a}, [&](const Values& v) { return unary(op, v[0]); }),
                      Tolerance{kHalfUnit, absolute}});
  }
  verify({{a, b, checks}});
}

TEST_P(DeviceFunctions, VectorLoadsAndStoresKeepTheOrder) {
  for (const DType dtype : {DType::f64, DType::f32, DType::f16, DType::bf16, DType::f8e5m2,
                            DType::i16, DType::boolean}) {
    const Tensor x = small_integers(dtype, {64}, 1);
    void* result = buffer(x.bytes().size());
    run(str("const auto* from = (const {0}*)p[0];\n"
            "auto* to = ({0}*)p[1];\n"
            "const auto eight = load<8>(from, 16 * i);\n"
            "store<4>(to, 16 * i, {{eight[0], eight[1], eight[2], eight[3]}});\n"
            "store<2>(to, 16 * i + 4, {{eight[4], eight[5]}});\n"
            "store<2>(to, 16 * i + 6, load<2>(from, 16 * i + 6));\n"
            "const auto low = load<4>(from, 16 * i + 8), high = load<4>(from, 16 * i + 12);\n"
            "store<8>(to, 16 * i + 8, {{low[0], low[1], low[2], low[3], high[0], high[1], high[2], "
            "high[3]}});",
            device_name(dtype)),
        threads(4), {upload(x), result});
    EXPECT_EQ(reals(download(result, dtype, {64})), reals(x)) << to_string(dtype);
  }
}

TEST_P(DeviceFunctions, ShufflesReadTheLaneTheyName) {
  void* result = buffer(size_t{64} * 4 * 4);
  run(R"(store<4>((i32*)p[0], 4 * i, {shuffle(i, 5), shuffle_xor((i8)i, 3),
                                       (i32)shuffle_up((f64)i, 2),
                                       (i32)(shuffle_down((i64)i << 40, 30) >> 40)});)",
      threads(64), {result});
  Ints expected;
  for (int64_t i = 0; i < 64; ++i) {
    const int64_t lane = i % 32;
    expected.insert(expected.end(),
                    {i - lane + 5, i ^ 3, lane < 2 ? i : i - 2, lane < 2 ? i + 30 : i});
  }
  EXPECT_EQ(integers(result, 256), expected);
}

TEST_P(DeviceFunctions, TensorCoresMultiplyTilesCopiedThroughSharedMemory) {
  if (gpu->capability < 80) GTEST_SKIP() << "needs compute capability 8.0";
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32}) {
    // Rows of 32 bytes. For halves b is [k, n] and is transposed as it is loaded; else it is [n,
    // k].
    const Ints shape = {16, 256 / bit_width(dtype)};
    const Tensor a = small_integers(dtype, shape, 1);
    const Tensor b = small_integers(dtype, shape, 2);
    void* result = buffer(size_t{16} * 16 * 4);
    run(str("using T = {};", device_name(dtype)) + R"(
        __shared__ __align__(16) u8 a_tile[512];
        u8* b_tile = dynamic_shared();
        prefetch_l2(p[0]);
        wait_for_prior_grid();
        cp_async_16(a_tile + 16 * i, (u8*)p[0] + 16 * i, i < 30);
        cp_async_16(b_tile + 16 * i, (u8*)p[1] + 16 * i);
        cp_async_commit();
        cp_async_wait<0>();
        __syncthreads();
        launch_dependents();
        u32 a[4], b[4];
        ldmatrix_x4(a, a_tile + i % 16 * 32 + i / 16 * 16);
        if (is_half<T>) {
          ldmatrix_x4_trans(b, b_tile + i % 16 * 32 + i / 16 * 16);
        } else {
          ldmatrix_x4(b, b_tile + (i % 8 + i / 16 * 8) * 32 + i / 8 % 2 * 16);
          for (u32& word : b) word = to_tf32(__uint_as_float(word) * (1 - 0x1p-13f));
        }
        for (int n = 0; n < 2; ++n) {
          f32 c[4] = {1, 1, 1, 1};
          mma<T>(c, a, b[2 * n], b[2 * n + 1]);
          store<2>((f32*)p[2], i / 4 * 16 + n * 8 + i % 4 * 2, {c[0], c[1]});
          store<2>((f32*)p[2], (i / 4 + 8) * 16 + n * 8 + i % 4 * 2, {c[2], c[3]});
        })",
        threads(32, 1, 512), {upload(a), upload(b), result});

    Tensor zero_filled = a;
    for (int64_t k = 0; k < shape[1]; ++k) zero_filled.set_real(15 * shape[1] + k, 0);
    const Tensor expected = on_host({zero_filled, b}, [&](const Values& v) {
      return matmul(v[0], is_half(dtype) ? v[1] : transpose(v[1], {1, 0})) + 1.0;
    });
    EXPECT_EQ(reals(download(result, DType::f32, {16, 16})), reals(expected)) << to_string(dtype);
  }
}

INSTANTIATE_TEST_SUITE_P(On, DeviceFunctions, testing::Values(Target::emulator, Target::gpu),
                         name_of);

TEST(Nvrtc, CompilesTheDeviceFunctionsForEveryGeneration) {
  if (const std::string why = error_of([] { nvrtc(); }); !why.empty()) GTEST_SKIP() << why;
  std::string body = R"(
      const f32 x = *(f32*)p[0];
      const i64 n = *(i64*)p[0];
      u32 words[4];
      wait_for_prior_grid();
      launch_dependents();
      prefetch_l2(p[0]);
      cp_async_16(dynamic_shared(), p[0], n > 0);
      cp_async_commit();
      cp_async_wait<0>();
      ldmatrix_x4(words, dynamic_shared());
      ldmatrix_x4_trans(words, dynamic_shared());
      f32 c[4] = {fast::gelu(x), fast::sigmoid(x), shuffle_xor(x, 1), op::min(x, op::max(x, 1.f))};
      #if __CUDA_ARCH__ >= 800
      mma<f16>(c, words, 0, 1);
      mma<bf16>(c, words, 0, 1);
      mma<f32>(c, words, to_tf32(x), 1);
      #endif
      store<4>((f16*)p[1], 0, {c[0], c[1], c[2], c[3]});
      store<8>((bf16*)p[1], 8, load<8>((f16*)p[2], 0));
      check_f16(load<8>((f32*)p[2], 0), (FaultRecord*)p[4], 1);
      check_f16<true>(Vec<f32, 1>{x}, (FaultRecord*)p[4], 2);
      check_index<true>(n, 7, x > 0, (FaultRecord*)p[4], 3);
      )";
  for (const char* name : kDeviceNames) {
    body += str("store<1>(({0}*)p[3], i, {{n ? convert<{0}>(n) : convert<{0}>((f64)x)}});\n", name);
  }
  for (int code = static_cast<int>(Op::neg); code < static_cast<int>(Op::select); ++code) {
    const auto op = static_cast<Op>(code);
    if (op == Op::check_index) continue;
    const char* operand = accepts(op, DType::i64) ? "n" : "x";
    body += str(is_unary(op) ? "(void)op::{0}({1});\n" : "(void)op::{0}({1}, {1});\n", op, operand);
  }
  KernelSource source = kernel_with(body);
  source.text.insert(0, "#include \"faults.cuh\"\n");
  for (const char* architecture : {"sm_75", "sm_80", "sm_90a"}) {
    EXPECT_TRUE(nvrtc().compile(source, architecture).starts_with("\177ELF"));
  }
  EXPECT_TRUE(contains(error_of([] { nvrtc().compile(kernel_with("misspelled();"), "sm_80"); }),
                       "identifier \"misspelled\" is undefined"));
}

}  // namespace
}  // namespace tk::cuda
