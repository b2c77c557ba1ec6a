#include "emulator/fiber.h"

#include <sys/mman.h>

#include <atomic>
#include <new>

namespace tk::emulator {
namespace {

constexpr size_t kStackSize = size_t{512} << 10;
constexpr size_t kGuardSize = size_t{64} << 10;

/// Stacks of one size would all have their tops in the same few sets of the cache.
size_t staggered_size() {
  static std::atomic<size_t> count = 0;
  return kStackSize - count++ % 64 * 1088;
}

std::byte* map_stack() {
  void* memory = mmap(nullptr, kGuardSize + kStackSize, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  mprotect(memory, kGuardSize, PROT_NONE);
  return static_cast<std::byte*>(memory) + kGuardSize;
}

}  // namespace

Fiber::Fiber() : stack_(map_stack()), size_(staggered_size()) {}

Fiber::~Fiber() { munmap(stack_ - kGuardSize, kGuardSize + kStackSize); }

#ifdef __x86_64__

// swapcontext makes a system call for the signal mask, which would be most of the emulator's time.
extern "C" void kiln_switch_stack(void** save, void* restore);
asm(R"(
  .pushsection .text
  .type kiln_switch_stack, @function
kiln_switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

void Fiber::reset(void (*entry)()) {
  // From the top: a null return address for `entry`, `entry` itself, and the six registers.
  void** top = reinterpret_cast<void**>(stack_ + size_);
  top[-1] = nullptr;
  top[-2] = reinterpret_cast<void*>(entry);
  own_ = static_cast<void*>(top - 8);
}

void Fiber::resume() { kiln_switch_stack(&resumer_, own_); }
void Fiber::suspend() { kiln_switch_stack(&own_, resumer_); }

#else

void Fiber::reset(void (*entry)()) {
  getcontext(&own_);
  own_.uc_stack.ss_sp = stack_;
  own_.uc_stack.ss_size = size_;
  makecontext(&own_, entry, 0);
}

void Fiber::resume() { swapcontext(&resumer_, &own_); }
void Fiber::suspend() { swapcontext(&own_, &resumer_); }

#endif

}  // namespace tk::emulator
