#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "kiln/trt/plugin_registry.h"
#include "plugins/library.h"

namespace tk::api {

/// What a creator is known by.
struct PluginId {
  std::string name;
  std::string version;
  std::string space;  ///< Its namespace.
  bool operator==(const PluginId&) const = default;

  /// Those of the same plugin's creators for the CPU device, and for a GPU.
  PluginId for_host() const;
  PluginId for_gpu() const;
};
/// As in "plugin 'Scale' version 1 in namespace 'acme'".
std::string to_string(const PluginId& id);

/// A copy of a namespace that is never freed, since `setPluginNamespace` may keep the pointer.
const char* lasting(const std::string& space);

/// Null for a creator of the other kind.
nv::IPluginCreatorV3One* as_v3(nv::IPluginCreatorInterface& creator);
nv::IPluginCreator* as_v2(nv::IPluginCreatorInterface& creator);

/// Safe to share between threads. It calls none of the caller's code while it is locked.
class Registry final : public Adapter<nv::IPluginRegistry> {
 public:
  /// One that falls back on `parent`, which must outlive it.
  explicit Registry(nv::ILogger& logger, const Registry* parent = &global());
  ~Registry() override;
  static Registry& global();

  /// Registers all of its creators, or fails and registers none.
  void add(const Library& library);
  bool has(const Library& library) const;
  /// Here, and then in the parent. Null if there is none.
  nv::IPluginCreatorInterface* find(const PluginId& id) const;
  /// What can be found with this name.
  std::vector<PluginId> namesakes(const std::string& name) const;

  bool isParentSearchEnabled() const override;
  void setParentSearchEnabled(bool enabled) override;
  PluginLibraryHandle loadLibrary(const char* path) noexcept override;
  void deregisterLibrary(PluginLibraryHandle handle) noexcept override;
  bool registerCreator(nv::IPluginCreatorInterface& creator, const char* space) noexcept override;
  bool deregisterCreator(const nv::IPluginCreatorInterface& creator) noexcept override;
  nv::IPluginCreatorInterface* getCreator(const char* name, const char* version,
                                          const char* space) noexcept override;
  nv::IPluginCreator* getPluginCreator(const char* name, const char* version,
                                       const char* space) noexcept override;
  nv::IPluginCreatorInterface* const* getAllCreators(int32_t* count) const noexcept override;
  nv::IPluginCreatorInterface* const* getAllCreatorsRecursive(int32_t* count) noexcept override;
  nv::IPluginCreator* const* getPluginCreatorList(int32_t* count) const noexcept override;
  nv::IPluginResource* acquirePluginResource(const char* key,
                                             nv::IPluginResource* resource) noexcept override;
  int32_t releasePluginResource(const char* key) noexcept override;

 private:
  struct Entry {
    PluginId id;
    std::string own_space;  ///< It is also found by the namespace that it gives itself.
    nv::IPluginCreatorInterface* creator;
    void* library;
  };
  struct Resource {
    std::shared_ptr<nv::IPluginResource> clone;
    int users = 0;
  };

  void add(const std::vector<Registration>& registrations, void* library);
  std::vector<Entry> entries(bool with_parent) const;

  const Registry* const parent_;
  mutable std::mutex mutex_;
  bool searches_parent_ = true;
  std::vector<Entry> entries_;
  std::map<std::string, Resource, std::less<>> resources_;
};

}  // namespace tk::api
