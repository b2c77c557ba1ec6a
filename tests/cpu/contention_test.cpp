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

TEST(Contention, AThreadThatIsKeptOffItsCoreStopsTheSpinning) {
  if (std::getenv("OMP_WAIT_POLICY") || std::getenv("GOMP_SPINCOUNT")) {
    GTEST_SKIP() << "the environment has chosen a policy";
  }
  bool has_rested = false;
  for (int run = 0; run < 500 && !has_rested; ++run) {
    has_rested = is_resting();
    const ContentionWatch watch(2);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  EXPECT_TRUE(has_rested);
}

}  // namespace
}  // namespace tk::cpu
