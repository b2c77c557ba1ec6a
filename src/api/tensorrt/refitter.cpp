#include "api/tensorrt/refitter.h"

#include <cmath>

#include "api/tensorrt/engine.h"
#include "boundary/arguments.h"
#include "runtime/engine_weights.h"
#include "session/new_weights.h"

namespace tk::api {
namespace {

using nv::TensorLocation;
using nv::WeightsRole;

constexpr auto kRoleNames =
    std::to_array<const char*>({"kKERNEL", "kBIAS", "kSHIFT", "kSCALE", "kCONSTANT", "kANY"});

class Refitter final : public Adapter<nv::IRefitter> {
 public:
  Refitter(std::shared_ptr<const Engine> engine, nv::ILogger& logger)
      : Adapter("IRefitter", logger), engine_(std::move(engine)), index_(engine_->file()) {
    options_.log = log();
    for (int i = 0; i < std::ssize(weights()); ++i) {
      if (weights()[i].is_listed) listed_.push_back(i);
      for (const WeightsUse& use : weights()[i].uses) by_use_.insert({{use.layer, use.role}, i});
    }
  }

  bool setWeights(const char* layer, WeightsRole role, nv::Weights values) noexcept override {
    return succeeds([&] { set(name_of(layer, role), values, TensorLocation::kHOST); });
  }
  bool setNamedWeights(const char* name, nv::Weights values) noexcept override {
    return setNamedWeights(name, values, TensorLocation::kHOST);
  }
  bool setNamedWeights(const char* name, nv::Weights values,
                       TensorLocation location) noexcept override {
    return succeeds([&] { set(name, values, checked_enum(location)); });
  }
  bool unsetNamedWeights(const char* name) noexcept override {
    return attempt(false, [&] { return given_.erase(position_of(name)) != 0; });
  }
  nv::Weights getNamedWeights(const char* name) const noexcept override {
    return attempt({nv::DataType::kFLOAT, nullptr, 0},
                   [&] { return describe(position_of(name), given(name).bytes.data()); });
  }
  TensorLocation getWeightsLocation(const char* name) const noexcept override {
    return attempt(TensorLocation::kHOST, [&] { return given(name).location; });
  }
  nv::Weights getWeightsPrototype(const char* name) const noexcept override {
    return attempt({nv::DataType::kFLOAT, nullptr, -1},
                   [&] { return describe(position_of(name), nullptr); });
  }

  int32_t getAll(int32_t size, const char** layers, WeightsRole* roles) noexcept override {
    return list_uses(listed_, size, layers, roles);
  }
  int32_t getAllWeights(int32_t size, const char** names) noexcept override {
    return list_names(listed_, size, names);
  }
  int32_t getMissing(int32_t size, const char** layers, WeightsRole* roles) noexcept override {
    return attempt(0, [&] { return list_uses(missing(given_), size, layers, roles); });
  }
  int32_t getMissingWeights(int32_t size, const char** names) noexcept override {
    return attempt(0, [&] { return list_names(missing(given_), size, names); });
  }

  bool refitCudaEngine() noexcept override {
    return succeeds([&] { refit(given_, nullptr, true); });
  }
  bool refitCudaEngineAsync(cudaStream_t stream) noexcept override {
    return succeeds([&] { refit(given_, stream, false); });
  }

  void setWeightsValidation(bool validates) noexcept override { options_.validates = validates; }
  bool getWeightsValidation() const noexcept override { return options_.validates; }
  bool setMaxThreads(int32_t count) noexcept override {
    return succeeds([&] {
      if (count < 1) fail(Fault::invalid_argument, "{} threads are fewer than 1", count);
      options_.threads = count;
    });
  }
  int32_t getMaxThreads() const noexcept override { return options_.threads; }

  int32_t getTensorsWithDynamicRange(int32_t, const char**) const noexcept override { return 0; }
  bool setDynamicRange(const char* name, float, float) noexcept override {
    return succeeds([&] { refuse_range(name); });
  }
  float getDynamicRangeMin(const char* name) const noexcept override {
    return attempt(NAN, [&] { return refuse_range(name); });
  }
  float getDynamicRangeMax(const char* name) const noexcept override {
    return attempt(NAN, [&] { return refuse_range(name); });
  }

  nv::ILogger* getLogger() const noexcept override { return &logger(); }

  std::set<std::string> refit_from(const Network& model) {
    std::set<std::string> names;
    Selection selection = given_;
    for (const auto& [position, bytes] : index_.take_from(model)) {
      selection[position] = {bytes};
      names.insert(weights()[position].name);
    }
    if (const std::vector<int> others = missing(selection); others.empty()) {
      refit(selection, nullptr, true);
    } else {
      options_.log(Severity::warning,
                   str("the engine also needs weights that are not the model's, such as '{}'; set "
                       "them, and call refitCudaEngine",
                       weights()[others[0]].name));
    }
    given_ = std::move(selection);
    return names;
  }

 private:
  struct Given {
    Bytes bytes;
    TensorLocation location = TensorLocation::kHOST;
  };
  using Selection = std::map<int, Given>;

  const std::vector<NamedWeights>& weights() const { return index_.table().weights; }

  int position_of(const char* name) const {
    return index_.find(checked_text(name, "the weights' name"));
  }

  const char* name_of(const char* layer, WeightsRole role) const {
    const auto number = static_cast<int>(checked_enum(role));
    const auto found = by_use_.find({checked_text(layer, "the layer's name"), number});
    if (found == by_use_.end()) {
      fail(Fault::invalid_argument, "the engine has no layer '{}' with weights in the role {}",
           layer, kRoleNames[number]);
    }
    return weights()[found->second].name.c_str();
  }

  const Given& given(const char* name) const {
    const auto found = given_.find(position_of(name));
    if (found == given_.end()) fail(Fault::invalid_argument, "the weights '{}' are not set", name);
    return found->second;
  }

  nv::Weights describe(int position, const void* values) const {
    const NamedWeights& named = weights()[position];
    return {to_data_type(named.dtype), values, element_count(named.shape)};
  }

  void set(const char* name, const nv::Weights& values, TensorLocation location) {
    const int position = position_of(name);
    index_.check(position, from_data_type(values.type), values.count);
    if (!values.values && values.count > 0) {
      fail(Fault::invalid_argument, "the values for the weights '{}' are null", name);
    }
    given_[position] = {Bytes::borrow(values.values, weights()[position].byte_size()), location};
  }

  std::vector<int> missing(const Selection& selection) const {
    std::set<int> positions;
    for (const auto& [position, values] : selection) positions.insert(position);
    return missing_weights(index_.table(), positions, engine_->weights().is_stripped());
  }

  int32_t list_names(const std::vector<int>& positions, int32_t size, const char** names) const {
    const auto count = static_cast<int32_t>(positions.size());
    for (int32_t i = 0; names && i < std::min(size, count); ++i) {
      names[i] = weights()[positions[i]].name.c_str();
    }
    return count;
  }

  int32_t list_uses(const std::vector<int>& positions, int32_t size, const char** layers,
                    WeightsRole* roles) const {
    int32_t count = 0;
    for (const int position : positions) {
      for (const WeightsUse& use : weights()[position].uses) {
        if (layers && count < size) layers[count] = use.layer.c_str();
        if (roles && count < size) roles[count] = static_cast<WeightsRole>(use.role);
        ++count;
      }
    }
    return count;
  }

  /// The host folds the weights, and keeps them for `serialize`, so it fetches those on the device.
  void refit(const Selection& selection, Stream stream, bool waits) {
    Device& device = engine_->device();
    if (device.is_capturing(stream)) {
      fail(Fault::invalid_argument, "a refit cannot be captured in a CUDA graph");
    }
    GivenWeights on_host;
    for (const auto& [position, values] : selection) {
      Bytes& bytes = on_host[position] = values.bytes;
      if (values.location == TensorLocation::kHOST || device.is_host()) continue;
      bytes = Bytes::allocate(bytes.size());
      device.copy(bytes.mutable_data(), values.bytes.data(), bytes.size(), Direction::to_host,
                  stream);
    }
    engine_->weights().refit(on_host, options_, stream, waits);
  }

  [[noreturn]] static float refuse_range(const char* name) {
    fail(Fault::invalid_argument, "the engine keeps no dynamic range for '{}'; build it again",
         checked_text(name, "the tensor's name"));
  }

  std::shared_ptr<const Engine> engine_;
  WeightsIndex index_;
  std::vector<int> listed_;
  std::map<std::pair<std::string_view, int>, int> by_use_;
  Selection given_;
  RefitOptions options_;
};

}  // namespace

nv::IRefitter* new_refitter(nv::ICudaEngine& engine, nv::ILogger& logger) {
  return new Refitter(engine_of(engine), logger);
}

const Reporter& reporter_of(const nv::IRefitter& refitter) {
  return static_cast<const Refitter&>(refitter);
}

std::set<std::string> refit_from(nv::IRefitter& refitter, const Network& model) {
  return static_cast<Refitter&>(refitter).refit_from(model);
}

}  // namespace tk::api
