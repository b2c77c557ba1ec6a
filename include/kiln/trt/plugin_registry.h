#pragma once

#include "kiln/trt/plugin_v2.h"
#include "kiln/trt/plugin_v3.h"

/// A creator whose namespace ends in this makes plugins for the CPU device: they get host addresses
/// and no stream. It stands in there for the creator that has the same name and version, and the
/// rest of the namespace. The CPU device runs no other plugins, and a GPU never runs these.
#define KILN_HOST_NAMESPACE "@host"

namespace nvinfer1 {
namespace v_1_0 {

/// Something that several plugins share through a registry.
class IPluginResource : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IPluginResource", 1, 0}; }
  /// Called on the registry's clone before that is deleted. 0 is success.
  virtual int32_t release() noexcept = 0;
  virtual IPluginResource* clone() noexcept = 0;
};

}  // namespace v_1_0

using IPluginResource = v_1_0::IPluginResource;

/// Creators by name, version and namespace. There is a global one, which is the parent of each
/// builder's and each runtime's. Safe to share between threads.
class IPluginRegistry {
 protected:
  IPluginRegistry() = default;
  virtual ~IPluginRegistry() noexcept = default;

 public:
  using PluginLibraryHandle = void*;

  IPluginRegistry(const IPluginRegistry&) = delete;
  IPluginRegistry& operator=(const IPluginRegistry&) = delete;

  virtual void setErrorRecorder(IErrorRecorder* recorder) noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;

  /// Whether a creator that is not here is looked for in the global registry. It is by default.
  virtual bool isParentSearchEnabled() const = 0;
  virtual void setParentSearchEnabled(bool enabled) = 0;

  /// Registers all that the library's `getCreators` or `getPluginCreators` gives, after calling its
  /// `setLoggerFinder`. Null, with nothing registered, on failure.
  virtual PluginLibraryHandle loadLibrary(const AsciiChar* pluginPath) noexcept = 0;
  /// Its code stays loaded for the networks and engines that use it.
  virtual void deregisterLibrary(PluginLibraryHandle handle) noexcept = 0;

  /// The creator stays the caller's. False if one of that name, version and namespace is here.
  virtual bool registerCreator(IPluginCreatorInterface& creator,
                               const AsciiChar* pluginNamespace) noexcept = 0;
  /// Those of this registry alone. A list holds until this thread next asks any registry for one of
  /// its kind.
  virtual IPluginCreatorInterface* const* getAllCreators(int32_t* numCreators) const noexcept = 0;
  /// Null if there is none, which is not an error.
  virtual IPluginCreatorInterface* getCreator(const AsciiChar* pluginName,
                                              const AsciiChar* pluginVersion,
                                              const AsciiChar* pluginNamespace = "") noexcept = 0;
  virtual bool deregisterCreator(const IPluginCreatorInterface& creator) noexcept = 0;

  /// The first call for a key clones `resource`, and all give that clone. Null on failure.
  virtual IPluginResource* acquirePluginResource(const AsciiChar* key,
                                                 IPluginResource* resource) noexcept = 0;
  /// Once for each `acquirePluginResource`; the last releases the clone. 0 is success.
  virtual int32_t releasePluginResource(const AsciiChar* key) noexcept = 0;

  /// With those of the parent, if it is searched.
  virtual IPluginCreatorInterface* const* getAllCreatorsRecursive(
      int32_t* numCreators) noexcept = 0;

  /// Like `getAllCreators` and `getCreator`, for the creators of the older plugins alone.
  virtual IPluginCreator* const* getPluginCreatorList(int32_t* numCreators) const noexcept = 0;
  virtual IPluginCreator* getPluginCreator(const AsciiChar* pluginName,
                                           const AsciiChar* pluginVersion,
                                           const AsciiChar* pluginNamespace = "") noexcept = 0;
};

}  // namespace nvinfer1

extern "C" {
TENSORRTAPI nvinfer1::IPluginRegistry* getPluginRegistry() noexcept;
/// The logger of the oldest builder or runtime that is alive, or null.
TENSORRTAPI nvinfer1::ILogger* getLogger() noexcept;
}

namespace nvinfer1 {

/// Keeps one creator in the global registry for as long as it lives.
template <class Creator>
class PluginRegistrar {
 public:
  PluginRegistrar() : mIsRegistered(getPluginRegistry()->registerCreator(mCreator, "")) {}
  PluginRegistrar(const PluginRegistrar&) = delete;
  PluginRegistrar& operator=(const PluginRegistrar&) = delete;
  ~PluginRegistrar() {
    if (mIsRegistered) getPluginRegistry()->deregisterCreator(mCreator);
  }

 private:
  Creator mCreator{};
  bool mIsRegistered;
};

}  // namespace nvinfer1

#define REGISTER_TENSORRT_PLUGIN(name) \
  static nvinfer1::PluginRegistrar<name> pluginRegistrar##name {}
