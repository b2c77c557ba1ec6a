#include "holdings.h"

#include <array>
#include <map>
#include <memory>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

namespace kiln::python::trt {
namespace {

struct Holdings;

// The GIL guards all of this. It is never destroyed, as objects may outlast static destructors.
auto& all = *new std::unordered_map<void*, std::shared_ptr<Holdings>>;

/// One reference of a holder's.
class Held {
 public:
  Held(Holdings& holder, nb::handle object);
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  ~Held();

  const nb::object& object() const { return object_; }

 private:
  Holdings& holder_;
  /// A callback's C++ face is among its holdings. The collector gives those up as soon as it finds
  /// the callback unreachable, while a holder's destructor may still call it.
  std::shared_ptr<Holdings> of_object_;
  nb::object object_;
};

struct Holdings {
  nb::handle instance;  ///< Null once it is going.
  /// By role, or for those that have none by address.
  std::map<std::pair<std::string, void*>, std::unique_ptr<Held>> held;
  std::multiset<Holdings*> holders;
  std::unique_ptr<void, void (*)(void*)> owned{nullptr, nullptr};
  bool is_closed = false;
};

std::shared_ptr<Holdings> find(nb::handle instance) {
  const auto found = all.find(instance.ptr());
  return found == all.end() ? nullptr : found->second;
}

Held::Held(Holdings& holder, nb::handle object)
    : holder_(holder), of_object_(find(object)), object_(nb::borrow(object)) {
  if (of_object_) of_object_->holders.insert(&holder_);
}

Held::~Held() {
  if (of_object_) of_object_->holders.erase(of_object_->holders.find(&holder_));
}

void forget(void* instance) noexcept {
  const auto entry = all.extract(instance);
  entry.mapped()->instance = nb::handle();
  entry.mapped()->owned.reset();
}

Holdings& holdings_of(nb::handle instance) {
  if (const auto known = find(instance)) return *known;
  nb::keep_alive_cb(instance, instance.ptr(), forget);
  return *(all[instance.ptr()] = std::make_shared<Holdings>(Holdings{instance}));
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (const auto holdings = find(self)) {
    for (const auto& [key, held] : holdings->held) {
      if (held) Py_VISIT(held->object().ptr());
    }
  }
  return 0;
}

/// Destroys the C++ object, after those that need it.
void close(PyObject* self) {
  const auto holdings = find(self);
  if (!holdings || std::exchange(holdings->is_closed, true)) return;
  std::vector<nb::object> holders;
  for (const Holdings* holder : holdings->holders) holders.push_back(nb::borrow(holder->instance));
  for (const nb::object& holder : holders) close(holder.ptr());
  nb::inst_set_state(self, false, false);  // Another finalizer that uses it gets an exception.
  holdings->owned.reset();
}

/// The collector is about to empty the Python objects of a cycle, in any order. The C++ objects go
/// before that, while their callbacks still work. A program's own call of `__del__` does nothing.
void finalize(PyObject* self) {
  if (PyObject_GC_IsFinalized(self)) close(self);
}

}  // namespace

void hold(nb::handle holder, nb::handle held) {
  if (held.is_none()) return;
  Holdings& holdings = holdings_of(holder);
  std::unique_ptr<Held>& entry = holdings.held[{"", held.ptr()}];
  if (!entry) entry = std::make_unique<Held>(holdings, held);
}

void hold_as(nb::handle holder, const std::string& role, nb::handle held) {
  Holdings& holdings = holdings_of(holder);
  holdings.held[{role, nullptr}] = std::make_unique<Held>(holdings, held);
}

nb::object held_as(nb::handle holder, const std::string& role) {
  const auto holdings = find(holder);
  if (!holdings) return nb::none();
  const auto found = holdings->held.find({role, nullptr});
  return found == holdings->held.end() ? nb::none() : found->second->object();
}

void give_to(nb::handle instance, void* object, void (*destroy)(void*)) {
  holdings_of(instance).owned = {object, destroy};
}

nb::type_slots collectable() {
  static const std::array<PyType_Slot, 3> slots = {{
      {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
      {Py_tp_finalize, reinterpret_cast<void*>(finalize)},
      {},
  }};
  return nb::type_slots(slots.data());
}

}  // namespace kiln::python::trt
