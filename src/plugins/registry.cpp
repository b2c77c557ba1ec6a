#include "plugins/registry.h"

#include <algorithm>
#include <set>

#include "boundary/arguments.h"
#include "plugins/loggers.h"

namespace tk::api {
namespace {

constexpr std::string_view kHost = KILN_HOST_NAMESPACE;

bool is_of_kind(const nv::IPluginCreatorInterface& creator, std::string_view kind) {
  const char* const own = creator.getInterfaceInfo().kind;
  return own != nullptr && own == kind;
}

template <class Creator>
PluginId id_of(const Creator& creator) {
  const char* const space = creator.getPluginNamespace();
  return {std::string(checked_text(creator.getPluginName(), "the creator's name")),
          std::string(checked_text(creator.getPluginVersion(), "the creator's version")),
          space != nullptr ? space : ""};
}

PluginId own_id(nv::IPluginCreatorInterface& creator) {
  if (const auto* v3 = as_v3(creator)) return id_of(*v3);
  if (const auto* v2 = as_v2(creator)) return id_of(*v2);
  fail(Fault::unsupported, "a creator must be an IPluginCreatorV3One or an IPluginCreator");
}

/// Keeps the list in `storage`, as the caller gets only a pointer.
template <class Creator, class Entries, class Pick>
Creator* const* list(const Entries& entries, const Pick& pick, std::vector<Creator*>& storage,
                     int32_t* count) {
  storage.clear();
  for (const auto& entry : entries) {
    if (Creator* creator = pick(*entry.creator)) storage.push_back(creator);
  }
  if (count != nullptr) *count = static_cast<int32_t>(storage.size());
  return storage.data();
}

nv::IPluginCreatorInterface* as_any(nv::IPluginCreatorInterface& creator) { return &creator; }

}  // namespace

const char* lasting(const std::string& space) {
  static auto& spaces = *new std::set<std::string>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  return spaces.insert(space).first->c_str();
}

PluginId PluginId::for_gpu() const {
  return {name, version,
          space.substr(0, space.size() - (space.ends_with(kHost) ? kHost.size() : 0))};
}

PluginId PluginId::for_host() const {
  return {name, version, for_gpu().space + std::string(kHost)};
}

std::string to_string(const PluginId& id) {
  const std::string where = id.space.empty() ? "" : str(" in namespace '{}'", id.space);
  return str("plugin '{}' version {}{}", id.name, id.version, where);
}

nv::IPluginCreatorV3One* as_v3(nv::IPluginCreatorInterface& creator) {
  const bool is_one = is_of_kind(creator, "PLUGIN CREATOR_V3ONE");
  return is_one ? static_cast<nv::IPluginCreatorV3One*>(&creator) : nullptr;
}

nv::IPluginCreator* as_v2(nv::IPluginCreatorInterface& creator) {
  const bool is_one = is_of_kind(creator, "PLUGIN CREATOR_V1");
  return is_one ? static_cast<nv::IPluginCreator*>(&creator) : nullptr;
}

Registry::Registry(nv::ILogger& logger, const Registry* parent)
    : Adapter("IPluginRegistry", logger), parent_(parent) {}

Registry::~Registry() {
  for (const auto& [key, resource] : resources_) resource.clone->release();
}

Registry& Registry::global() {
  // Never destroyed, as static creators leave it when they are.
  static auto& registry = *new Registry(global_logger(), nullptr);
  return registry;
}

void Registry::add(const Library& library) { add(library.creators, library.handle); }

bool Registry::has(const Library& library) const {
  return std::ranges::count(entries(false), library.handle, &Entry::library) != 0;
}

void Registry::add(const std::vector<Registration>& registrations, void* library) {
  std::vector<Entry> added;
  for (const auto& [creator, asked] : registrations) {
    PluginId id = own_id(*creator);
    const std::string own_space = id.space;
    // A creator for the host must never be taken for a GPU's, wherever it is asked to go.
    if (id == id.for_host()) {
      if (!asked.empty()) id = PluginId{id.name, id.version, asked}.for_host();
    } else if (!asked.empty() || library == nullptr) {
      id.space = asked;
    }
    added.push_back({id, id == id.for_host() ? id.space : own_space, creator, library});
  }
  {
    const std::lock_guard lock(mutex_);
    std::vector<Entry> all = entries_;
    for (const Entry& entry : added) {
      if (std::ranges::count(all, entry.id, &Entry::id) != 0) {
        fail(Fault::invalid_argument, "{} is already registered", entry.id);
      }
      all.push_back(entry);
    }
    entries_ = std::move(all);
  }
  for (const Entry& entry : added) {
    nv::IPluginCreator* const v2 = as_v2(*entry.creator);
    if (v2 != nullptr && !entry.id.space.empty()) v2->setPluginNamespace(lasting(entry.id.space));
  }
}

std::vector<Registry::Entry> Registry::entries(bool with_parent) const {
  std::unique_lock lock(mutex_);
  std::vector<Entry> all = entries_;
  with_parent = with_parent && searches_parent_ && parent_ != nullptr;
  lock.unlock();
  if (with_parent) std::ranges::move(parent_->entries(true), std::back_inserter(all));
  return all;
}

nv::IPluginCreatorInterface* Registry::find(const PluginId& id) const {
  std::unique_lock lock(mutex_);
  auto found = std::ranges::find(entries_, id, &Entry::id);
  if (found == entries_.end() && !id.space.empty()) {
    found = std::ranges::find_if(entries_, [&](const Entry& entry) {
      return id == PluginId{entry.id.name, entry.id.version, entry.own_space};
    });
  }
  if (found != entries_.end()) return found->creator;
  if (!searches_parent_ || parent_ == nullptr) return nullptr;
  lock.unlock();
  return parent_->find(id);
}

std::vector<PluginId> Registry::namesakes(const std::string& name) const {
  std::vector<PluginId> ids;
  for (const Entry& entry : entries(true)) {
    if (entry.id.name == name) ids.push_back(entry.id);
  }
  return ids;
}

bool Registry::isParentSearchEnabled() const {
  const std::lock_guard lock(mutex_);
  return searches_parent_;
}

void Registry::setParentSearchEnabled(bool enabled) {
  const std::lock_guard lock(mutex_);
  searches_parent_ = enabled;
}

Registry::PluginLibraryHandle Registry::loadLibrary(const char* path) noexcept {
  return attempt(nullptr, [&] {
    const Library& library = open_library(std::string(checked_text(path, "the library's path")));
    add(library);
    return library.handle;
  });
}

void Registry::deregisterLibrary(PluginLibraryHandle handle) noexcept {
  succeeds([&] {
    const auto is_its = [&](const Entry& entry) { return entry.library == handle; };
    const std::lock_guard lock(mutex_);
    if (handle == nullptr || std::erase_if(entries_, is_its) == 0) {
      fail(Fault::invalid_argument, "{} is not the handle of a library in this registry", handle);
    }
  });
}

bool Registry::registerCreator(nv::IPluginCreatorInterface& creator, const char* space) noexcept {
  return succeeds([&] {
    const Registration registration{&creator, std::string(checked_text(space, "the namespace"))};
    if (parent_ != nullptr || !give_to_loading_library(registration)) add({registration}, nullptr);
  });
}

bool Registry::deregisterCreator(const nv::IPluginCreatorInterface& creator) noexcept {
  const std::lock_guard lock(mutex_);
  return std::erase_if(entries_, [&](const Entry& entry) { return entry.creator == &creator; }) > 0;
}

nv::IPluginCreatorInterface* Registry::getCreator(const char* name, const char* version,
                                                  const char* space) noexcept {
  return attempt(nullptr, [&] {
    return find({std::string(checked_text(name, "the plugin's name")),
                 std::string(checked_text(version, "the plugin's version")),
                 std::string(checked_text(space, "the namespace"))});
  });
}

nv::IPluginCreator* Registry::getPluginCreator(const char* name, const char* version,
                                               const char* space) noexcept {
  nv::IPluginCreatorInterface* const creator = getCreator(name, version, space);
  return creator != nullptr ? as_v2(*creator) : nullptr;
}

nv::IPluginCreatorInterface* const* Registry::getAllCreators(int32_t* count) const noexcept {
  thread_local std::vector<nv::IPluginCreatorInterface*> storage;
  return attempt(nullptr, [&] { return list(entries(false), as_any, storage, count); });
}

nv::IPluginCreatorInterface* const* Registry::getAllCreatorsRecursive(int32_t* count) noexcept {
  thread_local std::vector<nv::IPluginCreatorInterface*> storage;
  return attempt(nullptr, [&] { return list(entries(true), as_any, storage, count); });
}

nv::IPluginCreator* const* Registry::getPluginCreatorList(int32_t* count) const noexcept {
  thread_local std::vector<nv::IPluginCreator*> storage;
  return attempt(nullptr, [&] { return list(entries(false), as_v2, storage, count); });
}

nv::IPluginResource* Registry::acquirePluginResource(const char* key,
                                                     nv::IPluginResource* resource) noexcept {
  return attempt(nullptr, [&] {
    const std::string name(checked_text(key, "the key"));
    std::shared_ptr<nv::IPluginResource> clone;
    std::unique_lock lock(mutex_);
    if (!resources_.contains(name)) {
      lock.unlock();
      if (resource != nullptr) clone.reset(resource->clone());
      if (!clone) fail(Fault::invalid_argument, "the resource '{}', or its clone, is null", name);
      lock.lock();
    }
    Resource& shared = resources_.try_emplace(name, Resource{clone}).first->second;
    ++shared.users;
    nv::IPluginResource* const given = shared.clone.get();
    lock.unlock();
    if (clone && clone.get() != given) clone->release();  // Another thread was first.
    return given;
  });
}

int32_t Registry::releasePluginResource(const char* key) noexcept {
  return attempt(-1, [&] {
    std::unique_lock lock(mutex_);
    const auto found = resources_.find(checked_text(key, "the key"));
    if (found == resources_.end()) fail(Fault::invalid_argument, "there is no resource '{}'", key);
    if (--found->second.users > 0) return 0;
    const auto last = resources_.extract(found);
    lock.unlock();
    return last.mapped().clone->release();
  });
}

}  // namespace tk::api
