#pragma once

#include "api/kiln/generation/decoder_model.h"
#include "kiln/enqueue.h"
#include "runtime/device.h"

namespace tk::generation {

/// A decoder's keys and values, which never leave the device. A run reads the past from one block
/// of memory and writes the present to another, and then the two change places.
class KeyValueCache {
 public:
  KeyValueCache(std::vector<CacheTensor> tensors, Device& device, Stream stream);

  int64_t slots() const { return past_.slots; }
  /// Empties it, for a batch of this many rows.
  void reset(int64_t rows);
  /// Keeps the first slots of each row.
  void truncate(int64_t slots);

  std::vector<kiln::InputView> inputs() const;
  /// Makes room for a present of this many slots.
  void prepare(int64_t slots);
  /// Where a run writes that tensor of the present. Fails unless the shape is the one prepared for.
  void* output(size_t tensor, const kiln::Shape& shape) const;
  /// The present becomes the past.
  void advance() { std::swap(past_, present_); }

 private:
  struct Side {
    DeviceMemory memory;
    int64_t capacity = 0;  ///< In slots, of all rows together.
    int64_t slots = 0;     ///< Of each row.
  };

  kiln::Shape shape_of(size_t tensor, const Side& side) const;
  std::byte* address_of(size_t tensor, const Side& side) const;

  std::vector<CacheTensor> tensors_;
  Ints offsets_;  ///< The bytes that one slot takes in the tensors before each, and then in all.
  Device& device_;
  Stream stream_;
  int64_t rows_ = 0;
  Side past_;
  Side present_;
};

}  // namespace tk::generation
