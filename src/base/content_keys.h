#pragma once

#include <map>
#include <string_view>

#include "base/hash.h"

namespace tk {

/// Gives equal bytes equal keys, as `digest` does, but reads only samples of a large run unless an
/// earlier one has the same. So a key depends on the calls before, and is not for storing. The
/// bytes must outlive it.
class ContentKeys {
 public:
  Digest of(std::string_view bytes);

 private:
  std::map<uint64_t, std::string_view> first_with_samples_;
};

}  // namespace tk
