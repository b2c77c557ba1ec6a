// `getEngineValidity` on GPUs that this machine does not have.

#include <gtest/gtest.h>

#include "api/tensorrt/engine_validity.h"
#include "cuda/driver/driver.h"
#include "emulator/emulator.h"
#include "format/engine_header.h"

namespace tk::api {
namespace {

using enum nv::EngineValidity;
using enum nv::EngineInvalidityDiagnostics;
using Kind = DeviceChoice::Kind;

constexpr uint64_t kTerabyte = uint64_t{1} << 40;

class Validity : public testing::Test {
 protected:
  Validity() { emulator::install(); }
  ~Validity() override { emulator::uninstall(); }

  /// The diagnostics, which must be empty exactly if the engine is valid.
  static uint64_t diagnose(const EngineHeader& header, DeviceChoice choice = {Kind::cuda}) {
    const Verdict verdict = judge_engine(write_header(header), choice);
    EXPECT_EQ(verdict.validity, verdict.diagnostics == 0 ? kVALID : kINVALID);
    return verdict.diagnostics;
  }
  static uint64_t mask(auto... causes) { return (static_cast<uint64_t>(causes) | ...); }

  const EngineHeader small = {.file_size = 4096};
};

TEST_F(Validity, WeighsWhatMustBeOnTheGpu) {
  EXPECT_EQ(diagnose(small), 0);
  EXPECT_EQ(diagnose({.file_size = kTerabyte}), mask(kINSUFFICIENT_GPU_MEMORY));
  EXPECT_EQ(diagnose({.file_size = kTerabyte, .host_size = kTerabyte}), 0);
  EXPECT_EQ(diagnose({.file_size = kTerabyte}, {Kind::cpu}), 0);
}

TEST_F(Validity, GivesEveryCause) {
  EXPECT_EQ(diagnose(small, {Kind::cuda, 5}), mask(kCUDA_ERROR));
  emulator::install({.capability = 70});
  EXPECT_EQ(diagnose(small, {Kind::automatic}), mask(kUNSUPPORTED_CC));
  EXPECT_EQ(diagnose({.version = 2}), mask(kVERSION_MISMATCH, kUNSUPPORTED_CC));
}

TEST_F(Validity, IsSuboptimalWhereTheCpuStandsIn) {
  cuda::Driver without_gpus = cuda::driver();
  without_gpus.cuDeviceGetCount = [](int* count) { return *count = 0, CUDA_SUCCESS; };
  cuda::install_driver(&without_gpus);
  const Verdict verdict = judge_engine(write_header(small), {Kind::automatic});
  EXPECT_EQ(verdict.validity, kSUBOPTIMAL);
  EXPECT_EQ(verdict.diagnostics, 0);
  cuda::install_driver(nullptr);
}

}  // namespace
}  // namespace tk::api
