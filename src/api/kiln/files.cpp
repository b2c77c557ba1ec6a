#include "kiln/files.h"

#include "base/file.h"
#include "boundary/failure.h"
#include "session/options.h"

namespace kiln {

using namespace tk::api;

Status check_output_file(const std::string& path, const std::vector<Model>& sources) {
  return capture([&] {
    for (const Model& source : sources) {
      // A pipe reads only once, and has nothing beside it.
      if (source.data || tk::is_regular_file(source.path)) {
        source_of(source).refuse_to_overwrite(path);
      }
    }
    tk::check_writable(path);
    return std::monostate();
  });
}

Status write_file(const std::string& path, const std::vector<std::string_view>& parts) {
  return capture([&] {
    tk::write_file(path, parts);
    return std::monostate();
  });
}

}  // namespace kiln
