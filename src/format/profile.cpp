#include "format/profile.h"

#include "base/error.h"

namespace tk {

void check_bounds(const Bounds& bounds, size_t count, const std::string& what) {
  for (const Ints* list : {&bounds.min, &bounds.opt, &bounds.max}) {
    if (list->size() != count) {
      fail(Fault::invalid_argument, "{}: {} has {} entries, but needs {}", what, *list,
           list->size(), count);
    }
  }
  for (size_t i = 0; i < count; ++i) {
    if (bounds.min[i] > bounds.opt[i] || bounds.opt[i] > bounds.max[i]) {
      fail(Fault::invalid_argument,
           "{}: min {}, opt {} and max {} must not decrease, but do at position {}", what,
           bounds.min, bounds.opt, bounds.max, i);
    }
  }
}

}  // namespace tk
