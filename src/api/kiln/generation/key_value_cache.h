#pragma once

#include "api/kiln/generation/decoder_model.h"
#include "kiln/enqueue.h"
#include "runtime/device.h"

namespace tk::generation {

/// A decoder's keys and values, which never leave the device. If the model updates them in place
/// they lie in one block, which is replaced by a larger when it is full. Otherwise a run reads the
/// past from one block and writes the present to another, and then the two change places.
class KeyValueCache {
 public:
  KeyValueCache(const DecoderModel& model, Device& device, Stream stream);

  int64_t slots() const { return used_; }
  /// Empties it, for a batch of this many rows.
  void reset(int64_t rows);
  /// Keeps the first slots of each row.
  void truncate(int64_t slots);

  /// Whether `prepare` would leave all memory where it is.
  bool has_room_for(int64_t slots) const;
  /// Makes room for a present of this many slots.
  void prepare(int64_t slots);
  std::vector<kiln::InputView> inputs() const;
  /// Where a run writes that tensor of the present. Fails unless the shape is the one prepared for.
  void* output(size_t tensor, const kiln::Shape& shape) const;
  /// The present, of this many slots, becomes the past.
  void advance(int64_t slots);

 private:
  struct Block {
    DeviceMemory memory;
    int64_t capacity = 0;  ///< In slots, of all rows together.
    int64_t width = 0;
  };

  kiln::Shape shape_of(size_t tensor, const Block& block) const;
  std::byte* address_of(size_t tensor, const Block& block) const;
  void reserve(Block& block, int64_t width);
  /// Moves the used slots into rows of another width.
  void rearrange(int64_t width);

  std::vector<CacheTensor> tensors_;
  bool is_in_place_;
  Ints offsets_;  ///< The bytes that one slot takes in the tensors before each, and then in all.
  Device& device_;
  Stream stream_;
  int64_t rows_ = 0;
  int64_t used_ = 0;
  Block past_;
  Block spare_;
};

}  // namespace tk::generation
