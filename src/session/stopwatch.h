#pragma once

#include <ctime>

namespace tk::api {

class Stopwatch {
 public:
  /// Wall-clock milliseconds since the last call, or since it was made.
  double lap() {
    const double previous = start_;
    start_ = now();
    return start_ - previous;
  }

 private:
  static double now() {
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC, &time);
    return static_cast<double>(time.tv_sec) * 1e3 + static_cast<double>(time.tv_nsec) / 1e6;
  }

  double start_ = now();
};

}  // namespace tk::api
