#pragma once

#include <cstddef>
#include <cstdint>

#ifndef __x86_64__
#include <ucontext.h>
#endif

namespace tk::emulator {

/// A stack, and a function that is suspended on it.
class Fiber {
 public:
  Fiber();
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  /// Abandons what was running. `entry` starts at the next `resume`, and must not return.
  void reset(void (*entry)());
  /// Runs the fiber until it calls `suspend`.
  void resume();
  void suspend();

  bool stack_contains(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(stack_) < size_;
  }

 private:
  std::byte* stack_;
  size_t size_;
#ifdef __x86_64__
  void* own_ = nullptr;
  void* resumer_ = nullptr;
#else
  ucontext_t own_{};
  ucontext_t resumer_{};
#endif
};

}  // namespace tk::emulator
