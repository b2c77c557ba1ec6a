#pragma once

// The ways in which serialized bytes come and go.

#include "kiln/trt/tensor_types.h"

namespace nvinfer1 {

/// Bytes that stay valid until this is deleted, whatever happens to the object that made it.
class IHostMemory : public INoCopy {
 public:
  ~IHostMemory() noexcept override = default;
  virtual void* data() const noexcept = 0;
  virtual std::size_t size() const noexcept = 0;
  virtual DataType type() const noexcept = 0;
};

enum class SerializationFlag : int32_t {
  kEXCLUDE_WEIGHTS = 0,       ///< Those that a refit writes.
  kEXCLUDE_LEAN_RUNTIME = 1,  ///< No effect: no engine holds one.
  kINCLUDE_REFIT = 2,  ///< An engine that was loaded stripped stays refittable with its weights.
};
KILN_ENUM_MAX(SerializationFlag, 3)
/// One bit for each `SerializationFlag`.
using SerializationFlags = uint32_t;

/// What `ICudaEngine::serializeWithConfig` writes. The setters refuse a flag that does not exist.
class ISerializationConfig : public INoCopy {
 public:
  ~ISerializationConfig() noexcept override = default;
  virtual bool setFlags(SerializationFlags serializationFlags) noexcept = 0;
  virtual SerializationFlags getFlags() const noexcept = 0;
  virtual bool clearFlag(SerializationFlag serializationFlag) noexcept = 0;
  virtual bool setFlag(SerializationFlag serializationFlag) noexcept = 0;
  virtual bool getFlag(SerializationFlag serializationFlag) const noexcept = 0;
};

enum class SeekPosition : int32_t { kSET = 0, kCUR = 1, kEND = 2 };

namespace v_1_0 {

class IStreamReader : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IStreamReader", 1, 0}; }
  /// The bytes read, which may be fewer than asked for: 0 at the end, negative on an error.
  virtual int64_t read(void* destination, int64_t nbBytes) = 0;
};

class IStreamReaderV2 : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IStreamReaderV2", 1, 0}; }
  /// As `IStreamReader::read`. `destination` is host memory, but in `loadWeightsAsync` on a GPU.
  virtual int64_t read(void* destination, int64_t nbBytes, cudaStream_t stream) noexcept = 0;
  virtual bool seek(int64_t offset, SeekPosition where) noexcept = 0;
};

class IStreamWriter : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IStreamWriter", 1, 0}; }
  /// The bytes written. Anything but `nbBytes` is an error.
  virtual int64_t write(const void* data, int64_t nbBytes) = 0;
};

}  // namespace v_1_0

using IStreamReader = v_1_0::IStreamReader;
using IStreamReaderV2 = v_1_0::IStreamReaderV2;
using IStreamWriter = v_1_0::IStreamWriter;

}  // namespace nvinfer1
