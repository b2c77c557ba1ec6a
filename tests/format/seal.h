#pragma once

#include <string>

#include "base/bytes.h"
#include "format/engine_header.h"

namespace tk {

/// An engine file around `body`, with sizes and checksums that are right whatever it holds.
inline Bytes seal(std::string_view body, uint64_t graph_size) {
  const std::string file = write_header({.graph_size = graph_size,
                                         .file_size = kEngineHeaderSize + body.size(),
                                         .checksum = digest(body)}) +
                           std::string(body);
  return Bytes::copy(file.data(), file.size());
}

}  // namespace tk
