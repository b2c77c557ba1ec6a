#pragma once

// What each Python object keeps alive, in a form that the garbage collector can follow. nanobind's
// own `keep_alive` hides the reference, so a logger that holds its engine would never be freed.

#include <nanobind/nanobind.h>

#include <string>

namespace kiln::python::trt {

namespace nb = nanobind;

/// `held` lives a little longer than `holder`.
void hold(nb::handle holder, nb::handle held);
/// The same, until another takes its role.
void hold_as(nb::handle holder, const std::string& role, nb::handle held);
/// None if nothing has the role.
nb::object held_as(nb::handle holder, const std::string& role);

/// `destroy(object)` is called as `instance` goes, after its holders and before what it holds.
void give_to(nb::handle instance, void* object, void (*destroy)(void*));

/// For the classes whose instances hold others.
nb::type_slots collectable();

}  // namespace kiln::python::trt
