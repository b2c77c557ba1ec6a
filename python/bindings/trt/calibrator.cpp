#include <utility>

#include "implementation.h"
#include "kiln/trt/calibrator.h"
#include "parts.h"

namespace kiln::python::trt {
namespace {

/// Serves all four kinds: a build calls the legacy methods only if the algorithm is that one.
class Calibrator final : public IInt8LegacyCalibrator, public Implementation {
 public:
  explicit Calibrator(nb::handle instance) : Implementation(this, instance) {}
  APILanguage getAPILanguage() const noexcept override { return APILanguage::kPYTHON; }

  CalibrationAlgoType getAlgorithm() noexcept override {
    raised_ = false;  // A build asks this first.
    return ask(CalibrationAlgoType::kMINMAX_CALIBRATION, "get_algorithm");
  }
  int32_t getBatchSize() const noexcept override { return ask(1, "get_batch_size"); }
  double getQuantile() const noexcept override { return ask(0.0, "get_quantile"); }
  double getRegressionCutoff() const noexcept override { return ask(1.0, "get_regression_cutoff"); }

  bool getBatch(void* bindings[], const char* names[], int32_t count) noexcept override {
    bool has_batch = false;
    raised_ = !with("get_batch", [&](nb::handle call) {
      const nb::object given = call(strings(names, count));
      const nb::list addresses = given.is_none() ? nb::list() : nb::list(given);
      if (addresses.size() == 0) return;
      if (std::cmp_not_equal(addresses.size(), count)) refuse(given, "get_batch");
      for (int32_t i = 0; i < count; ++i) bindings[i] = read<Address>(addresses[i]);
      has_batch = true;
    });
    return has_batch;
  }

  const void* readCalibrationCache(size_t& length) noexcept override {
    return read_cache("read_calibration_cache", length);
  }
  const void* readHistogramCache(size_t& length) noexcept override {
    return read_cache("read_histogram_cache", length);
  }
  void writeCalibrationCache(const void* data, size_t length) noexcept override {
    write_cache("write_calibration_cache", data, length);
  }
  void writeHistogramCache(const void* data, size_t length) noexcept override {
    write_cache("write_histogram_cache", data, length);
  }

 private:
  const void* read_cache(const char* method, size_t& length) noexcept {
    cache_.clear();
    with(method, [&](nb::handle call) {
      const nb::object given = call();
      if (given.is_none()) return;
      const Bytes bytes(given);
      cache_.assign(static_cast<const char*>(bytes.data), bytes.size);
    });
    length = cache_.size();
    return cache_.data();
  }

  /// After `get_batch` has raised, a cache would pass a part of the data off as all of it.
  void write_cache(const char* method, const void* data, size_t length) const noexcept {
    if (!raised_) with(method, [&](nb::handle call) { call(nb::bytes(data, length)); });
  }

  std::string cache_;
  bool raised_ = false;
};

IInt8Calibrator* adapt(nb::handle instance) {
  constexpr const char* kName = "IInt8Calibrator";
  if (instance.is_none()) return nullptr;
  if (!nb::isinstance(instance, from_package("calibrators", kName))) {
    nb::raise_type_error("a calibrator is an %s, not %s", kName, nb::inst_name(instance).c_str());
  }
  return adapter_for<Calibrator>(instance, kName);
}

}  // namespace

void bind_calibrator(nb::module_& /*module*/) {
  auto config = nb::borrow<nb::class_<IBuilderConfig>>(nb::type<IBuilderConfig>());
  define_callback(
      config, "int8_calibrator",
      [](const IBuilderConfig& self) { return instance_of(self.getInt8Calibrator()); },
      [](IBuilderConfig& self, nb::handle given) { self.setInt8Calibrator(adapt(given)); });
}

}  // namespace kiln::python::trt
