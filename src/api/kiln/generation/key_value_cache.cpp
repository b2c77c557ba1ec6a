#include "api/kiln/generation/key_value_cache.h"

#include <unistd.h>

#include "base/error.h"
#include "boundary/tensor.h"

namespace tk::generation {
namespace {

/// Capacities are multiples of this, which also aligns each tensor as the device aligns a block.
constexpr int64_t kSlotsAtOnce = 256;

double physical_memory() {
  return static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
}

}  // namespace

KeyValueCache::KeyValueCache(std::vector<CacheTensor> tensors, Device& device, Stream stream)
    : tensors_(std::move(tensors)), offsets_{0}, device_(device), stream_(stream) {
  for (const CacheTensor& tensor : tensors_) {
    const int64_t count = element_count(Ints{tensor.heads, tensor.head_size});
    offsets_.push_back(offsets_.back() + byte_size(api::from_public(tensor.type), count));
  }
}

kiln::Shape KeyValueCache::shape_of(size_t tensor, const Side& side) const {
  return {rows_, tensors_[tensor].heads, side.slots, tensors_[tensor].head_size};
}

std::byte* KeyValueCache::address_of(size_t tensor, const Side& side) const {
  return static_cast<std::byte*>(side.memory.get()) + side.capacity * offsets_[tensor];
}

void KeyValueCache::reset(int64_t rows) {
  rows_ = rows;
  past_.slots = 0;
}

void KeyValueCache::truncate(int64_t slots) {
  if (slots == past_.slots) return;
  prepare(slots);
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const int64_t size = (offsets_[i + 1] - offsets_[i]) / tensors_[i].heads;
    for (int64_t head = 0; head < rows_ * tensors_[i].heads; ++head) {
      device_.copy(address_of(i, present_) + head * slots * size,
                   address_of(i, past_) + head * past_.slots * size, slots * size,
                   Direction::within_device, stream_);
    }
  }
  device_.synchronize(stream_);  // The next `prepare` may release what these read.
  advance();
}

std::vector<kiln::InputView> KeyValueCache::inputs() const {
  const bool is_empty = past_.slots == 0;
  std::vector<kiln::InputView> views;
  for (size_t i = 0; i < tensors_.size(); ++i) {
    views.push_back({tensors_[i].past, tensors_[i].type, shape_of(i, past_),
                     is_empty ? nullptr : address_of(i, past_), !is_empty && !device_.is_host()});
  }
  return views;
}

void KeyValueCache::prepare(int64_t slots) {
  const int64_t capacity = rows_ * ((slots + kSlotsAtOnce - 1) / kSlotsAtOnce * kSlotsAtOnce);
  if (capacity > present_.capacity) {
    present_ = {};
    const double both = 2 * static_cast<double>(capacity) * static_cast<double>(offsets_.back());
    try {
      // The system would promise the memory, and kill the process once it is written.
      if (device_.is_host() && both > physical_memory()) {
        fail(Fault::out_of_memory, "the machine has {:.0f} MiB", physical_memory() / 0x1p20);
      }
      present_ = {
          device_.allocate(byte_size(DType::u8, element_count(Ints{capacity, offsets_.back()}))),
          capacity};
    } catch (const Error& error) {
      fail(Fault::out_of_memory,
           "the cache does not fit in memory: {} tokens at a batch of {} take {:.0f} MiB ({}); "
           "use fewer or shorter prompts, or generate fewer tokens",
           slots, rows_, both / 0x1p20, error.what());
    }
  }
  present_.slots = slots;
}

void* KeyValueCache::output(size_t tensor, const kiln::Shape& shape) const {
  if (shape != shape_of(tensor, present_)) {
    fail(Fault::unsupported, "output '{}' has the shape {}, but a cache of every token has {}",
         tensors_[tensor].present, shape, shape_of(tensor, present_));
  }
  return address_of(tensor, present_);
}

}  // namespace tk::generation
