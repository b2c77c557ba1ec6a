#include "api/kiln/generation/key_value_cache.h"

#include <unistd.h>

#include <bit>

#include "base/error.h"
#include "boundary/tensor.h"

namespace tk::generation {
namespace {

/// Capacities are multiples of this, which also aligns each tensor as the device aligns a block.
constexpr int64_t kSlotsAtOnce = 256;

/// A new width means new kernels, so there are few: one in each doubling, and four once the memory
/// matters more.
int64_t width_for(int64_t slots) {
  const auto power = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(slots)));
  const int64_t step = std::max(power < 4096 ? power : power / 4, kSlotsAtOnce);
  return (slots / step + 1) * step;
}

int64_t capacity_for(int64_t rows, int64_t width) {
  return rows * ((width + kSlotsAtOnce - 1) / kSlotsAtOnce * kSlotsAtOnce);
}

double physical_memory() {
  return static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
}

}  // namespace

KeyValueCache::KeyValueCache(const DecoderModel& model, Device& device, Stream stream)
    : tensors_(model.cache),
      is_in_place_(model.updates_in_place),
      offsets_{0},
      device_(device),
      stream_(stream) {
  for (const CacheTensor& tensor : tensors_) {
    const int64_t count = element_count(Ints{tensor.heads, tensor.head_size});
    offsets_.push_back(offsets_.back() + byte_size(api::from_public(tensor.type), count));
  }
}

kiln::Shape KeyValueCache::shape_of(size_t tensor, const Block& block) const {
  return {rows_, tensors_[tensor].heads, block.width, tensors_[tensor].head_size};
}

std::byte* KeyValueCache::address_of(size_t tensor, const Block& block) const {
  return static_cast<std::byte*>(block.memory.get()) + block.capacity * offsets_[tensor];
}

void KeyValueCache::reset(int64_t rows) {
  rows_ = rows;
  used_ = past_.width = 0;
}

void KeyValueCache::truncate(int64_t slots) {
  used_ = slots;
  if (!is_in_place_ && slots != past_.width) rearrange(slots);
}

void KeyValueCache::reserve(Block& block, int64_t width) {
  const int64_t capacity = capacity_for(rows_, width);
  if (capacity > block.capacity) {
    block = {};
    const double size = (is_in_place_ ? 1 : 2) * static_cast<double>(capacity) *
                        static_cast<double>(offsets_.back());
    try {
      // The system would promise the memory, and kill the process once it is written.
      if (device_.is_host() && size > physical_memory()) {
        fail(Fault::out_of_memory, "the machine has {:.0f} MiB", physical_memory() / 0x1p20);
      }
      block = {
          device_.allocate(byte_size(DType::u8, element_count(Ints{capacity, offsets_.back()}))),
          capacity};
    } catch (const Error& error) {
      fail(Fault::out_of_memory,
           "the cache does not fit in memory: {} slots at a batch of {} take {:.0f} MiB ({}); "
           "use fewer or shorter prompts, or generate fewer tokens",
           width, rows_, size / 0x1p20, error.what());
    }
  }
  block.width = width;
}

void KeyValueCache::rearrange(int64_t width) {
  reserve(spare_, width);
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const int64_t size = (offsets_[i + 1] - offsets_[i]) / tensors_[i].heads;
    for (int64_t head = 0; head < rows_ * tensors_[i].heads; ++head) {
      device_.copy(address_of(i, spare_) + head * width * size,
                   address_of(i, past_) + head * past_.width * size, used_ * size,
                   Direction::within_device, stream_);
    }
  }
  device_.synchronize(stream_);  // What these read may be released next.
  std::swap(past_, spare_);
}

bool KeyValueCache::has_room_for(int64_t slots) const {
  return is_in_place_ ? slots <= past_.width : capacity_for(rows_, slots) <= spare_.capacity;
}

void KeyValueCache::prepare(int64_t slots) {
  if (!is_in_place_) return reserve(spare_, slots);
  if (slots <= past_.width) return;
  const int64_t width = width_for(slots);
  if (used_ == 0) return reserve(past_, width);
  rearrange(width);
  spare_ = {};
}

std::vector<kiln::InputView> KeyValueCache::inputs() const {
  const bool is_empty = past_.width == 0;
  std::vector<kiln::InputView> views;
  for (size_t i = 0; i < tensors_.size(); ++i) {
    views.push_back({tensors_[i].past, tensors_[i].type, shape_of(i, past_),
                     is_empty ? nullptr : address_of(i, past_), !is_empty && !device_.is_host()});
  }
  return views;
}

void* KeyValueCache::output(size_t tensor, const kiln::Shape& shape) const {
  const Block& present = is_in_place_ ? past_ : spare_;
  if (shape != shape_of(tensor, present)) {
    fail(Fault::unsupported, "output '{}' has the shape {}, but a cache of every token has {}",
         tensors_[tensor].present, shape, shape_of(tensor, present));
  }
  return address_of(tensor, present);
}

void KeyValueCache::advance(int64_t slots) {
  used_ = slots;
  if (!is_in_place_) std::swap(past_, spare_);
}

}  // namespace tk::generation
