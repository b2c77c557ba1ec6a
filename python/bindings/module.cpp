#include "parts.h"

NB_MODULE(_native, module) {
  using namespace kiln::python;
  nb::set_leak_warnings(false);  // They would blame us for the objects that a program leaves.
  bind_values(module);
  bind_session(module);
  module.def_submodule("trt");
}
