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

SlotTable::SlotTable(Test test, int level, std::span<const SlotEntry> entries,
                     std::span<Slot> storage)
    : is_for_(test), level_(level), storage_(storage) {
  for (uintptr_t number = 0; number < kFamilyCount; ++number) {
    const auto family = static_cast<Family>(number);
    slots(family)[0] = reinterpret_cast<Slot>(number);
    Slot* next = slots(family) + kFirstMethod;
    Families families = kEveryFamily;
    for (const SlotEntry& entry : entries) {
      if (!entry.slot) {
        families = entry.families;
      } else if (families & only(family)) {
        *next++ = entry.slot;
      }
    }
  }
}

Slot* SlotTable::slots(Family family) const {
  return &storage_[storage_.size() / kFamilyCount * static_cast<size_t>(family)];
}

void SlotTable::attach_if_for(const nv::INoCopy& object, Family family) const {
  if (!is_for_(object)) return;
  void** const pointers = Reserved::of(object);
  void** const word = pointers + kLevels + level_;
  *word = static_cast<void*>(slots(family));
  pointers[level_] = static_cast<void*>(word);
}

void attach_slots(const nv::INoCopy* object, Family family) noexcept {
  if (!object || (Reserved::of(*object)[0] && family_of(*object) == family)) return;
  for (const SlotTable& table : slot_tables()) table.attach_if_for(*object, family);
}

Family family_of(const nv::INoCopy& object) noexcept {
  const auto* slots = static_cast<const Slot*>(Reserved::of(object)[kLevels]);
  return slots ? static_cast<Family>(reinterpret_cast<uintptr_t>(slots[0])) : Family::rtx;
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
