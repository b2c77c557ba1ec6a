#include "conversions.h"

namespace kiln::python::trt {
namespace {

template <class Integer>
int read_integers(nb::handle source, Integer* values) {
  std::vector<Integer> all;
  if (!PySequence_Check(source.ptr())) {
    nb::raise_type_error("expected a sequence of integers, not %s", nb::inst_name(source).c_str());
  }
  for (const nb::handle item : source) {
    if (!PyIndex_Check(item.ptr()) || !nb::try_cast(item, all.emplace_back())) {
      nb::raise_type_error("expected integers, but %s holds %s", nb::repr(source).c_str(),
                           nb::repr(item).c_str());
    }
  }
  if (all.size() > Dims::MAX_DIMS) {
    PyErr_Format(PyExc_ValueError, "%R has more than %d dimensions", source.ptr(), Dims::MAX_DIMS);
    throw nb::python_error();
  }
  std::copy(all.begin(), all.end(), values);
  return static_cast<int>(all.size());
}

}  // namespace

nb::object from_package(const char* module, const char* name) {
  return nb::module_::import_((std::string("tensorkiln._trt.") + module).c_str()).attr(name);
}

void read(nb::handle source, Address& address) {
  if (source.is_none()) return;
  // An array of one element would convert, to its value.
  const bool plain = PyLong_CheckExact(source.ptr());
  if (!plain && (PyFloat_Check(source.ptr()) || !PyNumber_Check(source.ptr()) ||
                 nb::hasattr(source, "__len__"))) {
    nb::raise_type_error("an address or a stream is an integer, such as tensor.data_ptr(), not %s",
                         nb::inst_name(source).c_str());
  }
  uintptr_t value = 0;
  if (!nb::try_cast(nb::int_(source), value)) {
    PyErr_Format(PyExc_ValueError, "%R is no address", source.ptr());
    throw nb::python_error();
  }
  address.pointer = reinterpret_cast<void*>(value);
}

void read(nb::handle source, Dims& dims) { dims.nbDims = read_integers(source, dims.d); }

void read(nb::handle source, Permutation& permutation) {
  for (int axis = read_integers(source, permutation.order); axis < Dims::MAX_DIMS; ++axis) {
    permutation.order[axis] = axis;
  }
}

void read(nb::handle source, Weights& weights) {
  const nb::object fields = from_package("values", "read_weights")(source);
  weights = {nb::cast<nvinfer1::DataType>(fields[0]), read<Address>(fields[1]),
             nb::cast<int64_t>(fields[2])};
}

nb::object write(Address address) { return nb::int_(reinterpret_cast<uintptr_t>(address.pointer)); }

nb::object write(const Dims& dims) {
  if (dims.nbDims < 0 || dims.nbDims > Dims::MAX_DIMS) return from_package("values", "NoDims")();
  return from_package("values", "Dims")(Shape(dims.d, dims.d + dims.nbDims));
}

nb::object write(const Permutation& permutation) {
  const int32_t* const order = permutation.order;
  return from_package("values", "Permutation")(Shape(order, order + Dims::MAX_DIMS));
}

nb::object write(const Weights& weights) {
  return from_package("values", "copy_weights")(weights.type, Address{weights.values},
                                                weights.count);
}

std::vector<std::string> strings(const char* const* texts, int64_t size) {
  return {texts, texts + std::max<int64_t>(size, 0)};
}

nb::object unreadable(nb::handle /*self*/) { throw nb::attribute_error("it can only be set"); }

}  // namespace kiln::python::trt
