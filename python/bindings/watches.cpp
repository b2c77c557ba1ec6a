// What the torch.compile backend asks about hundreds of weights at each call. The host must keep
// ahead of a GPU that runs a small model in a fraction of a millisecond.

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>

#include "parts.h"

namespace kiln::python {
namespace {

/// Words of memory, and what they held at first.
class WordWatch {
 public:
  explicit WordWatch(const std::vector<uintptr_t>& addresses) {
    for (const uintptr_t address : addresses) {
      const auto* word = std::bit_cast<const uintptr_t*>(address);
      words_.emplace_back(word, *word);
    }
  }

  /// Reads them in order, and none after one that has changed.
  bool is_intact() const {
    return std::ranges::all_of(words_, [](const auto& word) { return *word.first == word.second; });
  }

 private:
  std::vector<std::pair<const uintptr_t*, uintptr_t>> words_;
};

/// Equal for two tuples of the same objects, for as long as those live.
nb::bytes identities(const nb::tuple& objects) {
  std::vector<const void*> addresses;
  addresses.reserve(objects.size());
  for (const nb::handle object : objects) addresses.push_back(object.ptr());
  return nb::bytes(static_cast<const void*>(addresses.data()), addresses.size() * sizeof(void*));
}

}  // namespace

void bind_watches(nb::module_& module) {
  nb::class_<WordWatch>(module, "WordWatch")
      .def(nb::init<const std::vector<uintptr_t>&>())
      .def("is_intact", &WordWatch::is_intact);
  module.def("identities", identities);
}

}  // namespace kiln::python
