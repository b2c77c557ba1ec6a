#include "session/device_rates.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "ir/ops.h"

namespace tk::api {
namespace {

/// A graph of one input and one output, ready to be timed.
class Probe {
 public:
  Probe(Device& device, const std::shared_ptr<Graph>& graph, const Tensor& input,
        ProgramOptions options)
      : device_(device), stream_(device.create_stream()), module_(device.load(graph)) {
    options.specialization = Specialization::none;
    options.progress = nullptr;
    program_ = module_->program({}, options);
    const Type& result = graph->outputs()[0].value.type();
    input_ = device.allocate(input.bytes().size());
    output_ =
        device.allocate(byte_size(result.dtype, element_count(Bindings().evaluate(result.shape))));
    arena_ = device.allocate(std::max<size_t>(program_->arena_size(), 1));
    device.copy(input_.get(), input.bytes().data(), input.bytes().size(), Direction::to_device,
                stream_.get());
  }

  void tune() { program_->tune(); }

  double best_seconds(int runs) {
    const void* const input = input_.get();
    void* const output = output_.get();
    const Frame frame{{&input, 1}, {&output, 1}, arena_.get(), stream_.get()};
    const auto times = device_.time(runs, [&] { program_->run(frame); }, stream_.get());
    return std::max(*std::ranges::min_element(times) / 1e3, 1e-9);
  }

 private:
  Device& device_;
  std::shared_ptr<void> stream_;
  DeviceMemory input_, output_, arena_;
  std::unique_ptr<Module> module_;
  std::unique_ptr<Program> program_;
};

/// Not zeros, on which a GPU draws less power and so runs faster than on any real data.
Tensor random_rows(DType dtype, int64_t rows, int64_t columns) {
  std::minstd_rand random;
  std::uniform_real_distribution<double> uniform(is_unsigned(dtype) ? 0 : -4, 4);
  Tensor row(dtype, {columns});
  for (int64_t i = 0; i < columns; ++i) row.set_real(i, uniform(random));
  const Tensor all(dtype, {rows, columns});
  const size_t size = row.bytes().size();
  for (int64_t i = 0; i < rows; ++i) {
    std::memcpy(all.data<std::byte>() + i * size, row.bytes().data(), size);
  }
  return all;
}

constexpr int kRuns = 8;

}  // namespace

double measure_flops_per_second(Device& device, DType factors, const ProgramOptions& options) {
  DType sums = factors;
  if (bit_width(factors) == 8) sums = is_float(factors) ? DType::f32 : DType::i32;
  // Devices differ a millionfold, so the size grows until a run is long enough to time.
  for (int64_t n = 64;; n *= 4) {
    const Tensor values = random_rows(factors, n, n);
    const auto graph = std::make_shared<Graph>();
    const Value x = graph->add_input("x", {factors, {n, n}});
    graph->add_output("y", matmul(cast(x, sums), cast(constant(*graph, values), sums)));
    Probe probe(device, graph, values, options);
    if (n < 4096 && probe.best_seconds(3) < 1.5e-3) continue;
    probe.tune();
    return 2.0 * static_cast<double>(n * n * n) / probe.best_seconds(kRuns);
  }
}

double measure_bytes_per_second(Device& device, const ProgramOptions& options) {
  constexpr int64_t kColumns = 1024;
  for (int64_t rows = 8;; rows *= 16) {
    const Tensor values = random_rows(DType::f32, rows, kColumns);
    const auto graph = std::make_shared<Graph>();
    graph->add_output("y", -graph->add_input("x", {DType::f32, {rows, kColumns}}));
    Probe probe(device, graph, values, options);
    const size_t moved = 2 * values.bytes().size();
    if (moved < size_t{256} << 20 && probe.best_seconds(3) < 20e-3) continue;
    probe.tune();
    return static_cast<double>(moved) / probe.best_seconds(kRuns);
  }
}

}  // namespace tk::api
