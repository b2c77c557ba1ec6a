#include "api/tensorrt/parser_refitter.h"

#include <deque>

#include "api/tensorrt/parser_error.h"
#include "api/tensorrt/refitter.h"
#include "boundary/arguments.h"
#include "builder/network_weights.h"
#include "network/onnx/tensor_proto.h"
#include "session/model_source.h"

namespace tk::api {
namespace {

using Code = nvonnxparser::ErrorCode;

int32_t onnx_type_of(DType dtype) {
  int32_t number = 1;  // The model was read, so one of the numbers is its.
  while (!unsupported_onnx_type(number).empty() || dtype_from_onnx(number) != dtype) ++number;
  return number;
}

void tell(nvonnxparser::IRefitterObserver& observer, const NetworkWeights& weights) {
  using enum nvonnxparser::RefitTransformKind;
  const Tensor& value = weights.value;
  const char* const source = weights.tensors.begin()->first->name.c_str();
  observer.onRefittableWeight({.trtName = weights.description.name.c_str(),
                               .kind = weights.is_literal ? kCONSTANT_NODE : kIDENTITY,
                               .onnxDtype = onnx_type_of(value.dtype()),
                               .trtDtype = to_data_type(value.dtype()),
                               .count = value.size(),
                               .nbSources = 1,
                               .sourceOnnxNames = &source,
                               .fixedData = weights.is_literal ? value.bytes().data() : nullptr,
                               .fixedDataSize = weights.is_literal ? value.bytes().size() : 0});
}

class ParserRefitter final : public nvonnxparser::IParserRefitter {
 public:
  ParserRefitter(nv::IRefitter& refitter, nv::ILogger& logger)
      : refitter_(refitter),
        reporter_(reporter_of(refitter).follower("IParserRefitter", &logger)) {}

  bool refitFromBytes(const void* bytes, size_t size, const char* path) noexcept override {
    return step([&] { refit(read(copy_of(bytes, size, path))); });
  }
  bool refitFromFile(const char* file) noexcept override {
    return step([&] {
      path_ = checked_text(file, "the path");
      refit(read(ModelSource(path_).own()));
    });
  }

  int32_t getNbErrors() const noexcept override { return static_cast<int32_t>(errors_.size()); }
  const nvonnxparser::IParserError* getError(int32_t index) const noexcept override {
    return reporter_.attempt(
        nullptr, [&] { return &errors_[checked_index(index, errors_.size(), "error")]; });
  }
  void clearErrors() override { errors_.clear(); }

  bool loadModelProto(const void* bytes, size_t size, const char* path) noexcept override {
    return step([&] { loaded_ = read(copy_of(bytes, size, path)); });
  }
  bool loadInitializer(const char* name, const void* data, size_t size) noexcept override {
    return step([&] {
      const std::string key(checked_text(name, "the initializer's name"));
      if (!data && size > 0) fail(Fault::invalid_argument, "the data for '{}' is null", key);
      Tensor& values = initializer(key);
      values = naming(
          key, [&] { return Tensor(values.dtype(), values.shape(), Bytes::borrow(data, size)); });
    });
  }
  bool refitModelProto() noexcept override {
    return step([&] {
      refit(loaded());
      loaded_.reset();
    });
  }

  void setRefitObserver(nvonnxparser::IRefitterObserver* observer) noexcept override {
    observer_ = observer;
  }

 private:
  void refit(const Network& model) {
    const std::set<std::string> names = refit_from(refitter_, model);
    if (!observer_) return;
    for (const NetworkWeights& weights : list_weights(model)) {
      if (names.contains(weights.description.name)) tell(*observer_, weights);
    }
  }

  static Network read(const ModelSource& source) {
    Network model;
    source.read_into(model);
    return model;
  }

  /// A copy, since the weights stay set in the refitter.
  ModelSource copy_of(const void* bytes, size_t size, const char* path) {
    path_ = path ? path : "";
    return ModelSource(bytes, size, path_).own();
  }

  Network& loaded() {
    if (!loaded_) fail(Fault::invalid_argument, "no model is loaded; call loadModelProto first");
    return *loaded_;
  }

  Tensor& initializer(const std::string& name) {
    for (NetworkTensor& tensor : loaded().tensors()) {
      if (tensor.weights && tensor.name == name) return *tensor.weights;
    }
    fail(Fault::invalid_argument, "the model has no initializer '{}'", name);
  }

  /// Whether `work` succeeds. If not, its failure is among the errors.
  template <class Work>
  bool step(const Work& work, const char* method = __builtin_FUNCTION()) noexcept {
    const auto result = capture([&] { return work(), true; });
    if (result) return true;
    reporter_.report(method, result.error());
    reporter_.succeeds([&] { add_error(result.error(), method); }, method);
    return false;
  }

  void add_error(const kiln::Error& cause, const char* method) {
    const bool is_unreadable =
        cause.code() == kiln::ErrorCode::invalid_model || cause.code() == kiln::ErrorCode::io;
    ParserError& error = errors_.emplace_back();
    error.kind = is_unreadable ? Code::kMODEL_DESERIALIZE_FAILED : Code::kREFIT_FAILED;
    error.method = method;
    error.message = cause.message();
    error.path = path_;
  }

  nv::IRefitter& refitter_;
  Reporter reporter_;
  nvonnxparser::IRefitterObserver* observer_ = nullptr;
  std::string path_;
  std::deque<ParserError> errors_;  ///< A deque, as the caller keeps pointers to them.
  std::optional<Network> loaded_;
};

}  // namespace

nvonnxparser::IParserRefitter* new_parser_refitter(nv::IRefitter& refitter, nv::ILogger& logger) {
  return new ParserRefitter(refitter, logger);
}

}  // namespace tk::api
