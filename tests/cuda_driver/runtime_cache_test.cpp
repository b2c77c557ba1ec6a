#include "runtime/runtime_cache.h"

#include <gtest/gtest.h>
#include <unistd.h>
#include <utime.h>

#include <filesystem>
#include <thread>

#include "base/error.h"
#include "base/file.h"

namespace tk {
namespace {

std::string lookup(RuntimeCache& cache, std::string_view name) {
  const std::optional<Bytes> value = cache.find(digest(name));
  return value ? std::string(value->view()) : "absent";
}

TEST(RuntimeCache, MergingKeepsWhatIsThereAndAddsTheRest) {
  RuntimeCache first;
  first.insert(digest("a"), "old");
  first.insert(digest("a"), "first");
  first.insert(digest("empty"), "");
  RuntimeCache second;
  second.insert(digest("a"), "second");
  second.merge(first.serialize());
  EXPECT_EQ(lookup(first, "a"), "first");
  EXPECT_EQ(lookup(second, "a"), "second");
  EXPECT_EQ(lookup(second, "empty"), "");

  second.reset();
  EXPECT_EQ(lookup(second, "a"), "absent");
  second.merge(first.serialize());
  EXPECT_EQ(second.serialize(), first.serialize());
}

TEST(RuntimeCache, RefusesEveryTruncationAndEveryChangedByte) {
  RuntimeCache cache;
  cache.insert(digest("a"), "one");
  cache.insert(digest("b"), "two");
  const std::string whole = cache.serialize();
  cache.reset();
  for (size_t i = 0; i < whole.size(); ++i) {
    std::string changed = whole;
    changed[i] ^= 1;
    EXPECT_THROW(cache.merge(changed), Error);
    EXPECT_THROW(cache.merge(whole.substr(0, i)), Error);
  }
  EXPECT_EQ(cache.size(), 0U);
}

class CacheFolder : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root); }
  std::string file_of(std::string_view name) const { return str("{}/{}", folder, digest(name)); }

  std::string root = str("{}kiln-cache-{}", testing::TempDir(), getpid());
  std::string folder = root + "/made/on/demand";
};

TEST_F(CacheFolder, ServesLaterCachesAndIgnoresDamage) {
  RuntimeCache writer(folder);
  for (const char* name : {"whole", "cut", "misplaced"}) writer.insert(digest(name), name);
  std::filesystem::resize_file(file_of("cut"), 30);
  write_file(file_of("misplaced"), read_file(file_of("whole")).view());

  RuntimeCache reader(folder);
  EXPECT_EQ(lookup(reader, "whole"), "whole");
  EXPECT_EQ(lookup(reader, "cut"), "absent");
  EXPECT_EQ(lookup(reader, "misplaced"), "absent");
}

TEST_F(CacheFolder, DropsItsOldestFilesPastTheLimit) {
  const std::string kernel(1000, 'k');
  RuntimeCache cache(folder, 3500);
  for (const char* name : {"first", "unused", "third"}) cache.insert(digest(name), kernel);
  write_file(file_of("foreign"), "no entry");
  for (const char* name : {"unused", "foreign"}) {
    const utimbuf long_ago{};
    ASSERT_EQ(utime(file_of(name).c_str(), &long_ago), 0);
  }
  cache.insert(digest("fourth"), kernel);
  for (const std::string_view name : {"first", "unused", "third", "fourth", "foreign"}) {
    EXPECT_EQ(std::filesystem::exists(file_of(name)), name != "unused") << name;
  }
}

TEST_F(CacheFolder, WorksInMemoryWhereItCannotWrite) {
  write_file(root, "a file in the way");
  RuntimeCache cache(folder);
  cache.insert(digest("a"), "one");
  EXPECT_EQ(lookup(cache, "a"), "one");
}

TEST_F(CacheFolder, NeverShowsAHalfWrittenEntry) {
  const std::string value(100000, 'x');
  RuntimeCache shared(folder);
  shared.insert(digest("a"), value);
  const auto rewrite_and_read = [&] {
    for (int i = 0; i < 20; ++i) {
      shared.insert(digest("a"), value);
      RuntimeCache other(folder);
      EXPECT_TRUE(lookup(other, "a") == value);
    }
  };
  const std::jthread thread(rewrite_and_read);
  rewrite_and_read();
}

}  // namespace
}  // namespace tk
