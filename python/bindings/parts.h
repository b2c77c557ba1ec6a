#pragma once

// Each is defined in the file of its name.

#include "callbacks.h"

namespace kiln::python {

void bind_values(nb::module_& module);
void bind_session(nb::module_& module);
void bind_analysis(nb::module_& module);
void bind_generator(nb::module_& module);
void bind_watches(nb::module_& module);

}  // namespace kiln::python
