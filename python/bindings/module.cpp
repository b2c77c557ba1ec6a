#include "parts.h"
#include "trt/parts.h"

namespace kiln::python::trt {
namespace {

std::string dotted(int major, int minor, int patch) {
  return std::to_string(major) + "." + std::to_string(minor) + "." + std::to_string(patch);
}

void bind_all(nb::module_ module) {
  module.attr("TENSORRT_VERSION") =
      dotted(getInferLibMajorVersion(), getInferLibMinorVersion(), getInferLibPatchVersion());
  module.attr("RTX_VERSION") = dotted(TRT_MAJOR_RTX, TRT_MINOR_RTX, TRT_PATCH_RTX);
  module.attr("HOST_NAMESPACE") = KILN_HOST_NAMESPACE;
  bind_enums(module);
  bind_layers(module);
  bind_network(module);
  bind_builder(module);
  bind_calibrator(module);
  bind_parser(module);
  bind_engine(module);
  bind_context(module);
  bind_refitter(module);
  bind_plugins(module);
}

}  // namespace
}  // namespace kiln::python::trt

NB_MODULE(_native, module) {
  using namespace kiln::python;
  nb::set_leak_warnings(false);  // They would blame us for the objects that a program leaves.
  bind_values(module);
  bind_session(module);
  bind_analysis(module);
  bind_generator(module);
  bind_watches(module);
  trt::bind_all(module.def_submodule("trt"));
}
