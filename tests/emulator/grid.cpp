#include "emulator/grid.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <span>
#include <utility>

#include "base/float_formats.h"
#include "emulator/failure.h"
#include "emulator/fiber.h"
#include "emulator/warp.h"

namespace tk::emulator {
namespace {

using kiln_emulator::Access;
using kiln_emulator::Dim3;
using kiln_emulator::Votes;
using kiln_emulator::WarpCall;

constexpr size_t kWidestAccess = 16;

uint64_t volume(const Dim3& size) { return uint64_t{size.x} * size.y * size.z; }

Dim3 unflatten(uint64_t index, const Dim3& size) {
  return {static_cast<unsigned>(index % size.x), static_cast<unsigned>(index / size.x % size.y),
          static_cast<unsigned>(index / size.x / size.y)};
}

struct AsyncCopy {
  void* to;
  const void* from;  ///< Null for zeros.
  int group;
};

struct Thread {
  enum class State { runnable, at_barrier, in_warp_call, exited };

  Dim3 index{};
  State state = State::runnable;
  Fiber* fiber = nullptr;  ///< From its start to its exit.
  WarpCall* call = nullptr;
  std::vector<AsyncCopy> copies;
  int committed_groups = 0;
};

/// Hands out the fiber that was used last, so that threads without barriers all share one stack.
class FiberPool {
 public:
  Fiber* take() {
    if (idle_.empty()) return all_.emplace_back(std::make_unique<Fiber>()).get();
    Fiber* fiber = idle_.back();
    idle_.pop_back();
    return fiber;
  }
  void give_back(Fiber* fiber) { idle_.push_back(fiber); }

 private:
  std::vector<std::unique_ptr<Fiber>> all_;
  std::vector<Fiber*> idle_;
};

/// One launch. Each warp runs as far as it can before the next one starts, which is the most
/// lopsided schedule that a GPU may choose.
class Grid {
 public:
  Grid(const KernelModule& kernel, const GridShape& shape, const void* parameter, MemoryMap memory);
  Grid(const Grid&) = delete;
  Grid& operator=(const Grid&) = delete;
  ~Grid();

  void run_block(uint64_t index, bool reversed);

 private:
  void run_warp(std::span<Thread> warp, bool reversed);
  void resume(Thread& thread);
  static bool complete_warp_calls(std::span<Thread> warp);
  bool open_barrier();

  // These run on the fibers.
  static void thread_main();
  void wait(Thread::State state);
  void fault(CUresult code, const std::string& what);
  const Region* region_of(const void* address, size_t size);
  void check(const void* address, size_t size, size_t alignment, Access access);
  void check_chunk(const void* address, bool shared, const char* instruction);
  Votes sync_threads(bool vote);
  void warp_call(WarpCall& call);
  void copy_async(void* shared, const void* global, bool valid);
  void finish_copies(int before_group);

  static inline Grid* running = nullptr;
  static inline FiberPool fibers;

  const KernelModule& kernel_;
  const void* parameter_;
  MemoryMap memory_;
  std::array<const Region*, 256> recent_regions_{};
  std::vector<Region> shared_regions_;
  kiln_emulator::Position position_;
  kiln_emulator::Machine machine_;

  std::vector<Thread> threads_;
  Thread* current_ = nullptr;
  Votes gathering_{};
  Votes result_{};
  std::optional<Failure> failure_;
};

/// With room around it, so that an overrun lands in no other region.
void* dynamic_shared_memory() {
  alignas(1024) static std::array<std::byte, size_t{1} << 20> memory;
  return &memory[memory.size() / 4];
}

Grid::Grid(const KernelModule& kernel, const GridShape& shape, const void* parameter,
           MemoryMap memory)
    : kernel_(kernel),
      parameter_(parameter),
      memory_(std::move(memory)),
      position_{.block_size = shape.block, .grid_size = shape.grid},
      machine_{
          .position = &position_,
          .dynamic_shared = dynamic_shared_memory(),
          .check =
              [](const void* address, size_t size, size_t alignment, Access access) {
                if (!running->current_->fiber->stack_contains(address)) {
                  running->check(address, size, alignment, access);
                }
              },
          .trap = [] { running->fault(CUDA_ERROR_LAUNCH_FAILED, "traps"); },
          .sync_threads = [](bool vote) { return running->sync_threads(vote); },
          .warp_call = [](WarpCall* call) { running->warp_call(*call); },
          .copy_async = [](void* to, const void* from,
                           bool valid) { running->copy_async(to, from, valid); },
          .commit_copies = [] { ++running->current_->committed_groups; },
          .wait_for_copies =
              [](int pending) {
                running->finish_copies(running->current_->committed_groups - pending);
              },
          .set_parameter = set_node_parameter,
          .set_grid = set_node_grid,
          .from_f16 = from_f16,
          .to_f16 = [](float x) { return encode_float(DType::f16, x); },
          .to_bf16 = [](float x) { return encode_float(DType::bf16, x); },
      },
      threads_(volume(shape.block)) {
  std::vector<Region> regions = kernel.regions;
  regions.push_back({machine_.dynamic_shared, shape.shared_size, Space::shared});
  for (const Region& region : regions) {
    memory_.add(region);
    if (region.space == Space::shared) shared_regions_.push_back(region);
  }
  for (size_t i = 0; i < threads_.size(); ++i) threads_[i].index = unflatten(i, shape.block);
  *kernel.machine = &machine_;
  running = this;
}

Grid::~Grid() {
  for (const Thread& thread : threads_) {
    if (thread.fiber != nullptr) fibers.give_back(thread.fiber);
  }
  running = nullptr;
}

void Grid::run_block(uint64_t index, bool reversed) {
  position_.block = unflatten(index, position_.grid_size);
  for (const Region& region : shared_regions_) {
    std::memset(const_cast<void*>(region.start), kPoison, region.size);
  }
  for (Thread& thread : threads_) thread.state = Thread::State::runnable;

  const size_t warps = (threads_.size() + kWarpSize - 1) / kWarpSize;
  for (bool alive = true; alive; alive = open_barrier()) {
    for (size_t i = 0; i < warps; ++i) {
      const size_t first = (reversed ? warps - 1 - i : i) * kWarpSize;
      run_warp({&threads_[first], std::min<size_t>(kWarpSize, threads_.size() - first)}, reversed);
    }
  }
}

void Grid::run_warp(std::span<Thread> warp, bool reversed) {
  for (bool woken = true; woken; woken = complete_warp_calls(warp)) {
    for (size_t i = 0; i < warp.size(); ++i) {
      Thread& thread = warp[reversed ? warp.size() - 1 - i : i];
      if (thread.state == Thread::State::runnable) resume(thread);
    }
  }
}

void Grid::resume(Thread& thread) {
  if (thread.fiber == nullptr) {
    thread.fiber = fibers.take();
    thread.fiber->reset(thread_main);
  }
  current_ = &thread;
  position_.thread = thread.index;
  thread.fiber->resume();
  if (failure_) throw Failure(*failure_);
  if (thread.state == Thread::State::exited) fibers.give_back(std::exchange(thread.fiber, nullptr));
}

/// Executes each instruction at which all the lanes of its mask have arrived, or exited.
bool Grid::complete_warp_calls(std::span<Thread> warp) {
  bool completed = false;
  for (const Thread& leader : warp) {
    if (leader.state != Thread::State::in_warp_call) continue;
    const WarpCall& call = *leader.call;
    WarpCalls calls{};
    bool complete = true;
    for (size_t lane = 0; lane < warp.size() && complete; ++lane) {
      const Thread& thread = warp[lane];
      if ((call.mask >> lane & 1) == 0 || thread.state == Thread::State::exited) continue;
      complete = thread.state == Thread::State::in_warp_call && thread.call->op == call.op &&
                 thread.call->mask == call.mask;
      calls[lane] = thread.call;
    }
    if (!complete) continue;
    execute(call.op, calls);
    for (size_t lane = 0; lane < warp.size(); ++lane) {
      if (calls[lane] != nullptr) warp[lane].state = Thread::State::runnable;
    }
    completed = true;
  }
  return completed;
}

/// Called when no thread can run. Returns false if they have all exited.
bool Grid::open_barrier() {
  bool opened = false;
  for (Thread& thread : threads_) {
    if (thread.state == Thread::State::in_warp_call) {
      refuse(CUDA_ERROR_LAUNCH_FAILED,
             "kernel {} is deadlocked: thread {} of block ({}, {}, {}) waits in a shuffle or other "
             "warp instruction that the rest of its warp does not reach",
             kernel_.name, &thread - threads_.data(), position_.block.x, position_.block.y,
             position_.block.z);
    }
    if (thread.state != Thread::State::at_barrier) continue;
    thread.state = Thread::State::runnable;
    opened = true;
  }
  result_ = std::exchange(gathering_, {});
  return opened;
}

void Grid::thread_main() {
  running->kernel_.entry(running->parameter_);
  running->finish_copies(running->current_->committed_groups + 1);
  running->wait(Thread::State::exited);
}

void Grid::wait(Thread::State state) {
  current_->state = state;
  current_->fiber->suspend();
}

/// No exception can pass through the kernel's frames, so the fiber is abandoned instead.
void Grid::fault(CUresult code, const std::string& what) {
  failure_.emplace(code, str("in kernel {}, thread {} of block ({}, {}, {}) {}", kernel_.name,
                             current_ - threads_.data(), position_.block.x, position_.block.y,
                             position_.block.z, what));
  wait(Thread::State::exited);
}

const Region* Grid::region_of(const void* address, size_t size) {
  const auto page = reinterpret_cast<uintptr_t>(address) >> 10;
  const Region*& recent = recent_regions_[(page ^ page >> 8) % recent_regions_.size()];
  if (recent == nullptr || !recent->contains(address, size)) recent = memory_.find(address, size);
  return recent;
}

void Grid::check(const void* address, size_t size, size_t alignment, Access access) {
  const auto describe = [&](const char* problem) {
    return str("makes {} {}-byte {} at {}", problem, size,
               access == Access::read ? "read" : "write", memory_.locate(address));
  };
  // Elements under a byte are stored by atomics on a word, which may be a tensor's partial last.
  const Region* region = region_of(address, access == Access::atomic ? 1 : size);
  if (region == nullptr) {
    fault(CUDA_ERROR_ILLEGAL_ADDRESS, describe("an out-of-bounds"));
    return;
  }
  if ((reinterpret_cast<uintptr_t>(address) & (alignment - 1)) != 0 &&
      region->space != Space::constant) {
    fault(CUDA_ERROR_MISALIGNED_ADDRESS, describe("a misaligned"));
  }
}

/// For an operand of 16 bytes that must lie in shared memory, or must not.
void Grid::check_chunk(const void* address, bool shared, const char* instruction) {
  const Region* region = region_of(address, kWidestAccess);
  const bool misplaced = region == nullptr || (region->space == Space::shared) != shared;
  if (!misplaced && reinterpret_cast<uintptr_t>(address) % kWidestAccess == 0) return;
  fault(misplaced ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_ERROR_MISALIGNED_ADDRESS,
        str("gives {} {} where it needs 16 aligned bytes of {} memory", instruction,
            memory_.locate(address), shared ? "shared" : "device"));
}

Votes Grid::sync_threads(bool vote) {
  ++(vote ? gathering_.yes : gathering_.no);
  wait(Thread::State::at_barrier);
  return result_;
}

void Grid::warp_call(WarpCall& call) {
  using kiln_emulator::WarpOp;
  if ((call.mask >> (current_ - threads_.data()) % kWarpSize & 1) == 0) {
    fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "is not in the mask of its own warp instruction");
  }
  if (call.op == WarpOp::ldmatrix || call.op == WarpOp::ldmatrix_trans) {
    check_chunk(call.row, true, "ldmatrix");
  }
  current_->call = &call;
  wait(Thread::State::in_warp_call);
}

/// The old contents go at once and the new come as late as they may, so that a reader on either
/// side of the copy finds poison.
void Grid::copy_async(void* shared, const void* global, bool valid) {
  check_chunk(shared, true, "cp.async");
  if (valid) check_chunk(global, false, "cp.async");
  std::memset(shared, kPoison, kWidestAccess);
  current_->copies.push_back({shared, valid ? global : nullptr, current_->committed_groups});
}

void Grid::finish_copies(int before_group) {
  std::vector<AsyncCopy>& copies = current_->copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group < before_group; ++copy) {
    if (copy->from != nullptr) {
      std::memcpy(copy->to, copy->from, kWidestAccess);
    } else {
      std::memset(copy->to, 0, kWidestAccess);
    }
  }
  copies.erase(copies.begin(), copy);
}

}  // namespace

void run_grid(const KernelModule& kernel, const GridShape& shape, const void* parameter,
              const MemoryMap& memory, ThreadOrder order) {
  static uint64_t launches = 0;
  const bool alternating = order == ThreadOrder::alternating;
  const bool reversed = alternating ? ++launches % 2 == 1 : order == ThreadOrder::reverse;

  Grid grid(kernel, shape, parameter, memory);
  const uint64_t blocks = volume(shape.grid);
  for (uint64_t i = 0; i < blocks; ++i) {
    grid.run_block(reversed ? blocks - 1 - i : i, reversed != (alternating && i % 2 == 1));
  }
}

}  // namespace tk::emulator
