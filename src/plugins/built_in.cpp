#include "plugins/built_in.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>

#include "boundary/arguments.h"
#include "plugins/fields.h"
#include "plugins/loggers.h"
#include "plugins/registry.h"

// NvInferPlugin.h declares it, along with the whole API.
extern "C" TENSORRTAPI bool initLibNvInferPlugins(void* logger, const char* libNamespace);

namespace tk::api {
namespace {

struct Definition {
  const char* name;
  std::vector<nv::PluginField> fields;
};

const std::vector<Definition>& definitions() {
  static const auto& all = *new std::vector<Definition>([] {
    const auto real = [](const char* name) {
      return nv::PluginField(name, nullptr, nv::PluginFieldType::kFLOAT32, 1);
    };
    const auto integer = [](const char* name) {
      return nv::PluginField(name, nullptr, nv::PluginFieldType::kINT32, 1);
    };
    const std::vector efficient = {real("score_threshold"),     real("iou_threshold"),
                                   integer("max_output_boxes"), integer("background_class"),
                                   integer("score_activation"), integer("class_agnostic"),
                                   integer("box_coding")};
    const std::vector batched = {
        integer("shareLocation"), integer("backgroundLabelId"), integer("numClasses"),
        integer("topK"),          integer("keepTopK"),          real("scoreThreshold"),
        real("iouThreshold"),     integer("isNormalized"),      integer("clipBoxes"),
        integer("scoreBits"),     integer("caffeSemantics")};
    return std::vector<Definition>{{"EfficientNMS_TRT", efficient},
                                   {"BatchedNMS_TRT", batched},
                                   {"BatchedNMSDynamic_TRT", batched}};
  }());
  return all;
}

/// By the address of the name, since the caller's objects may have no run-time type information.
bool is_ours(const char* name) {
  return std::ranges::count(definitions(), name, &Definition::name) != 0;
}

class Parameters final : public nv::IPluginV2 {
 public:
  /// A value for each field, which is NaN if it was not given.
  Parameters(const Definition& definition, std::vector<double> values, std::string space)
      : definition_(definition), values_(std::move(values)), space_(std::move(space)) {}

  NetworkAttributes attributes() const {
    NetworkAttributes given;
    for (size_t i = 0; i < values_.size(); ++i) {
      if (!std::isnan(values_[i])) given[definition_.fields[i].name] = values_[i];
    }
    return given;
  }

  const char* getPluginType() const noexcept override { return definition_.name; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const char* getPluginNamespace() const noexcept override { return space_.c_str(); }
  void setPluginNamespace(const char* space) noexcept override { space_ = space ? space : ""; }
  int32_t getNbOutputs() const noexcept override { return 4; }
  size_t getSerializationSize() const noexcept override { return values_.size() * sizeof(double); }
  void serialize(void* to) const noexcept override {
    std::memcpy(to, values_.data(), getSerializationSize());
  }
  nv::IPluginV2* clone() const noexcept override { return new (std::nothrow) Parameters(*this); }
  void destroy() noexcept override { delete this; }

  // It is no kernel, and says so to a caller that would run it by itself.
  nv::Dims getOutputDimensions(int32_t, const nv::Dims*, int32_t) noexcept override {
    return kNoDims;
  }
  bool supportsFormat(nv::DataType, nv::PluginFormat) const noexcept override { return false; }
  void configureWithFormat(const nv::Dims*, int32_t, const nv::Dims*, int32_t, nv::DataType,
                           nv::PluginFormat, int32_t) noexcept override {}
  int32_t initialize() noexcept override { return -1; }
  void terminate() noexcept override {}
  size_t getWorkspaceSize(int32_t) const noexcept override { return 0; }
  int32_t enqueue(int32_t, const void* const*, void* const*, void*,
                  cudaStream_t) noexcept override {
    return -1;
  }

 private:
  const Definition& definition_;
  std::vector<double> values_;
  std::string space_;
};

class Creator final : public nv::IPluginCreator {
 public:
  explicit Creator(const Definition& definition)
      : definition_(definition),
        names_{static_cast<int32_t>(definition.fields.size()), definition.fields.data()} {}

  const char* getPluginName() const noexcept override { return definition_.name; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const char* getPluginNamespace() const noexcept override { return space_.c_str(); }
  void setPluginNamespace(const char* space) noexcept override { space_ = space ? space : ""; }
  const nv::PluginFieldCollection* getFieldNames() noexcept override { return &names_; }

  nv::IPluginV2* createPlugin(const char*, const nv::PluginFieldCollection* fc) noexcept override {
    return reporter_.attempt(nullptr, [&] {
      const std::map<std::string, double> given = Fields::copy(fc).numbers();
      std::vector<double> values;
      for (const nv::PluginField& field : definition_.fields) {
        values.push_back(given.contains(field.name) ? given.at(field.name) : NAN);
      }
      return new Parameters(definition_, std::move(values), space_);
    });
  }

  nv::IPluginV2* deserializePlugin(const char*, const void* data, size_t size) noexcept override {
    return reporter_.attempt(nullptr, [&] {
      std::vector<double> values(definition_.fields.size());
      if (data == nullptr || size != values.size() * sizeof(double)) {
        fail(Fault::invalid_argument, "these {} bytes are not a {}", size, definition_.name);
      }
      std::memcpy(values.data(), data, size);
      return new Parameters(definition_, std::move(values), space_);
    });
  }

 private:
  const Definition& definition_;
  nv::PluginFieldCollection names_;
  std::string space_;
  Reporter reporter_{"IPluginCreator", global_logger()};
};

void register_built_ins(const std::string& space) {
  static auto& creators = *new std::deque<Creator>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  for (const Definition& definition : definitions()) {
    if (Registry::global().find({definition.name, "1", space}) != nullptr) continue;
    Registry::global().add(Library{nullptr, {{&creators.emplace_back(definition), space}}});
  }
}

}  // namespace

bool is_built_in(std::string_view op_type) {
  return std::ranges::count(definitions(), op_type, &Definition::name) != 0;
}

bool is_built_in(nv::IPluginCreatorInterface& creator) {
  const nv::IPluginCreator* const v2 = as_v2(creator);
  return v2 != nullptr && is_ours(v2->getPluginName());
}

std::optional<NetworkAttributes> built_in_attributes(const nv::IPluginV2& plugin) {
  if (!is_ours(plugin.getPluginType())) return std::nullopt;
  return static_cast<const Parameters&>(plugin).attributes();
}

}  // namespace tk::api

bool initLibNvInferPlugins(void* /*logger*/, const char* libNamespace) {
  // Not the caller's logger, whose layout is unknown until a factory has judged its headers.
  const tk::api::Reporter reporter("NvInferPlugin", tk::api::global_logger());
  return reporter.succeeds([&] { tk::api::register_built_ins(libNamespace ? libNamespace : ""); });
}
