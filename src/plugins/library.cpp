#include "plugins/library.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "base/hash.h"
#include "plugins/loggers.h"

namespace tk::api {
namespace {

struct Loaded {
  std::recursive_mutex mutex;  ///< A library may load another as it starts.
  std::map<void*, Library> by_handle;
  std::map<Digest, const Library*> by_contents;
};

Loaded& loaded() {
  static auto& all = *new Loaded;
  return all;
}

thread_local std::vector<Registration>* loading = nullptr;

template <class Function>
Function* find_function(void* handle, const char* name) {
  return reinterpret_cast<Function*>(dlsym(handle, name));
}

/// Empty if the library exports no list. The two lists differ only in the class that they point to.
std::vector<Registration> exported_creators(void* handle) {
  using List = nv::IPluginCreatorInterface* const*(int32_t&);
  List* list = find_function<List>(handle, "getCreators");
  if (list == nullptr) list = find_function<List>(handle, "getPluginCreators");
  int32_t count = 0;
  nv::IPluginCreatorInterface* const* creators = list != nullptr ? list(count) : nullptr;
  std::vector<Registration> found;
  for (int32_t i = 0; creators != nullptr && i < count; ++i) {
    if (creators[i] != nullptr) found.push_back({creators[i]});
  }
  return found;
}

const Library& open(const std::string& path, const std::string& name) {
  const std::lock_guard lock(loaded().mutex);
  std::vector<Registration> registered;
  auto* const outer = std::exchange(loading, &registered);
  void* const handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  loading = outer;
  if (handle == nullptr) {
    fail(Fault::io, "cannot load the plugin library '{}': {}", name, dlerror());
  }

  const auto [entry, is_new] = loaded().by_handle.try_emplace(handle, Library{handle});
  Library& library = entry->second;
  if (is_new) {
    if (auto* tell = find_function<void(nv::ILoggerFinder*)>(handle, "setLoggerFinder")) {
      tell(&logger_finder());
    }
    library.creators = exported_creators(handle);
    if (library.creators.empty()) library.creators = std::move(registered);
  }
  if (library.creators.empty()) {
    fail(Fault::invalid_argument,
         "the library '{}' gives no plugins: it must export getCreators, or else use "
         "REGISTER_TENSORRT_PLUGIN and not be loaded already",
         name);
  }
  return library;
}

/// Closes the file if that fails.
void write_all(int file, std::string_view rest, const std::string& name) {
  while (!rest.empty()) {
    const ssize_t written = write(file, rest.data(), rest.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) {
      const std::string cause = std::strerror(errno);
      close(file);
      fail(Fault::io, "cannot write the plugin library '{}' to a temporary file: {}", name, cause);
    }
    rest.remove_prefix(written);
  }
}

const Library& open_in_memory(const std::string& name, const Bytes& code) {
  const int file = memfd_create("kiln-plugins", MFD_CLOEXEC);
  if (file < 0) fail(Fault::io, "cannot make a file in memory: {}", std::strerror(errno));
  write_all(file, code.view(), name);
  try {
    // It stays open: the loader knows a library by its path, which must not come up again.
    return open(str("/proc/self/fd/{}", file), name);
  } catch (const Error& error) {
    if (error.fault() == Fault::io) close(file);
    throw;
  }
}

const Library& open_in_folder(const std::string& name, const Bytes& code, std::string folder) {
  const char* const variable = std::getenv("TMPDIR");
  if (folder.empty()) folder = variable != nullptr && *variable != '\0' ? variable : "/tmp";
  std::string path = folder + "/kiln-plugins-XXXXXX";
  const int file = mkstemp(path.data());
  if (file < 0) {
    fail(Fault::io, "cannot make a temporary file in '{}' for the plugin library '{}': {}", folder,
         name, std::strerror(errno));
  }
  const std::unique_ptr<const char, int (*)(const char*)> removal(path.c_str(), unlink);
  write_all(file, code.view(), name);
  close(file);
  return open(path, name);
}

const Library& open_bytes(const std::string& name, const Bytes& code, const Tempfiles& tempfiles) {
  try {
    if (tempfiles.in_memory) return open_in_memory(name, code);
  } catch (const Error& error) {
    // Some systems have no /proc, or run nothing from a file in memory.
    if (!tempfiles.named || error.fault() != Fault::io) throw;
  }
  return open_in_folder(name, code, tempfiles.folder);
}

}  // namespace

const Library& open_library(const std::string& path) {
  if (path.empty()) fail(Fault::invalid_argument, "the plugin library's path is empty");
  // The loader looks for a bare name only among the system's libraries.
  const bool is_here = path.find('/') == std::string::npos && access(path.c_str(), F_OK) == 0;
  return open(is_here ? "./" + path : path, path);
}

const Library& open_library(const std::string& name, const Bytes& code,
                            const Tempfiles& tempfiles) {
  if (!tempfiles.in_memory && !tempfiles.named) {
    fail(Fault::invalid_argument,
         "loading the plugin library '{}' takes a file, and the tempfile control flags allow none",
         name);
  }
  const std::lock_guard lock(loaded().mutex);
  const Library*& library = loaded().by_contents[digest(code.view())];
  if (library == nullptr) library = &open_bytes(name, code, tempfiles);
  return *library;
}

bool give_to_loading_library(const Registration& registration) {
  if (loading != nullptr) loading->push_back(registration);
  return loading != nullptr;
}

}  // namespace tk::api
