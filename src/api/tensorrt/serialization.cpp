#include "api/tensorrt/serialization.h"

#include <cstring>

#include "base/pages.h"
#include "boundary/arguments.h"
#include "format/engine_header.h"

namespace tk::api {
namespace {

class HostMemory final : public nv::IHostMemory {
 public:
  explicit HostMemory(Bytes bytes) : bytes_(std::move(bytes)) {}

  void* data() const noexcept override { return bytes_.mutable_data(); }
  size_t size() const noexcept override { return bytes_.size(); }
  nv::DataType type() const noexcept override { return nv::DataType::kINT8; }

 private:
  Bytes bytes_;
};

class SerializationConfig final : public nv::ISerializationConfig {
 public:
  using Flag = nv::SerializationFlag;

  SerializationConfig(nv::SerializationFlags flags, const Reporter& creator)
      : reporter_(creator.follower("ISerializationConfig")), flags_(flags) {}

  bool setFlags(nv::SerializationFlags flags) noexcept override {
    return reporter_.succeeds([&] {
      if (flags >> nv::EnumMax<Flag>() != 0) {
        fail(Fault::invalid_argument, "{:#x} has bits that are no SerializationFlag", flags);
      }
      flags_ = flags;
    });
  }
  nv::SerializationFlags getFlags() const noexcept override { return flags_; }
  bool clearFlag(Flag flag) noexcept override {
    return reporter_.succeeds([&] { flags_ &= ~bits(checked_enum(flag)); });
  }
  bool setFlag(Flag flag) noexcept override {
    return reporter_.succeeds([&] { flags_ |= bits(checked_enum(flag)); });
  }
  bool getFlag(Flag flag) const noexcept override { return flags_ & bits(flag); }

 private:
  Reporter reporter_;
  nv::SerializationFlags flags_;
};

}  // namespace

size_t fill(const StreamRead& read, void* destination, size_t size) {
  size_t done = 0;
  while (done < size) {
    const auto wanted = static_cast<int64_t>(size - done);
    const int64_t count = read(static_cast<std::byte*>(destination) + done, wanted);
    if (count == 0) break;
    if (count < 0 || count > wanted) {
      fail(Fault::io, "the stream reader returned {} when asked for {} bytes", count, wanted);
    }
    done += static_cast<size_t>(count);
  }
  return done;
}

nv::IHostMemory* new_host_memory(Bytes bytes) { return new HostMemory(std::move(bytes)); }

nv::ISerializationConfig* new_serialization_config(nv::SerializationFlags flags,
                                                   const Reporter& creator) {
  return new SerializationConfig(flags, creator);
}

std::string read_stream_header(const StreamRead& read) {
  std::string start(kEngineHeaderSize, '\0');
  // Metadata shows in the first five bytes, and is skipped.
  size_t filled = fill(read, start.data(), 5);
  if (size_t left = metadata_size({start.data(), filled}); left >= filled) {
    for (left -= filled; left > 0 && filled > 0; left -= filled) {
      filled = fill(read, start.data(), std::min(left, start.size()));
    }
    filled = 0;
  }
  filled += fill(read, start.data() + filled, start.size() - filled);
  return start.substr(0, filled);
}

Bytes read_engine_stream(const StreamRead& read, std::string spill_folder) {
  const std::string start = read_stream_header(read);
  const size_t size = read_header(start).file_size;
  Bytes bytes = allocate_spillable(size, std::move(spill_folder));
  std::memcpy(bytes.mutable_data(), start.data(), start.size());
  const size_t rest = fill(read, bytes.mutable_data() + start.size(), size - start.size());
  if (start.size() + rest < size) {
    fail(Fault::invalid_model, "the stream ends after {} of the engine's {} bytes",
         start.size() + rest, size);
  }
  return bytes;
}

void write_stream(nv::IStreamWriter& writer, const Bytes& bytes) {
  const int64_t count = writer.write(bytes.data(), std::ssize(bytes));
  if (count != std::ssize(bytes)) {
    fail(Fault::io, "the stream writer returned {} when given the engine's {} bytes", count,
         bytes.size());
  }
}

}  // namespace tk::api
