#include "cpu/contention.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>

namespace tk::cpu {
namespace {

bool is_resting() {
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    if (std::ifstream(task.path() / "comm") >> name && name == "kiln-rest") return true;
  }
  return false;
}

bool comes_to_rest() {
  unsetenv("OMP_WAIT_POLICY");
  unsetenv("GOMP_SPINCOUNT");
  for (int run = 0; run < 500; ++run) {
    if (is_resting()) return true;
    const ContentionWatch watch(2);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return false;
}

TEST(ContentionDeathTest, AThreadThatIsKeptOffItsCoreStopsTheSpinning) {
  // In a new process, since the first watch reads for good whether the environment has a policy.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(std::_Exit(comes_to_rest() ? 0 : 1), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace tk::cpu
