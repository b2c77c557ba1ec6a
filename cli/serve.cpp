#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "commands.h"
#include "text.h"

namespace cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kProgram = R"(import sys
sys.path[:] = filter(None, sys.path)  # Nothing is imported from the working folder.
try:
    from tensorkiln.serve.command import main
except ImportError as error:
    sys.exit(f"kiln: error: {sys.executable} cannot serve: {error}. Install Tensorkiln's Python "
             "package with its 'ray' extra, or set KILN_PYTHON to a Python that has it")
sys.exit(main(sys.argv[1:]))
)";

std::string find_python(const fs::path& programs) {
  const char* chosen = std::getenv("KILN_PYTHON");
  if (chosen && *chosen) return chosen;
  const fs::path beside = programs / "python3";
  return access(beside.c_str(), X_OK) == 0 ? beside.string() : "python3";
}

/// In a build tree, the package lies beside the programs. Ray's workers inherit the variable.
void offer_built_package(const fs::path& programs) {
  const fs::path folder = programs.parent_path() / "python";
  if (access((folder / "tensorkiln").c_str(), F_OK) != 0) return;
  const char* others = std::getenv("PYTHONPATH");
  const std::string path = others && *others ? folder.string() + ":" + others : folder.string();
  setenv("PYTHONPATH", path.c_str(), 1);
}

}  // namespace

void serve(const std::vector<std::string>& arguments) {
  std::error_code ignored;
  const fs::path programs = fs::read_symlink("/proc/self/exe", ignored).parent_path();
  offer_built_package(programs);
  const std::string python = find_python(programs);

  std::vector<const char*> words = {python.c_str(), "-c", kProgram};
  for (const std::string& argument : arguments) words.push_back(argument.c_str());
  words.push_back(nullptr);
  execvp(words[0], const_cast<char**>(words.data()));
  fail("serving needs Python, but '{}' cannot be started: {}; KILN_PYTHON names another", python,
       std::strerror(errno));
}

}  // namespace cli
