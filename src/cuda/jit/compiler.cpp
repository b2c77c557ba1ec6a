#include "cuda/jit/compiler.h"

#include <algorithm>
#include <atomic>

#include "base/text.h"

namespace tk::cuda {
namespace {

std::atomic<const Compiler*> installed = nullptr;

/// Takes any quoted mention for an include, which at worst adds a header that is not needed.
void add_included(std::string_view text, std::vector<KernelHeader>& found) {
  for (const KernelHeader& header : kernel_headers()) {
    const auto is_it = [&](const KernelHeader& other) { return other.name == header.name; };
    if (std::any_of(found.begin(), found.end(), is_it)) continue;
    if (text.find(str("\"{}\"", header.name)) == std::string_view::npos) continue;
    found.push_back(header);
    add_included(header.text, found);
  }
}

Digest digest_of_headers() {
  std::string all;
  for (const KernelHeader& header : kernel_headers()) {
    all += str("{} {}\n", header.name, digest(header.text));
  }
  return digest(all);
}

}  // namespace

std::vector<KernelHeader> included_headers(std::string_view text) {
  std::vector<KernelHeader> found;
  add_included(text, found);
  return found;
}

const Compiler& compiler() {
  const Compiler* replacement = installed;
  return replacement != nullptr ? *replacement : nvrtc();
}

void install_compiler(const Compiler* replacement) { installed = replacement; }

Digest image_key(const Compiler& compiler, const KernelSource& source,
                 const std::string& architecture) {
  static const Digest headers = digest_of_headers();
  return digest(str("{}\n{}\n{}\n{}\n{}", compiler.identity(), architecture, headers, source.name,
                    source.text));
}

}  // namespace tk::cuda
