#pragma once

// The fixed start of an engine file. docs/engine-format.md has the layout.

#include <cstdint>
#include <string>
#include <string_view>

#include "base/hash.h"

namespace tk {

constexpr size_t kEngineHeaderSize = 64;
constexpr uint32_t kEngineVersion = 1;
/// A reader that knows no refit would take other bytes for the weights that were stripped.
constexpr uint32_t kNeedsRefit = 1U << 1;

/// The caller's tensors are not all row-major and on the device.
constexpr uint32_t kNeedsFormats = 1U << 3;
constexpr uint32_t kKnownNeeds = kNeedsRefit | kNeedsFormats;

struct EngineHeader {
  uint32_t version = kEngineVersion;
  uint32_t needs = 0;  ///< One bit for each feature that a reader must have.
  uint64_t graph_size = 0;
  uint64_t file_size = 0;
  Digest checksum;         ///< Of all that follows the header.
  uint64_t host_size = 0;  ///< Of the weights section, the bytes that a device need not hold.
};

enum class HeaderStatus {
  valid,
  truncated,  ///< It starts as one of ours, but ends inside the header.
  damaged,
  newer,   ///< Sound, with a version or a need that this release does not know.
  nvidia,  ///< An engine that TensorRT built.
  foreign,
};

/// Ultralytics puts a length of four bytes and that much JSON before an engine. This is the size of
/// both, going by the first five bytes of a file, or else 0.
size_t metadata_size(std::string_view start);
/// The file from where its engine starts. All of it if it has no such metadata before one.
std::string_view past_metadata(std::string_view file);

/// Judges a file by its first `kEngineHeaderSize` bytes past any metadata.
HeaderStatus check_header(std::string_view start);
/// Fails with the cause and the remedy unless the status is `valid`.
EngineHeader read_header(std::string_view start);
std::string write_header(const EngineHeader& header);

}  // namespace tk
