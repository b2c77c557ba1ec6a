#include "base/pages.h"

#define XXH_INLINE_ALL
#include <gtest/gtest.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>
#include <thread>

#include "base/hash.h"

namespace tk {
namespace {

constexpr size_t kMiB = 1 << 20;

const std::string& contents() {
  static const std::string text = [] {
    std::string random(40 * kMiB + 123, '\0');
    std::ranges::generate(random, std::minstd_rand(1));
    return random;
  }();
  return text;
}

struct Spilled {
  size_t size = 0;
  size_t resident = 0;
};

/// As the kernel lists it.
Spilled spilled() {
  Spilled found;
  bool is_ours = false;
  std::ifstream maps("/proc/self/smaps");
  for (std::string line; std::getline(maps, line);) {
    std::string key;
    size_t kibibytes = 0;
    std::istringstream(line) >> key >> kibibytes;
    if (!key.ends_with(':'))
      is_ours = line.ends_with("(deleted)") && line.find("/tensorkiln-") != std::string::npos;
    if (is_ours && key == "Size:") found.size += kibibytes << 10;
    if (is_ours && key == "Rss:") found.resident += kibibytes << 10;
  }
  return found;
}

class Pages : public testing::Test {
 protected:
  void SetUp() override {
    std::filesystem::create_directories(folder_);
    struct statfs disk{};
    if (statfs(folder_.c_str(), &disk) != 0 || disk.f_type == TMPFS_MAGIC) {
      GTEST_SKIP() << folder_ << " is not on a disk";
    }
  }
  void TearDown() override { EXPECT_TRUE(std::filesystem::remove(folder_)); }

  const std::string folder_ = default_spill_folder() + "/pages-" + std::to_string(getpid());
};

TEST_F(Pages, SpilledBytesLeaveTheProcessAndReadTheSame) {
  Bytes bytes = spillable_copy(contents(), folder_);
  spill(spillable_around(bytes.slice(100, 1)));
  EXPECT_EQ(spilled().size, 42 * kMiB);
  EXPECT_EQ(spilled().resident, 0);
  EXPECT_TRUE(std::filesystem::is_empty(folder_));

  const XXH128_hash_t whole = XXH3_128bits(contents().data(), contents().size());
  EXPECT_EQ(digest(bytes.view()), (Digest{whole.low64, whole.high64}));
  EXPECT_LE(spilled().resident, 4 * kMiB);
  EXPECT_TRUE(bytes.view() == contents());
  spill(bytes);
  EXPECT_EQ(spilled().resident, 0);
  bytes = {};
  EXPECT_EQ(spilled().size, 0);
}

TEST_F(Pages, ReleasingKeepsWhatNoFileHas) {
  const Bytes bytes = spillable_copy(contents(), folder_);
  spill(bytes.slice(3 * kMiB, 8 * kMiB));
  EXPECT_EQ(spilled().size, 6 * kMiB);
  std::string copy(bytes.size() - 7, '\0');
  copy_and_release(bytes.slice(7, copy.size()), reinterpret_cast<std::byte*>(copy.data()));
  EXPECT_TRUE(copy == contents().substr(7));
  EXPECT_TRUE(bytes.view() == contents());
}

TEST_F(Pages, ACopyIsSpilledAsItIsMade) {
  const Bytes from = Bytes::borrow(contents().data(), contents().size());
  const Bytes bytes = allocate_spillable(from.size() + 5 * kMiB, folder_);
  copy_and_spill(from, bytes.mutable_data() + kMiB);
  EXPECT_EQ(spilled().size, 38 * kMiB);
  EXPECT_EQ(spilled().resident, 0);
  EXPECT_TRUE(bytes.slice(kMiB, from.size()).view() == contents());
}

TEST_F(Pages, AReaderNoticesNothing) {
  const Bytes bytes = spillable_copy(contents(), folder_);
  std::atomic<bool> is_done = false;
  const std::jthread spiller([&] {
    spill(bytes);
    is_done = true;
  });
  do {
    ASSERT_TRUE(bytes.view() == contents());
  } while (!is_done);
}

TEST_F(Pages, WithoutASuitableFolderTheBytesStay) {
  const auto expect_in_memory = [](const std::string& folder) {
    const Bytes bytes = allocate_spillable(contents().size(), folder);
    copy_and_spill(Bytes::borrow(contents().data(), contents().size()), bytes.mutable_data());
    EXPECT_EQ(spilled().size, 0) << folder;
    EXPECT_TRUE(bytes.view() == contents()) << folder;
  };
  expect_in_memory("");
  expect_in_memory(folder_ + "/missing");

  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small = {16 * kMiB, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  expect_in_memory(folder_);
  setrlimit(RLIMIT_FSIZE, &before);
}

}  // namespace
}  // namespace tk
