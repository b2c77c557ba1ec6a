#pragma once

#include <map>

#include "session/host_runner.h"

namespace tk::generation {

/// Runs a session without waiting for the device. Steps alternate between two lanes, so the host
/// prepares one while the device works on the other, and each lane's addresses stay the same.
class Lane {
 public:
  Lane(const kiln::Session& session, Stream stream);

  /// The lane's buffer of this name, which moves only if it must grow.
  void* on_device(const std::string& name, size_t size);
  /// The same in host memory that kernels can address.
  void* shared(const std::string& name, size_t size);

  /// An input that kernels read from the host's memory, which suits one that is read once.
  kiln::InputView share(const kiln::NamedTensor& input);
  /// An input that is copied to the device in the order of the stream.
  kiln::InputView stage(const kiln::NamedTensor& input);

  void enqueue(const std::vector<kiln::InputView>& inputs, const kiln::OutputMemory& outputs);
  /// For this lane's latest run alone. Fails by its faults.
  void wait() { runner_.synchronize(); }

 private:
  struct Buffer {
    std::shared_ptr<void> memory;
    size_t size = 0;
  };

  api::HostRunner runner_;  ///< It keeps the device alive, so it must be the last to go.
  Device& device_;
  Stream stream_;
  std::map<std::string, Buffer> device_buffers_;
  std::map<std::string, Buffer> shared_buffers_;
};

}  // namespace tk::generation
