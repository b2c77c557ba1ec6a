#include "runtime/context_memory.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace tk {
namespace {

constexpr size_t kAlignment = 256;
/// A small value does not take a block so large that the next large value would need another.
constexpr size_t kMaxWaste = 16;

}  // namespace

ContextMemory::ContextMemory(const Engine& engine, ArenaStrategy strategy)
    : engine_(engine), device_(engine.device()), strategy_(strategy) {
  const size_t size = engine.arena_size();
  if (strategy != ArenaStrategy::reserved || size == 0) return;
  arena_ = {device_.allocate(size), size};
  is_reserved_ = true;
}

void ContextMemory::select_profile(int index, Stream stream) {
  if (strategy_ != ArenaStrategy::per_profile) return;
  const size_t size = lent_ != nullptr ? 0 : engine_.arena_size(index);
  if (size == arena_.size) return;
  if (arena_.memory.use_count() == 1) device_.synchronize(stream);
  arena_ = {};
  if (size != 0) arena_ = {device_.allocate(size), size};
  is_reserved_ = true;
}

void ContextMemory::lend(void* arena, size_t size) {
  if (reinterpret_cast<uintptr_t>(arena) % kAlignment != 0) {
    fail(Fault::invalid_argument, "the context's device memory at {} is not aligned to {} bytes",
         arena, kAlignment);
  }
  lent_ = arena;
  lent_size_ = arena == nullptr ? 0 : size;
}

void ContextMemory::set_temporary_allocator(Allocator allocator) {
  for (const std::shared_ptr<Block>& block : temporaries_) retired_.push_back(block->memory);
  temporaries_.clear();
  if (!is_reserved_ && arena_.memory) retired_.push_back(std::exchange(arena_, {}).memory);
  temporary_allocator_ = std::move(allocator);
}

void ContextMemory::end_run(Stream stream) {
  const auto is_borrowed = [](const std::shared_ptr<Block>& block) { return block->is_borrowed; };
  if (retired_.empty() && !arena_.is_borrowed && std::ranges::none_of(temporaries_, is_borrowed))
    return;
  if (device_.is_capturing(stream)) return;
  device_.synchronize(stream);
  retired_.clear();
  if (arena_.is_borrowed) arena_ = {};
  std::erase_if(temporaries_, is_borrowed);
}

void ContextMemory::grow(Block& block, size_t size, Stream stream) {
  // Headroom, since a size that has grown once, as a decoder's does, tends to grow again.
  size = std::max({size, block.size + block.size / 2, kAlignment});
  if (block.memory.use_count() == 1) device_.synchronize(stream);
  block = {};
  const bool borrows = temporary_allocator_ && !device_.is_capturing(stream);
  block = {borrows ? temporary_allocator_(size) : device_.allocate(size), size, borrows};
}

void* ContextMemory::arena(size_t size, bool is_promised, Stream stream) {
  if (size <= lent_size_) return lent_;
  if (is_promised && (lent_ != nullptr || strategy_ == ArenaStrategy::caller)) {
    fail(Fault::invalid_argument,
         "these shapes need {} bytes of device memory for the context, but it was given {}", size,
         lent_size_);
  }
  if (size > arena_.size) {
    is_reserved_ = false;
    grow(arena_, size, stream);
  }
  return arena_.memory.get();
}

void ContextMemory::pin_arena() {
  const auto pin = [&](const Block& block) {
    if (std::ranges::count(pinned_, block.memory) == 0) pinned_.push_back(block.memory);
  };
  pin(arena_);
  for (const std::shared_ptr<Block>& block : temporaries_) pin(*block);
}

HeldBuffer ContextMemory::temporary(size_t size, Stream stream) {
  if (size == 0) return {};
  // The smallest idle block that fits, or else the largest that does not, which grows.
  std::shared_ptr<Block>* fitting = nullptr;
  std::shared_ptr<Block>* smaller = nullptr;
  for (std::shared_ptr<Block>& block : temporaries_) {
    if (block.use_count() > 1 || block->size / kMaxWaste > std::max(size, kAlignment)) continue;
    if (block->size >= size) {
      if (fitting == nullptr || block->size < (*fitting)->size) fitting = &block;
    } else if (smaller == nullptr || block->size > (*smaller)->size) {
      smaller = &block;
    }
  }
  if (fitting == nullptr) {
    fitting = smaller != nullptr ? smaller : &temporaries_.emplace_back(std::make_shared<Block>());
    grow(**fitting, size, stream);
  }
  return {(*fitting)->memory.get(), *fitting};
}

}  // namespace tk
