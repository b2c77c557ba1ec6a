// Merges a runtime cache whose checksum has been made right.

#include "fuzz/attempt.h"
#include "runtime/runtime_cache.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  // An empty cache is the magic and the checksum of what follows.
  std::string file = tk::RuntimeCache().serialize();
  const tk::Digest checksum = tk::digest({data, size});
  file.replace(file.size() - sizeof checksum, sizeof checksum,
               reinterpret_cast<const char*>(&checksum), sizeof checksum);
  file.append(data, size);
  return tk::attempt([&] { tk::RuntimeCache().merge(file); });
}
