#pragma once

#include <memory>
#include <vector>

#include "runtime/context.h"

namespace tk {

/// A device address, which keeps its memory from being reused if that is temporary.
struct HeldBuffer {
  void* address = nullptr;
  std::shared_ptr<const void> lease;
};

/// The device memory of one context: an arena for the stage that is running, and temporary buffers
/// for the values that pass between stages. Both are kept from run to run, unless they come from
/// the caller's temporary allocator.
///
/// Memory is reused in stream order. It goes back to an allocator, which may hand it to anyone,
/// only once the stream has finished with it.
class ContextMemory {
 public:
  ContextMemory(const Engine& engine, ArenaStrategy strategy);

  /// Under `ArenaStrategy::per_profile`, replaces the arena by one of the profile's size. If that
  /// fails, the next run allocates what it needs.
  void select_profile(int index, Stream stream);
  /// The caller's arena, which is used in place of its own. Null takes it back.
  void lend(void* arena, size_t size);
  /// Temporary memory comes from `allocator` from now on, unless that is empty. A run that is being
  /// captured never uses it, as its memory must outlast the call.
  void set_temporary_allocator(Allocator allocator);
  /// If the run took memory from that allocator, waits for `stream` and gives it all back.
  void end_run(Stream stream);

  /// `is_promised` says that the size reported to the caller covers this need, so that a lent arena
  /// which is too small is an error.
  void* arena(size_t size, bool is_promised, Stream stream);
  /// Keeps the present arena and temporaries for good: a graph that the caller captured refers to
  /// them.
  void pin_arena();

  HeldBuffer temporary(size_t size, Stream stream);

 private:
  struct Block {
    DeviceMemory memory;
    size_t size = 0;
    bool is_borrowed = false;  ///< From the temporary allocator.
  };

  /// If it fails, the block is left empty.
  void grow(Block& block, size_t size, Stream stream);

  const Engine& engine_;
  Device& device_;
  ArenaStrategy strategy_;
  Allocator temporary_allocator_;
  void* lent_ = nullptr;
  size_t lent_size_ = 0;
  Block arena_;
  bool is_reserved_ = false;  ///< `arena_` was allocated for a profile, or for all.
  std::vector<DeviceMemory> pinned_;
  std::vector<DeviceMemory> retired_;  ///< No longer used, but perhaps by a run in flight.
  std::vector<std::shared_ptr<Block>> temporaries_;  ///< One is idle while it has no other owner.
};

}  // namespace tk
