#pragma once

#include <functional>

#include "base/bytes.h"
#include "boundary/reporter.h"
#include "kiln/trt/serialization.h"

namespace tk::api {

/// For the caller to delete. It can write to the bytes, so nothing else may hold them.
nv::IHostMemory* new_host_memory(Bytes bytes);

nv::ISerializationConfig* new_serialization_config(nv::SerializationFlags flags,
                                                   const Reporter& creator);

/// Behaves as `IStreamReader::read`.
using StreamRead = std::function<int64_t(void* destination, int64_t size)>;
/// Gives less than `size` only where the stream ends.
size_t fill(const StreamRead& read, void* destination, size_t size);

/// The bytes of the next engine's header, which are fewer if the stream ends.
std::string read_stream_header(const StreamRead& read);
/// Reads exactly one engine, into memory that can be spilled to that folder.
Bytes read_engine_stream(const StreamRead& read, std::string spill_folder);
void write_stream(nv::IStreamWriter& writer, const Bytes& bytes);

}  // namespace tk::api
