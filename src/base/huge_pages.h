#pragma once

#include "base/bytes.h"

namespace tk {

/// As `Bytes::allocate`, for memory that will be written whole and then streamed, as an engine's
/// weights are on the CPU. With small pages each would cost a walk of the page tables.
Bytes allocate_in_huge_pages(size_t size);

}  // namespace tk
