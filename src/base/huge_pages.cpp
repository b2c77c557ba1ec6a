#include "base/huge_pages.h"

#include <sys/mman.h>

namespace tk {

Bytes allocate_in_huge_pages(size_t size) {
  constexpr size_t kHugePage = 2 << 20;
  Bytes bytes = Bytes::allocate(size);
  void* start = bytes.mutable_data();
  // It is only advice, which a system without such pages refuses.
  if (std::align(kHugePage, kHugePage, start, size)) {
    madvise(start, size / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
  return bytes;
}

}  // namespace tk
