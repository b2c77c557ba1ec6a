#include "plugins/loading.h"

#include <algorithm>

#include "base/file.h"
#include "cuda/driver/gpu.h"
#include "kiln/plugins.h"
#include "plugins/loggers.h"
#include "plugins/module.h"

namespace tk::api {
namespace {

[[noreturn]] void fail_missing(const PluginId& id, bool is_host, const Registry& registry) {
  if (is_host && registry.find(id) != nullptr) {
    fail(Fault::unsupported,
         "{} runs only on a GPU; to run on the CPU, it needs a creator in the namespace '{}' whose "
         "plugins take host addresses",
         id, id.for_host().space);
  }
  if (!is_host && registry.find(id.for_host()) != nullptr) {
    fail(Fault::unsupported,
         "{} has a creator only for the CPU; choose that device (KILN_DEVICE=cpu)", id);
  }
  const std::vector<PluginId> others = registry.namesakes(id.name);
  fail(Fault::unsupported, "{} is not registered{}{}; load its library first", id,
       others.empty() ? "" : ", only ", join(others, " and "));
}

std::unique_ptr<Plugin> restore(PluginNode& stored, const std::string& name, bool is_host,
                                const Registry& registry) {
  const PluginId id = is_host ? stored.id.for_host() : stored.id;
  nv::IPluginCreatorInterface* const creator = registry.find(id);
  if (creator == nullptr) fail_missing(stored.id, is_host, registry);
  if (stored.abilities.needs_bounds) {
    fail(Fault::invalid_argument,
         "{} must be told its largest sizes in the build; give each dynamic input a profile "
         "(--shape)",
         stored.id);
  }
  const nv::PluginFieldCollection& fields = stored.fields.collection();
  if (auto* v3 = as_v3(*creator); v3 != nullptr && stored.generation == 3) {
    return adopt(v3->createPlugin(name.c_str(), &fields, nv::TensorRTPhase::kRUNTIME), id);
  }
  nv::IPluginCreator* const v2 = as_v2(*creator);
  if (v2 == nullptr || stored.generation != 2 || fields.nbFields != 1 ||
      fields.fields->type != nv::PluginFieldType::kUNKNOWN) {
    fail(Fault::unsupported,
         "the engine holds {} as an IPluginV{}, which its creator does not make; build it again",
         id, stored.generation);
  }
  return adopt(v2->deserializePlugin(name.c_str(), fields.fields->data, fields.fields->length), id);
}

PluginSite site_of(Device& device, const PluginPolicy& policy, const LibrarySources& sources) {
  const auto gpu = device.is_host() ? nullptr : cuda::open_gpu(policy.ordinal);
  const auto enter = [gpu](const std::function<void()>& work) {
    std::optional<cuda::ContextScope> scope;
    if (gpu) scope.emplace(*gpu);
    work();
  };
  return {device, enter, policy.recorder, gpu ? sources : LibrarySources()};
}

}  // namespace

std::shared_ptr<Engine> load_engine(EngineFile file, std::shared_ptr<Device> device,
                                    const PluginPolicy& policy) {
  Registry registry(global_logger(), policy.registry ? policy.registry : &Registry::global());
  for (const auto& [name, code] : file.libraries) {
    if (!policy.allows_host_code) {
      fail(Fault::invalid_argument,
           "the engine carries the plugin library '{}', whose code would run in this process; if "
           "you trust it, allow host code (setEngineHostCodeAllowed, --allow-host-code)",
           name);
    }
    registry.add(open_library(name, code, policy.tempfiles));
  }

  Device& target = *device;
  const LibrarySources sources{file.settings.cublas, file.settings.cudnn};
  const auto load = [&](const Node& node) {
    try {
      PluginNode stored = PluginNode::read(node);
      PluginSite site = site_of(target, policy, sources);
      const std::string name = node.origin.empty() ? "" : node.origin[0]->name;
      std::unique_ptr<Plugin> plugin;
      site.enter([&] {
        plugin = restore(stored, name, target.is_host(), registry);
        plugin->start();
      });
      return make_plugin_module(node, std::move(stored), std::move(plugin), std::move(site));
    } catch (const Error& error) {
      fail(error.fault(), "{}: {}", node.origin, error.what());
    }
  };
  return std::make_shared<Engine>(std::move(file), std::move(device), load);
}

std::vector<PluginLibrary> read_libraries(const std::vector<std::string>& paths) {
  std::vector<PluginLibrary> libraries;
  for (const std::string& path : paths) {
    const Bytes code = read_file(path);
    if (!code.view().starts_with("\177ELF")) {
      fail(Fault::invalid_argument, "'{}' is not a shared library, so it holds no plugins", path);
    }
    const auto is_same = [&](const PluginLibrary& other) {
      return other.code.view() == code.view();
    };
    if (std::ranges::any_of(libraries, is_same)) continue;
    libraries.push_back({path.substr(path.rfind('/') + 1), code});
  }
  return libraries;
}

}  // namespace tk::api

kiln::Status kiln::load_plugins(const std::string& library) {
  return tk::api::capture([&] {
    using namespace tk::api;
    static std::mutex mutex;
    const Library& opened = open_library(library);
    const std::lock_guard lock(mutex);
    if (!Registry::global().has(opened)) Registry::global().add(opened);
    return std::monostate();
  });
}
