#pragma once

// What the writer and the reader of engine files agree on, beyond engine.fbs.

#include <array>
#include <bit>

#include "format/engine_header.h"
#include "ir/dim.h"

namespace tk {

static_assert(std::endian::native == std::endian::little, "weights are mapped as they are stored");

/// Branches and loops within each other.
constexpr int kMaxStoredNesting = 128;

/// Each weight starts at a multiple of 64 bytes.
constexpr uint64_t align_weight(uint64_t offset) { return (offset + 63) / 64 * 64; }
constexpr uint64_t weights_start(uint64_t graph_size) {
  return align_weight(kEngineHeaderSize + graph_size);
}

struct StoredOperation {
  Atom::Kind kind;
  std::string_view name;
  size_t operands;
};

constexpr std::array<StoredOperation, 7> kStoredOperations = {{
    {Atom::Kind::div, "div", 2},
    {Atom::Kind::mod, "mod", 2},
    {Atom::Kind::min, "min", 2},
    {Atom::Kind::max, "max", 2},
    {Atom::Kind::broadcast, "broadcast", 2},
    {Atom::Kind::negative, "negative", 1},
    {Atom::Kind::zero, "zero", 1},
}};

}  // namespace tk
