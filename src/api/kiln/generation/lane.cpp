#include "api/kiln/generation/lane.h"

#include <bit>
#include <cstring>

#include "session/session.h"

namespace tk::generation {

Lane::Lane(const kiln::Session& session, Stream stream)
    : runner_(kiln::SessionState::of(session).loaded.engine,
              kiln::SessionState::of(session).context_options, kiln::gpu_of(session)),
      device_(runner_.context().engine().device()),
      stream_(stream) {}

void* Lane::on_device(const std::string& name, size_t size) {
  Buffer& buffer = device_buffers_[name];
  if (size > buffer.size) buffer = {device_.allocate(std::bit_ceil(size)), std::bit_ceil(size)};
  return buffer.memory.get();
}

void* Lane::shared(const std::string& name, size_t size) {
  Buffer& buffer = shared_buffers_[name];
  if (size > buffer.size)
    buffer = {device_.allocate_shared(std::bit_ceil(size)), std::bit_ceil(size)};
  return buffer.memory.get();
}

kiln::InputView Lane::share(const kiln::NamedTensor& input) {
  const auto& [name, tensor] = input;
  void* const memory =
      std::memcpy(shared(name, tensor.byte_size()), tensor.bytes(), tensor.byte_size());
  return {name, tensor.type(), tensor.shape(), memory, !device_.is_host()};
}

kiln::InputView Lane::stage(const kiln::NamedTensor& input) {
  kiln::InputView view = share(input);
  if (device_.is_host()) return view;
  const size_t size = input.tensor.byte_size();
  void* const memory = on_device(input.name, size);
  device_.copy(memory, view.data, size, Direction::within_device, stream_);
  view.data = memory;
  return view;
}

void Lane::enqueue(const std::vector<kiln::InputView>& inputs, const kiln::OutputMemory& outputs) {
  runner_.set_inputs(inputs, stream_);
  runner_.enqueue_into(outputs);
}

}  // namespace tk::generation
