#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <cstring>

#include "base/error.h"
#include "cpu/cpu_device.h"
#include "ir/ops.h"
#include "runtime/context.h"

namespace tk {

using Reals = std::vector<double>;

/// The CPU device, counting what the runtime asks of it. Fresh memory is filled with 0xff.
class CountingDevice final : public Device {
 public:
  std::atomic<int> modules = 0;
  std::atomic<int> programs_made = 0;
  std::atomic<int> programs_alive = 0;
  std::atomic<int> runs = 0;
  std::atomic<int> tunes = 0;
  std::atomic<int> allocations = 0;
  std::atomic<int> reads = 0;  ///< Copies to the host.
  std::atomic<size_t> bytes_in_use = 0;
  int failing_allocation = -1;
  bool capturing = false;
  /// Programs do nothing, so that only the runtime's own work is left.
  bool is_idle = false;

  std::string name() const override { return cpu_->name(); }
  bool is_host() const override { return true; }
  bool is_capturing(Stream /*stream*/) const override { return capturing; }
  std::shared_ptr<void> create_stream() override { return cpu_->create_stream(); }
  void synchronize(Stream stream) override { cpu_->synchronize(stream); }
  size_t weight_size() const override { return cpu_->weight_size(); }

  DeviceMemory allocate(size_t size) override {
    if (allocations++ == failing_allocation) fail(Fault::out_of_memory, "no memory");
    const DeviceMemory memory = cpu_->allocate(size);
    std::memset(memory.get(), 0xff, size);
    bytes_in_use += size;
    return {memory.get(), [this, memory, size](void*) { bytes_in_use -= size; }};
  }

  void copy(void* to, const void* from, size_t size, Direction direction, Stream stream) override {
    if (direction == Direction::to_host) ++reads;
    cpu_->copy(to, from, size, direction, stream);
  }

  std::vector<float> time(int count, const std::function<void()>& enqueue, Stream stream) override {
    return cpu_->time(count, enqueue, stream);
  }

  std::unique_ptr<Module> load(std::shared_ptr<const Graph> graph) override {
    ++modules;
    return std::make_unique<CountingModule>(*this, cpu_->load(std::move(graph)));
  }

 private:
  struct CountingProgram final : Program {
    CountingProgram(CountingDevice& owner, std::unique_ptr<Program> program)
        : device(owner), inner(std::move(program)) {
      ++device.programs_made;
      ++device.programs_alive;
    }
    ~CountingProgram() override { --device.programs_alive; }

    size_t arena_size() const override { return inner->arena_size(); }
    void run(const Frame& frame) override {
      ++device.runs;
      if (!device.is_idle) inner->run(frame);
    }
    void tune() override { ++device.tunes; }
    std::vector<Layer> layers() const override { return inner->layers(); }
    std::vector<float> profile(const Frame& frame) override {
      return std::vector<float>(inner->profile(frame).size(), 1);
    }

    CountingDevice& device;
    std::unique_ptr<Program> inner;
  };

  struct CountingModule final : Module {
    CountingModule(CountingDevice& owner, std::unique_ptr<Module> module)
        : device(owner), inner(std::move(module)) {}

    std::optional<size_t> arena_bound() const override { return inner->arena_bound(); }
    std::vector<Layer> layers() const override { return inner->layers(); }
    std::unique_ptr<Program> program(const Bindings& bindings,
                                     const ProgramOptions& options) const override {
      return std::make_unique<CountingProgram>(device, inner->program(bindings, options));
    }

    CountingDevice& device;
    std::unique_ptr<Module> inner;
  };

  std::shared_ptr<Device> cpu_ = open_cpu_device({.threads = 1});
};

inline Tensor floats(Ints shape, const Reals& values) {
  return Tensor::of_reals(DType::f32, std::move(shape), values);
}
inline Tensor floats(const Reals& values) { return floats({std::ssize(values)}, values); }
inline Tensor ones(const Ints& shape) { return floats(shape, Reals(element_count(shape), 1)); }
inline Tensor integer(int64_t value) { return Tensor::of_integers(DType::i64, {}, {value}); }
inline Tensor boolean(bool value) { return Tensor::of_integers(DType::boolean, {}, {value}); }

inline Reals values_of(const Tensor& tensor) {
  Reals values;
  for (int64_t i = 0; i < tensor.size(); ++i) values.push_back(tensor.real(i));
  return values;
}

/// Runs with an allocator for each output.
inline std::vector<Tensor> run(Context& context, const std::vector<Tensor>& inputs) {
  for (int i = 0; i < std::ssize(inputs); ++i) {
    context.set_input_shape(i, inputs[i].shape());
    context.set_address(i, inputs[i].size() == 0 ? nullptr : inputs[i].bytes().data());
  }
  const std::vector<Port>& ports = context.engine().ports();
  std::vector<Bytes> memory(ports.size());
  std::vector<Tensor> outputs;
  for (int i = context.engine().input_count(); i < std::ssize(ports); ++i) {
    const auto allocate = [&, i](size_t size, Stream) -> void* {
      EXPECT_GT(size, 0U);
      memory[i] = Bytes::allocate(size);
      return std::memset(memory[i].mutable_data(), 0xff, size);
    };
    const auto notify = [&, i](const Ints& shape) {
      const DType dtype = ports[i].type.dtype;
      outputs.emplace_back(dtype, shape,
                           memory[i].slice(0, byte_size(dtype, element_count(shape))));
    };
    context.set_output_allocator(i, {allocate, notify});
  }
  context.enqueue(nullptr);
  for (int i = context.engine().input_count(); i < std::ssize(ports); ++i) {
    context.set_output_allocator(i, {});
  }
  return outputs;
}

/// The message of the `Error` that `action` throws.
template <class Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

#define EXPECT_REFUSED(statement, words) \
  EXPECT_PRED_FORMAT2(testing::IsSubstring, words, error_of([&] { statement; }))

class RuntimeTest : public testing::Test {
 protected:
  Value input(const std::string& name, DType dtype, Shape shape) {
    return graph->add_input(name, {dtype, std::move(shape)});
  }

  /// The profile that allows what the symbols' ranges do.
  Profile widest_profile() const {
    Profile profile;
    for (const Value value : graph->inputs()) {
      Bounds& bounds = profile.shapes[value.attributes().text("name")];
      for (const Dim& dim : value.shape()) {
        bounds.min.push_back(dim.range().low);
        bounds.max.push_back(dim.range().high);
      }
      bounds.opt = bounds.min;
    }
    return profile;
  }

  /// Through a file, as every engine goes.
  std::shared_ptr<const Engine> load(std::vector<Profile> profiles = {}) const {
    if (profiles.empty()) profiles = {widest_profile()};
    return std::make_shared<Engine>(
        read_engine(write_engine({.graph = graph, .profiles = std::move(profiles)})), device);
  }

  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  std::shared_ptr<CountingDevice> device = std::make_shared<CountingDevice>();
};

}  // namespace tk
