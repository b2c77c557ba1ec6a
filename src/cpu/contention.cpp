#include "cpu/contention.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <ctime>
#include <thread>

#ifdef _OPENMP
#include <omp.h>
#endif

namespace tk::cpu {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr Clock::duration kWindow = 50ms;
/// Two threads on one core get half of it each, at best.
constexpr double kLeastShare = 0.7;
constexpr Clock::duration kShortestRest = 2s;
constexpr Clock::duration kLongestRest = 32s;

std::atomic<Clock::time_point> rest_ends = Clock::time_point();
std::atomic<Clock::duration> next_rest = kShortestRest;
std::atomic<int> resting_threads = 0;

std::chrono::nanoseconds cpu_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

/// libgomp takes its policy from the environment once, as it is loaded. But it also documents that
/// it hardly spins while it has more threads than there are cores, so a sleeping team is added.
void* outnumber_cores(void* /*unused*/) {
  pthread_setname_np(pthread_self(), "kiln-rest");
  const Clock::time_point until = rest_ends;
#ifdef _OPENMP
#pragma omp parallel num_threads(std::max(omp_get_num_procs() - resting_threads, 0) + 2)
#endif
  std::this_thread::sleep_until(until);
  return nullptr;
}

/// A thread that sleeps at barriers shows nothing of the load, so each rest ends in a new trial.
void rest(int threads, Clock::time_point now) {
  Clock::time_point ended = rest_ends;
  const Clock::duration length = next_rest;
  if (now < ended || !rest_ends.compare_exchange_strong(ended, now + length)) return;
  next_rest = std::min(2 * length, kLongestRest);
  resting_threads = threads;
  pthread_t sleeper{};
  if (pthread_create(&sleeper, nullptr, outnumber_cores, nullptr) == 0) pthread_detach(sleeper);
}

bool has_users_policy() {
  static const bool is_set = std::getenv("OMP_WAIT_POLICY") || std::getenv("GOMP_SPINCOUNT");
  return is_set;
}

}  // namespace

ContentionWatch::ContentionWatch(int threads) : threads_(0) {
  if (threads < 2 || has_users_policy()) return;
  start_ = Clock::now();
  if (start_ < rest_ends.load()) return;
  threads_ = threads;
  cpu_at_start_ = cpu_time();
}

ContentionWatch::~ContentionWatch() {
  if (threads_ == 0) return;
  thread_local Clock::duration elapsed{};
  thread_local Clock::duration on_core{};
  const Clock::time_point now = Clock::now();
  elapsed += now - start_;
  on_core += cpu_time() - cpu_at_start_;
  if (elapsed < kWindow) return;
  if (on_core < kLeastShare * elapsed) {
    rest(threads_, now);
  } else {
    next_rest = kShortestRest;
  }
  elapsed = on_core = {};
}

}  // namespace tk::cpu
