#include "session/sample_runs.h"

#include "base/error.h"
#include "boundary/tensor.h"
#include "plugins/loading.h"
#include "runtime/runtime_cache.h"
#include "session/host_runner.h"

namespace tk::api {
namespace {

analysis::Tensors run(HostRunner& runner, const analysis::Sample& sample) {
  kiln::Tensors inputs;
  for (const auto& [name, tensor] : sample.inputs) inputs.push_back({name, to_public(tensor)});
  try {
    runner.set_inputs(inputs);
    analysis::Tensors outputs;
    for (const kiln::NamedTensor& output : runner.run()) {
      outputs.push_back(shared_from_public(output.tensor));
    }
    return outputs;
  } catch (const Error& error) {
    fail(error.fault(), "{}: {}", sample.name, error.what());
  }
}

}  // namespace

Tensor shared_from_public(const kiln::Tensor& tensor) {
  const Tensor view = from_public(tensor);
  const Bytes bytes(std::make_shared<kiln::Tensor>(tensor), view.bytes().data(),
                    view.bytes().size());
  return {view.dtype(), view.shape(), bytes};
}

analysis::Loader make_loader(const DeviceChoice& choice, const DeviceOptions& options,
                             ContextOptions context, bool allows_host_code) {
  context.arena = ArenaStrategy::on_demand;
  context.is_probe = true;
  // An engine runs a few times, and gives the same results only if its kernels stay the same.
  if (context.programs.specialization == Specialization::lazy) {
    context.programs.specialization = Specialization::none;
  }
  if (!context.programs.cache) context.programs.cache = std::make_shared<RuntimeCache>();
  return [=](EngineFile file) {
    file.formats.clear();  // Samples are row-major, and results are read from the device.
    file.shape_outputs.clear();
    auto device = open_device(choice, device_options(file.settings, options), Buffers::ours);
    const auto engine =
        load_engine(std::move(file), std::move(device), {choice.ordinal, allows_host_code});
    const auto runner = std::make_shared<HostRunner>(engine, context, choice.ordinal);
    return [runner](const analysis::Sample& sample) { return run(*runner, sample); };
  };
}

}  // namespace tk::api
