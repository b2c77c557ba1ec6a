#include <nanobind/ndarray.h>
#include <unistd.h>

#include "kiln/build.h"
#include "kiln/enqueue.h"
#include "kiln/metadata.h"
#include "kiln/plugins.h"
#include "parts.h"
#include "values.h"

namespace kiln::python {
namespace {

using Array = nb::ndarray<nb::ro>;

[[noreturn]] void refuse(const std::string& input, const std::string& reason) {
  Error(ErrorCode::invalid_argument, "input '" + input + "' " + reason).raise();
}

DataType type_of(const std::string& input, nb::dlpack::dtype dtype) {
  using enum DataType;
  using enum nb::dlpack::dtype_code;
  const auto by_width = [&](DataType of8, DataType of16, DataType of32, DataType of64) {
    return dtype.bits == 8 ? of8 : (dtype.bits == 16 ? of16 : (dtype.bits == 32 ? of32 : of64));
  };
  DataType type{};
  switch (static_cast<nb::dlpack::dtype_code>(dtype.code)) {
    case Int: type = by_width(int8, int16, int32, int64); break;
    case UInt: type = by_width(uint8, uint16, uint32, uint64); break;
    case Float: type = by_width({}, float16, float32, float64); break;
    case Bfloat: type = bfloat16; break;
    case Bool: type = boolean; break;
    case Float8_E4M3FN: type = float8e4m3fn; break;
    case Float8_E4M3FNUZ: type = float8e4m3fnuz; break;
    case Float8_E5M2: type = float8e5m2; break;
    case Float8_E5M2FNUZ: type = float8e5m2fnuz; break;
    case Float8_E8M0FNU: type = float8e8m0; break;
    default: break;
  }
  if (dtype.lanes != 1 || bit_width(type) != dtype.bits) {
    refuse(input, "has an element type that no model takes: DLPack's code " +
                      std::to_string(dtype.code) + ", of " + std::to_string(dtype.bits) + " bits");
  }
  return type;
}

bool is_dense(const Array& array) {
  int64_t stride = 1;
  for (size_t axis = array.ndim(); axis-- > 0;) {
    if (array.shape(axis) > 1 && array.stride(axis) != stride) return array.size() == 0;
    stride *= array.shape(axis);
  }
  return true;
}

/// Views of a dictionary whose values are DLPack capsules, or what `_arrays.to_bytes` gives.
class Inputs {
 public:
  explicit Inputs(const nb::dict& given) {
    views_.reserve(given.size());
    for (const auto& [key, value] : given) {
      std::string name;
      if (!nb::try_cast(key, name)) {
        nb::raise_type_error("an input's name is a str, not %s", nb::inst_name(key).c_str());
      }
      if (nb::isinstance<nb::tuple>(value)) {
        const Tensor& tensor = tensors_.emplace_back(tensor_of(value));
        views_.push_back({std::move(name), tensor.type(), tensor.shape(), tensor.bytes()});
      } else {
        add(std::move(name), value);
      }
    }
  }

  const std::vector<InputView>& views() const { return views_; }

 private:
  void add(std::string name, nb::handle capsule) {
    Array& array = arrays_.emplace_back();
    if (!nb::try_cast(capsule, array, false)) refuse(name, "gave no valid DLPack capsule");
    if (!is_dense(array)) refuse(name, "is not contiguous; pass a contiguous copy");
    const DataType type = type_of(name, array.dtype());
    const bool on_gpu = array.device_type() == nb::device::cuda::value ||
                        array.device_type() == nb::device::cuda_managed::value;
    views_.push_back({std::move(name), type,
                      Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()), array.data(),
                      on_gpu});
  }

  std::vector<InputView> views_;
  std::vector<Tensor> tensors_;
  std::vector<Array> arrays_;
};

using Stream = std::optional<uintptr_t>;

std::optional<void*> as_stream(Stream handle) {
  return handle ? std::optional(reinterpret_cast<void*>(*handle)) : std::nullopt;
}

using Timeout = std::optional<double>;

/// Signal handlers run during the call, and an exception of theirs, as from Ctrl-C, ends it. Python
/// runs them only on the main thread, so no other stops to take the GIL.
RunLimits limits_of(Timeout timeout) {
  const auto has_raised = [] {
    return gettid() == getpid() && !call_back("a signal handler", [] {
             if (PyErr_CheckSignals() != 0) throw nb::python_error();
           });
  };
  return {timeout, has_raised};
}

nb::dict run_to_host(const Session& session, const nb::dict& given, Stream stream,
                     Timeout timeout) {
  const Inputs inputs(given);
  nb::dict outputs;
  for (const auto& [name, tensor] : unlocked(
           [&] { return run(session, inputs.views(), as_stream(stream), limits_of(timeout)); })) {
    outputs[text(name.c_str())] = to_numpy(tensor);
  }
  return outputs;
}

void run_into(const Session& session, const nb::dict& given, const nb::callable& allocate,
              Stream stream, Timeout timeout) {
  const Inputs inputs(given);
  const OutputMemory memory = [&](size_t output, const Shape& shape) {
    uintptr_t address = 0;
    call_back("allocate", [&] { address = nb::cast<uintptr_t>(allocate(output, shape)); });
    return reinterpret_cast<void*>(address);
  };
  unlocked([&] {
    return enqueue(session, inputs.views(), memory, as_stream(stream).value_or(nullptr),
                   limits_of(timeout));
  });
}

void tune_for(const Session& session, const nb::dict& given, Stream stream) {
  const Inputs inputs(given);
  unlocked([&] { return tune(session, inputs.views(), as_stream(stream), limits_of({})); });
}

void refit_weights(const Session& session, const nb::dict& given) {
  Tensors weights;
  for (const auto& [name, packed] : given)
    weights.push_back({nb::str(name).c_str(), tensor_of(packed)});
  unlocked([&] { return session.refit(weights); });
}

nb::list describe(const std::vector<TensorInfo>& tensors) {
  nb::list list;
  for (const auto& [name, type, shape, dimensions] : tensors) {
    nb::list texts;
    for (const std::string& dimension : dimensions) texts.append(text(dimension.c_str()));
    list.append(nb::make_tuple(text(name.c_str()), type, shape, texts));
  }
  return list;
}

nb::dict metadata_dict(const Session& session) {
  const auto bytes = [](const std::string& raw) { return nb::bytes(raw.data(), raw.size()); };
  nb::dict entries;
  for (const auto& [key, value] : metadata_of(session)) entries[bytes(key)] = bytes(value);
  return entries;
}

nb::object open(const Model& model, const Options& options) {
  auto* const kept = new Session(unlocked([&] { return Session::open(model, options); }));
  nb::object session = nb::cast(kept, nb::rv_policy::reference);
  delete_with(session, kept);
  return session;
}

}  // namespace

void bind_session(nb::module_& module) {
  nb::class_<Session>(module, "Session")
      .def_static("open", open, nb::sig("def open(model: object, options: Options, /) -> Session"))
      .def("inputs", [](const Session& session) { return describe(session.inputs()); })
      .def("optional_inputs",
           [](const Session& session) { return describe(session.optional_inputs()); })
      .def("outputs", [](const Session& session) { return describe(session.outputs()); })
      .def("device_name", &Session::device_name)
      .def("metadata", metadata_dict)
      .def("gpu", gpu_of)
      .def("refittable_weights",
           [](const Session& session) { return describe(session.refittable_weights()); })
      .def("refit", refit_weights)
      .def("refit_from",
           [](const Session& session, const Model& model) {
             unlocked([&] { return session.refit_from(model); });
           })
      .def("run", run_to_host, "inputs"_a, "stream"_a.none(), "timeout"_a.none())
      .def("enqueue", run_into, "inputs"_a, "allocate"_a, "stream"_a.none(), "timeout"_a.none())
      .def("cancel", &Session::cancel)
      .def("synchronize",
           [](const Session& session) { unlocked([&] { return synchronize(session); }); })
      .def("tune", tune_for, "inputs"_a, "stream"_a.none());

  module.def("version", version, "Tensorkiln's release, as in '0.1.0'.");
  module.def(
      "load_plugins",
      [](nb::handle library) {
        const std::string path = path_of(library);
        unlocked([&] { return load_plugins(path); });
      },
      "library"_a, "Offers a shared library's TensorRT plugins to later builds and sessions.");
  module.def("build", [](const Model& model, const Options& options) {
    const std::vector<std::byte> engine = unlocked([&] { return build(model, options); });
    return nb::bytes(engine.data(), engine.size());
  });
  module.def("build_to_file", [](const Model& model, nb::handle file, const Options& options) {
    const std::string path = path_of(file);
    unlocked([&] { return build_to_file(model, path, options); });
  });
}

}  // namespace kiln::python
