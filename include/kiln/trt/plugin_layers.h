#pragma once

#include "kiln/trt/layer.h"
#include "kiln/trt/plugin_v2.h"
#include "kiln/trt/plugin_v3.h"

namespace nvinfer1 {

class IPluginV2Layer : public ILayer {
 public:
  /// The network's own clone. The one that was added stays the caller's, and may go at once.
  virtual IPluginV2& getPlugin() noexcept = 0;

 protected:
  ~IPluginV2Layer() noexcept override = default;
};

/// Its shape inputs follow its other inputs.
class IPluginV3Layer : public ILayer {
 public:
  /// As in `IPluginV2Layer`.
  virtual IPluginV3& getPlugin() noexcept = 0;

 protected:
  ~IPluginV3Layer() noexcept override = default;
};

}  // namespace nvinfer1
