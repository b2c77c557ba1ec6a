#include "base/error.h"

namespace tk {

void fail_assertion(const char* condition, const char* file, int line) {
  const std::string_view path = file;
  fail(Fault::internal, "internal error: `{}` does not hold at {}:{}; please report this",
       condition, path.substr(path.rfind('/') + 1), line);
}

}  // namespace tk
