#include "base/parts.h"

#include <sched.h>

#include <algorithm>
#include <future>
#include <vector>

namespace tk {

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

void in_parts(int64_t count, int64_t least, const std::function<void(int64_t, int64_t)>& work) {
  constexpr int kMostThreads = 8;
  if (count / least < 2) return work(0, count);
  const int64_t parts = std::min<int64_t>(count / least, std::min(usable_cores(), kMostThreads));
  const auto do_part = [&](int64_t part) {
    work(count * part / parts, count * (part + 1) / parts);
  };
  // Without a policy, a part for which no thread can be started runs in `get`.
  std::vector<std::future<void>> others;
  for (int64_t part = 1; part < parts; ++part) others.push_back(std::async(do_part, part));
  do_part(0);
  for (std::future<void>& other : others) other.get();
}

}  // namespace tk
