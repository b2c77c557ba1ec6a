#include "format/engine_header.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"

namespace tk {
namespace {

// As in PNG's signature, the high bit and the line ends show a transfer in text mode.
constexpr std::string_view kMagic = "\x89KILN\r\n\x1a";

struct StoredHeader {
  std::array<char, kMagic.size()> magic;
  EngineHeader fields;
  /// Of the bytes before it, so that a damaged version is not taken for a newer one.
  uint64_t checksum;
};
static_assert(sizeof(StoredHeader) == kEngineHeaderSize);

uint64_t checksum_of(const StoredHeader& header) {
  return digest({reinterpret_cast<const char*>(&header), offsetof(StoredHeader, checksum)}).low;
}

StoredHeader load(std::string_view start) {
  StoredHeader header{};
  std::memcpy(&header, start.data(), sizeof header);
  return header;
}

bool is_nvidias(std::string_view start) {
  return start.starts_with("ftrt") || start.starts_with("ptrt");
}

}  // namespace

size_t metadata_size(std::string_view start) {
  uint32_t length = 0;
  if (start.size() <= sizeof length || start[sizeof length] != '{') return 0;
  std::memcpy(&length, start.data(), sizeof length);
  return sizeof length + length;
}

std::string_view past_metadata(std::string_view file) {
  const std::string_view rest = file.substr(std::min(metadata_size(file), file.size()));
  return rest.starts_with(kMagic) || is_nvidias(rest) ? rest : file;
}

HeaderStatus check_header(std::string_view start) {
  start = past_metadata(start);
  if (is_nvidias(start)) return HeaderStatus::nvidia;
  if (start.empty() || !kMagic.starts_with(start.substr(0, kMagic.size()))) {
    return HeaderStatus::foreign;
  }
  if (start.size() < kEngineHeaderSize) return HeaderStatus::truncated;

  const StoredHeader header = load(start);
  const EngineHeader& fields = header.fields;
  if (header.checksum != checksum_of(header) || fields.version == 0) return HeaderStatus::damaged;
  if (fields.version > kEngineVersion || (fields.needs & ~kKnownNeeds) != 0) {
    return HeaderStatus::newer;
  }
  if (fields.file_size < kEngineHeaderSize ||
      fields.graph_size > fields.file_size - kEngineHeaderSize) {
    return HeaderStatus::damaged;
  }
  return HeaderStatus::valid;
}

EngineHeader read_header(std::string_view start) {
  start = past_metadata(start);
  switch (check_header(start)) {
    case HeaderStatus::valid: return load(start).fields;
    case HeaderStatus::truncated:
      fail(Fault::invalid_model,
           "the engine is truncated: it ends after {} bytes, inside its header; copy or build it "
           "again",
           start.size());
    case HeaderStatus::damaged:
      fail(Fault::invalid_model, "the engine's header is damaged; copy or build it again");
    case HeaderStatus::newer:
      fail(
          Fault::unsupported,
          "the engine was built by a newer Tensorkiln (format version {}, feature bits {:#x}), and "
          "this one reads version {}; upgrade, or build it again from the model",
          load(start).fields.version, load(start).fields.needs, kEngineVersion);
    case HeaderStatus::nvidia:
      fail(Fault::unsupported,
           "this engine was built by NVIDIA TensorRT, whose format is closed; build it again from "
           "the ONNX model with Tensorkiln");
    case HeaderStatus::foreign: break;
  }
  if (start.empty()) fail(Fault::invalid_model, "the engine is empty (0 bytes)");
  fail(Fault::invalid_model,
       "this is not a Tensorkiln engine; if it is an ONNX model, build an engine from it first");
}

std::string write_header(const EngineHeader& header) {
  StoredHeader stored{.fields = header};
  kMagic.copy(stored.magic.data(), kMagic.size());
  stored.checksum = checksum_of(stored);
  return {reinterpret_cast<const char*>(&stored), sizeof stored};
}

}  // namespace tk
