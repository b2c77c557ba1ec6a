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

/// Reads exactly one engine through `read`, which behaves as `IStreamReader::read`.
Bytes read_engine_stream(const std::function<int64_t(void* destination, int64_t size)>& read);
void write_stream(nv::IStreamWriter& writer, const Bytes& bytes);

}  // namespace tk::api
