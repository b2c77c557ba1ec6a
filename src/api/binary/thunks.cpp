#include "api/binary/thunks.h"

#include <cstdio>

#include "boundary/reporter.h"

namespace tk::api {
namespace {

// After its own table of virtual methods, an object holds a pointer for each level, which NVIDIA's
// headers call `mImpl` or the like, and then the words that those point at.
constexpr int kLevels = 3;
static_assert(sizeof(nv::INoCopy) == (1 + 2 * kLevels) * sizeof(void*));

struct Reserved : nv::INoCopy {
  static void** of(const nv::INoCopy& object) {
    return const_cast<nv::INoCopy&>(object).*&Reserved::mReserved;
  }
};

}  // namespace

void attach_slots(const nv::INoCopy* object, Family family) noexcept {
  if (!object) return;
  void** const pointers = Reserved::of(*object);
  if (pointers[0]) return;
  for (const SlotTable& table : family) {
    if (!table.is_for(*object)) continue;
    void** const word = pointers + kLevels + table.level;
    *word = const_cast<Slot*>(table.slots);
    pointers[table.level] = static_cast<void*>(word);
  }
}

nv::INoCopy& object_of(TableWord* word, int level) noexcept {
  return *reinterpret_cast<nv::INoCopy*>(reinterpret_cast<void**>(word) - level - kLevels - 1);
}

void refuse(const nv::INoCopy& object, const char* interface, const char* method) noexcept {
  static constexpr const char* kCause =
      "Tensorkiln does not have this method; see docs/compatibility.md";
  if (const auto* reporter = dynamic_cast<const Reporter*>(&object)) {
    reporter->succeeds([] { fail(Fault::unsupported, "{}", kCause); }, method);
  } else {
    std::fprintf(stderr, "tensorkiln: %s::%s: %s\n", interface, method, kCause);
  }
}

}  // namespace tk::api
