// `TensorkilnExecutionProvider`, a plugin of ONNX Runtime. Its tensors are in host memory, so it
// works with the plain `onnxruntime` package, which knows no GPU: each engine copies for itself.

#include <algorithm>
#include <atomic>

#include "provider/part.h"
#include "provider/partition.h"
#include "provider/relay.h"
#include "provider/settings.h"
#include "provider/status.h"

namespace provider {
namespace {

constexpr const char* kName = "TensorkilnExecutionProvider";

class Kernel : public ort::NodeComputeInfo {
 public:
  Kernel(const ort::Graph* graph, const ort::Node* fused, Relay& relay, AddedWeights& added)
      : NodeComputeInfo{}, relay_(relay), part_(graph, fused, relay.options(), added) {
    CreateState = [](NodeComputeInfo*, void*, void** state) -> ort::Status* {
      *state = nullptr;
      return nullptr;
    };
    Compute = [](NodeComputeInfo* self, void*, ort::KernelContext* context) {
      return capture([&] { static_cast<Kernel*>(self)->run(context); });
    };
    ReleaseState = [](NodeComputeInfo*, void*) {};
  }

 private:
  void run(ort::KernelContext* context) {
    const Relay::Visit visit(relay_);
    part_.run(context);
  }

  Relay& relay_;
  Part part_;
};

std::string summary_of(const std::vector<Declined>& declined) {
  if (declined.empty()) return "";
  const auto& [node, reason] = declined.front();
  const std::string others =
      declined.size() == 1 ? "stays" : fmt::format("and {} more stay", declined.size() - 1);
  return fmt::format("node {} {} with ONNX Runtime: {}", describe(node), others, reason);
}

/// One for each of ONNX Runtime's sessions.
class Provider : public ort::Ep {
 public:
  Provider(const ort::SessionOptions* session, const ort::Logger* logger)
      : Ep{}, relay_(read_options(session, logger)), added_(session) {
    GetName = [](const Ep*) { return kName; };
    GetCapability = [](Ep* self, const ort::Graph* graph, ort::EpGraphSupportInfo* support) {
      return capture([&] { static_cast<Provider*>(self)->claim(graph, support); });
    };
    Compile = [](Ep* self, const ort::Graph** graphs, const ort::Node** fused, size_t count,
                 ort::NodeComputeInfo** kernels, ort::Node**) {
      return capture([&] {
        for (size_t i = 0; i < count; ++i) {
          kernels[i] = &static_cast<Provider*>(self)->compile(graphs[i], fused[i]);
        }
      });
    };
    ReleaseNodeComputeInfos = [](Ep*, ort::NodeComputeInfo**, size_t) {};
    OnRunStart = [](Ep* self, const void*) {
      return capture([&] { static_cast<Provider*>(self)->report_declined(); });
    };
  }

 private:
  void claim(const ort::Graph* graph, ort::EpGraphSupportInfo* support) {
    // A branch or a loop's body is offered before its node, which is better taken whole.
    if (ort::Graph_GetParentNode(graph)) return;
    const Relay::Visit visit(relay_);
    const auto [groups, declined] = partition(graph, relay_.options(), added_);
    for (const Nodes& group : groups) {
      const ort::NodeFusionOptions fusion{.drop_constant_initializers =
                                              added_.among(values_entering(group)).empty()};
      ort::check(
          ort::EpGraphSupportInfo_AddNodesToFuse(support, group.data(), group.size(), &fusion));
    }
    model_inputs_ = names_of(ort::Graph_GetInputs(graph));
    declined_ = summary_of(declined);
  }

  Kernel& compile(const ort::Graph* graph, const ort::Node* fused) {
    const Relay::Visit visit(relay_);
    for (const kiln::ShapeRange& range : relay_.options().shapes) {
      if (std::ranges::count(model_inputs_, range.name) > 0) continue;
      fail(kiln::ErrorCode::invalid_argument, "a shape range names '{}', which is no input",
           range.name);
    }
    Kernel& kernel = kernels_.emplace_back(graph, fused, relay_, added_);
    relay_.options().log(kiln::Severity::info, fmt::format("took {} nodes as one engine",
                                                           ort::Graph_GetNodes(graph).size()));
    return kernel;
  }

  /// Not before the first run: ONNX Runtime expands the functions that nobody takes, and asks
  /// again.
  void report_declined() {
    if (declined_.empty() || has_reported_.exchange(true)) return;
    const Relay::Visit visit(relay_);
    relay_.options().log(kiln::Severity::warning, declined_);
  }

  Relay relay_;
  AddedWeights added_;
  std::deque<Kernel> kernels_;
  std::vector<std::string> model_inputs_;
  std::string declined_;
  std::atomic<bool> has_reported_ = false;
};

/// It is listed once, with the CPU, whose memory it takes. The option `device` chooses a GPU.
ort::Status* list_devices(ort::EpFactory* factory, const ort::HardwareDevice* const* devices,
                          size_t count, ort::EpDevice** served, size_t capacity,
                          size_t* served_count) {
  *served_count = 0;
  const auto* const host = std::find_if(devices, devices + count, [](const auto* device) {
    return ort::HardwareDevice_Type(device) == ort::HardwareType::cpu;
  });
  if (host == devices + count || capacity == 0) return nullptr;
  ort::Status* const status = ort::CreateEpDevice(factory, *host, nullptr, nullptr, served);
  *served_count = status ? 0 : 1;
  return status;
}

ort::EpFactory factory = {
    .GetName = [](const ort::EpFactory*) { return kName; },
    .GetVendor = [](const ort::EpFactory*) { return "Tensorkiln"; },
    .GetSupportedDevices = list_devices,
    .CreateEp =
        [](ort::EpFactory*, const ort::HardwareDevice* const*, const ort::KeyValuePairs* const*,
           size_t, const ort::SessionOptions* session, const ort::Logger* logger,
           ort::Ep** result) { return capture([&] { *result = new Provider(session, logger); }); },
    .ReleaseEp = [](ort::EpFactory*, ort::Ep* ep) { delete static_cast<Provider*>(ep); },
    .GetVendorId = [](const ort::EpFactory*) { return uint32_t{0}; },
    .GetVersion = [](const ort::EpFactory*) { return kiln::version(); },
    .CreateDataTransfer = [](ort::EpFactory*, void** result) -> ort::Status* {
      *result = nullptr;
      return nullptr;
    },
    .IsStreamAware = [](const ort::EpFactory*) { return false; },
};

}  // namespace
}  // namespace provider

extern "C" KILN_API ort::Status* CreateEpFactories(const char* /*registered_name*/,
                                                   const ort::ApiBase* base,
                                                   const ort::Logger* /*logger*/,
                                                   ort::EpFactory** factories, size_t capacity,
                                                   size_t* count) {
  ort::api = base->GetApi(ort::kOldestServed);
  if (!ort::api) {
    ort::api = base->GetApi(1);
    const std::string message = fmt::format("Tensorkiln needs ONNX Runtime 1.{} or later, not {}",
                                            ort::kOldestServed, base->GetVersionString());
    return ort::CreateStatus(ort::ErrorCode::fail, message.c_str());
  }
  ort::ep_api = ort::GetEpApi();
  *count = std::min<size_t>(capacity, 1);
  std::fill_n(factories, *count, &provider::factory);
  return nullptr;
}

extern "C" KILN_API ort::Status* ReleaseEpFactory(ort::EpFactory* /*factory*/) { return nullptr; }
