#include "api/tensorrt/calibration.h"

#include <algorithm>
#include <cstring>

#include "analysis/quantize.h"
#include "analysis/tensor_scales.h"
#include "base/error.h"
#include "builder/profiles.h"
#include "session/sample_runs.h"

namespace tk::api {
namespace {

using nvinfer1::CalibrationAlgoType;

/// The entry in which a cache of the legacy calibrator remembers its quantile.
constexpr const char* kQuantileEntry = "(quantile)";

const char* name_in_cache(CalibrationAlgoType algorithm) {
  switch (algorithm) {
    case CalibrationAlgoType::kLEGACY_CALIBRATION: return "LegacyCalibration";
    case CalibrationAlgoType::kENTROPY_CALIBRATION: return "EntropyCalibration";
    case CalibrationAlgoType::kENTROPY_CALIBRATION_2: return "EntropyCalibration2";
    case CalibrationAlgoType::kMINMAX_CALIBRATION: return "MinMaxCalibration";
  }
  fail(Fault::invalid_argument, "the calibrator's algorithm is {}, which is no CalibrationAlgoType",
       static_cast<int>(algorithm));
}

/// The profile with only its usual shapes and values.
Profile at_optimum(Profile profile) {
  for (auto* table : {&profile.shapes, &profile.values}) {
    for (auto& [name, bounds] : *table) bounds.min = bounds.max = bounds.opt;
  }
  return profile;
}

/// One build's use of a calibrator.
class Calibration {
 public:
  Calibration(nvinfer1::IInt8Calibrator& calibrator, const Network& network, const Profile& profile,
              const BuildConfig& config)
      : calibrator_(calibrator),
        network_(network),
        profile_(at_optimum(profile)),
        config_(config),
        algorithm_(calibrator.getAlgorithm()),
        cache_{.version = NV_TENSORRT_VERSION, .algorithm = name_in_cache(algorithm_)} {
    if (algorithm_ != CalibrationAlgoType::kLEGACY_CALIBRATION) return;
    legacy_ = static_cast<nvinfer1::IInt8LegacyCalibrator*>(&calibrator);
    quantile_ = legacy_->getQuantile();
    if (!(quantile_ > 0 && quantile_ <= 1)) {
      fail(Fault::invalid_argument, "the calibrator's quantile is {}, but must be in (0, 1]",
           quantile_);
    }
    cache_.scales[kQuantileEntry] = static_cast<float>(quantile_);
  }

  analysis::Scales scales() {
    if (std::optional<analysis::Scales> cached = cached_scales()) return *cached;
    for (const auto& [name, histogram] : histograms()) {
      cache_.scales[name] = limit_of(histogram) / analysis::largest_code(DType::i8);
    }
    const std::string text = to_text(cache_);
    calibrator_.writeCalibrationCache(text.data(), text.size());
    return cache_.scales;
  }

 private:
  std::optional<analysis::Scales> cached_scales() const {
    size_t size = 0;
    const auto* text = static_cast<const char*>(calibrator_.readCalibrationCache(size));
    if (text == nullptr || size == 0) return std::nullopt;
    const analysis::CalibrationCache cache = analysis::parse_calibration_cache({text, size});
    const auto quantile = cache.scales.find(kQuantileEntry);
    if (legacy_ && quantile != cache.scales.end() &&
        quantile->second != static_cast<float>(quantile_)) {
      return std::nullopt;
    }
    if (cache.algorithm != cache_.algorithm) {
      config_.log(
          Severity::warning,
          str("the calibration cache is used, although it is of {} and the calibrator of {}",
              cache.algorithm, cache_.algorithm));
    }
    return cache.scales;
  }

  float limit_of(const analysis::Histogram& histogram) const {
    if (legacy_) return histogram.quantile(quantile_);
    const bool clips = algorithm_ != CalibrationAlgoType::kMINMAX_CALIBRATION;
    return clips ? histogram.entropy_limit() : histogram.largest();
  }

  analysis::Histograms histograms() const {
    if (!legacy_) return measure();
    size_t size = 0;
    const auto* cached = static_cast<const char*>(legacy_->readHistogramCache(size));
    if (cached != nullptr && size > 0) {
      if (auto found = analysis::parse_histograms({cached, size})) return *found;
      config_.log(Severity::warning, "the histogram cache is not one of Tensorkiln's; ignoring it");
    }
    analysis::Histograms measured = measure();
    const std::string text = analysis::to_text(measured);
    legacy_->writeHistogramCache(text.data(), text.size());
    return measured;
  }

  analysis::Histograms measure() const {
    // The batches need not fit the profiles that the engine is built for.
    LowerOptions lowering = cover_profiles(network_, {profile_});
    lowering.constraints = config_.constraints;
    LoweredTensors tensors;
    const std::shared_ptr<Graph> graph = lower(network_, lowering, &tensors);
    mark_shape_inputs(*graph, {profile_});

    const DeviceChoice choice = choose_device("");
    const DeviceOptions options{.log = config_.log, .tf32 = false};
    const analysis::Samples batches =
        read_batches(*graph, *open_device(choice, options, Buffers::callers));
    return analysis::measure_tensors(*graph, tensors, make_loader(choice, options), batches,
                                     config_.progress);
  }

  Ints batch_shape(const Port& input) const {
    Ints shape;
    for (const Dim& dim : input.type.shape) {
      if (!dim.is_constant()) {
        fail(Fault::invalid_argument,
             "input '{}' is {}, so the size of the calibrator's batches is not known; give it a "
             "shape in setCalibrationProfile",
             input.name, input.type);
      }
      shape.push_back(dim.value());
    }
    return shape;
  }

  analysis::Samples read_batches(const Graph& graph, Device& device) const {
    std::vector<Port> inputs = ports_of(graph);
    inputs.resize(graph.inputs().size());
    std::vector<const char*> names;
    std::vector<Ints> shapes;
    for (const Port& input : inputs) {
      names.push_back(input.name.c_str());
      shapes.push_back(batch_shape(input));
    }
    analysis::Samples batches;
    std::vector<void*> addresses(inputs.size());
    while (calibrator_.getBatch(addresses.data(), names.data(), std::ssize(inputs))) {
      analysis::Sample batch{str("calibration batch {}", batches.size())};
      for (size_t i = 0; i < inputs.size(); ++i) {
        const Tensor tensor(inputs[i].type.dtype, shapes[i]);
        const Bytes& bytes = tensor.bytes();
        batch.inputs.emplace(inputs[i].name, tensor);
        if (bytes.size() == 0) continue;
        if (addresses[i] == nullptr) {
          fail(Fault::invalid_argument, "{} has no address for input '{}'", batch.name, names[i]);
        }
        if (inputs[i].is_shape_input) {
          std::memcpy(bytes.mutable_data(), addresses[i], bytes.size());
        } else {
          device.copy(bytes.mutable_data(), addresses[i], bytes.size(), Direction::to_host,
                      nullptr);
        }
      }
      device.synchronize(nullptr);
      batches.push_back(std::move(batch));
    }
    if (batches.empty()) {
      fail(Fault::invalid_argument, "the calibrator has neither a cache nor a single batch");
    }
    return batches;
  }

  nvinfer1::IInt8Calibrator& calibrator_;
  const Network& network_;
  Profile profile_;
  const BuildConfig& config_;
  CalibrationAlgoType algorithm_;
  analysis::CalibrationCache cache_;
  nvinfer1::IInt8LegacyCalibrator* legacy_ = nullptr;
  double quantile_ = 1;
};

}  // namespace

void add_calibration(BuildConfig& config, const Network& network,
                     nvinfer1::IInt8Calibrator* calibrator, const std::optional<Profile>& profile) {
  const Profile shapes = profile.value_or(config.profiles.empty() ? Profile() : config.profiles[0]);
  config.adapt = [config, &network, calibrator, shapes](
                     const Graph& graph, const LoweredTensors& tensors) -> std::shared_ptr<Graph> {
    const auto has_range = [](const LoweredTensor& each) {
      return each.tensor->dynamic_range.has_value();
    };
    const bool has_scales = calibrator != nullptr || std::ranges::any_of(tensors, has_range);
    const bool is_explicit = analysis::is_explicitly_quantized(graph);
    if (is_explicit == has_scales) {
      config.log(Severity::warning,
                 is_explicit ? "the network has Q/DQ nodes, so calibrators and dynamic ranges are "
                               "not used"
                             : "BuilderFlag::kINT8 has no effect without a calibrator, dynamic "
                               "ranges or Q/DQ nodes");
    }
    if (is_explicit || !has_scales) return nullptr;
    analysis::Scales scales;
    if (calibrator != nullptr) scales = Calibration(*calibrator, network, shapes, config).scales();
    return analysis::quantize_by_scales(graph, tensors, scales, config.log);
  };
}

}  // namespace tk::api
