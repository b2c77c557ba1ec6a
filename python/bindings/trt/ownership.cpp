#include "ownership.h"

#include <thread>
#include <unordered_map>

namespace kiln::python::trt {
namespace {

// The GIL guards it. It is never destroyed, as objects may outlast static destructors.
auto& users = *new std::unordered_map<const INoCopy*, std::thread::id>;

}  // namespace

nb::object parent_of(nb::handle instance) {
  const nb::object parent = held_as(instance, "parent");
  return parent.is_none() ? nb::borrow(instance) : parent;
}

InUse::InUse(const INoCopy& object) : object_(&object) {
  if (!users.emplace(object_, std::this_thread::get_id()).second) {
    throw std::runtime_error("the object is in the middle of another call");
  }
}

InUse::~InUse() { users.erase(object_); }

void InUse::refuse_other_threads(const INoCopy* object) {
  const auto user = users.find(object);
  if (user != users.end() && user->second != std::this_thread::get_id()) {
    throw std::runtime_error(
        "another thread is using this object; a network, an execution context or a refitter "
        "serves one thread at a time");
  }
}

void allow_with(nb::handle type) {
  nb::cpp_function_def([](nb::object self) { return self; }, nb::scope(type), nb::name("__enter__"),
                       nb::is_method(), nb::sig("def __enter__(self) -> typing.Self"));
  nb::cpp_function_def([](nb::handle, const nb::args&) {}, nb::scope(type), nb::name("__exit__"),
                       nb::is_method(), nb::sig("def __exit__(self, *exception: object) -> None"));
}

}  // namespace kiln::python::trt
