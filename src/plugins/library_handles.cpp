#include "plugins/library_handles.h"

#include <dlfcn.h>

#include "base/error.h"

namespace tk::api {
namespace {

struct LibraryNames {
  const char* file;
  std::initializer_list<int> versions;  ///< The newest first.
  const char* create;
  const char* destroy;
};

template <class Context>
std::shared_ptr<Context> create_handle(const LibraryNames& names) {
  for (const int version : names.versions) {
    const std::string file = str("{}.{}", names.file, version);
    void* const library = dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (!library) continue;
    const auto create = reinterpret_cast<int (*)(Context**)>(dlsym(library, names.create));
    const auto destroy = reinterpret_cast<int (*)(Context*)>(dlsym(library, names.destroy));
    if (!create || !destroy) continue;
    Context* handle = nullptr;
    if (const int status = create(&handle); status != 0) {
      fail(Fault::device,
           "{} of {} failed with status {}; if the plugin does not use that library, build "
           "without its tactic source",
           names.create, file, status);
    }
    return {handle, destroy};
  }
  return nullptr;
}

}  // namespace

LibraryHandles LibraryHandles::create(const LibrarySources& sources) {
  LibraryHandles handles;
  if (sources.cublas) {
    handles.cublas = create_handle<cublasContext>(
        {"libcublas.so", {13, 12, 11}, "cublasCreate_v2", "cublasDestroy_v2"});
  }
  if (sources.cudnn) {
    handles.cudnn =
        create_handle<cudnnContext>({"libcudnn.so", {9, 8}, "cudnnCreate", "cudnnDestroy"});
  }
  return handles;
}

}  // namespace tk::api
