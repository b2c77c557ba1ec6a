#include "values.h"

#include <nanobind/ndarray.h>

#include <array>

#include "parts.h"

namespace kiln::python {
namespace {

void raise_in_python(const std::exception_ptr& exception, void* /*payload*/) {
  constexpr std::array kCodes = {"invalid_argument", "invalid_model", "unsupported", "io",
                                 "out_of_memory",    "device",        "cancelled",   "internal"};
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("tensorkiln._error").attr("Error");
    const nb::object raised = type(text(error.what()), kCodes.at(static_cast<int>(error.code())));
    PyErr_SetObject(type.ptr(), raised.ptr());
  }
}

void set_log(Options& options, const nb::callable& log) {
  options.log = [log = share(log)](Severity severity, const std::string& message) {
    constexpr std::array kNames = {"error", "warning", "info", "verbose"};
    call_back("log", [&] { (*log)(kNames.at(static_cast<int>(severity)), text(message.c_str())); });
  };
}

void set_progress(Options& options, const nb::callable& report) {
  options.progress = [report = share(report)](const std::string& phase, int done, int total) {
    bool go_on = false;
    call_back("progress", [&] {
      const nb::object answer = (*report)(text(phase.c_str()), done, total);
      go_on = answer.is_none() || nb::bool_(answer);
    });
    return go_on;
  };
}

}  // namespace

Bytes::Bytes(nb::handle source) : view(nb::steal(PyMemoryView_FromObject(source.ptr()))) {
  if (!view.is_valid()) throw nb::python_error();
  Py_buffer buffer;
  if (PyObject_GetBuffer(view.ptr(), &buffer, PyBUF_FULL_RO) != 0) throw nb::python_error();
  const bool is_contiguous = PyBuffer_IsContiguous(&buffer, 'C');
  data = buffer.buf;
  size = buffer.len;
  PyBuffer_Release(&buffer);  // The view holds the object's own.
  if (!is_contiguous) {
    throw nb::value_error("the array is not contiguous; numpy.ascontiguousarray makes it so");
  }
}

std::string path_of(nb::handle path) {
  PyObject* encoded = nullptr;
  if (!PyUnicode_FSConverter(path.ptr(), static_cast<void*>(&encoded))) throw nb::python_error();
  return nb::steal<nb::bytes>(encoded).c_str();
}

Model model_of(nb::handle model, nb::object& owner) {
  if (nb::isinstance<nb::str>(model) || nb::hasattr(model, "__fspath__")) return path_of(model);
  owner = nb::hasattr(model, "SerializeToString") ? model.attr("SerializeToString")()
                                                  : nb::borrow(model);
  if (!PyObject_CheckBuffer(owner.ptr())) {
    nb::raise_type_error("a model is a path, bytes or an onnx.ModelProto, not %s",
                         nb::inst_name(model).c_str());
  }
  const Bytes bytes(owner);
  owner = bytes.view;
  return {bytes.data, bytes.size};
}

nb::object arrays(const char* function) {
  return nb::module_::import_("tensorkiln._arrays").attr(function);
}

Tensor tensor_of(nb::handle packed) {
  const Bytes bytes(packed[2]);
  return Tensor::view(DataType{nb::cast<int>(packed[0])}, nb::cast<Shape>(packed[1]), bytes.data,
                      bytes.size, share(bytes.view));
}

nb::object to_numpy(const Tensor& tensor) {
  const nb::capsule owner(new Tensor(tensor),
                          [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const nb::ndarray<nb::numpy, uint8_t> bytes(const_cast<void*>(tensor.bytes()),
                                              {tensor.byte_size()}, owner);
  return arrays("from_bytes")(static_cast<int>(tensor.type()), tensor.shape(), bytes);
}

nb::object to_numpy(DataType type) { return arrays("dtype_of")(static_cast<int>(type)); }

void bind_values(nb::module_& module) {
  nb::register_exception_translator(raise_in_python);

  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def_rw("device", &Options::device)
      .def_rw("fp16", &Options::fp16)
      .def_rw("bf16", &Options::bf16)
      .def_rw("int4", &Options::int4)
      .def_rw("tf32", &Options::tf32)
      .def_rw("cublas", &Options::cublas)
      .def_rw("cudnn", &Options::cudnn)
      .def_rw("cuda_graphs", &Options::cuda_graphs)
      .def_rw("threads", &Options::threads)
      .def_rw("refit", &Options::refit)
      .def_rw("strip", &Options::strip)
      .def_rw("weight_streaming", &Options::weight_streaming)
      .def_rw("weight_budget", &Options::weight_budget)
      .def_rw("allow_host_code", &Options::allow_host_code)
      .def("set_embedded_plugins",
           [](Options& options, const std::vector<nb::handle>& paths) {
             for (const nb::handle path : paths) options.embedded_plugins.push_back(path_of(path));
           })
      .def("set_cache_folder",
           [](Options& options, nb::handle folder) { options.cache_folder = path_of(folder); })
      .def("add_range",
           [](Options& options, const std::string& name, const Shape& min, const Shape& opt,
              const Shape& max) { options.shapes.push_back({name, min, opt, max}); })
      .def("set_log", set_log)
      .def("set_progress", set_progress);
}

}  // namespace kiln::python
