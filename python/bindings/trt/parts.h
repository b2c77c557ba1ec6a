#pragma once

#include <array>

#include "conversions.h"

namespace kiln::python::trt {

inline constexpr std::array kSelectors = {OptProfileSelector::kMIN, OptProfileSelector::kOPT,
                                          OptProfileSelector::kMAX};

// Each is defined in the file of its name.
void bind_enums(nb::module_& module);
void bind_layers(nb::module_& module);
void bind_network(nb::module_& module);
void bind_builder(nb::module_& module);
void bind_calibrator(nb::module_& module);
void bind_parser(nb::module_& module);
void bind_engine(nb::module_& module);
void bind_context(nb::module_& module);
void bind_refitter(nb::module_& module);
void bind_plugins(nb::module_& module);

}  // namespace kiln::python::trt
