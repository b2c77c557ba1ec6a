// The commands that the Python package carries out.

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

struct PythonCommand {
  const char* name;
  const char* module;  ///< Whose `main` takes the arguments.
  const char* extra;   ///< Of the package, with what the module imports.
};

constexpr const char* kProgram = R"(import sys
sys.path[:] = filter(None, sys.path)  # Nothing is imported from the working folder.
try:
    from {1} import main
except ImportError as error:
    sys.exit(f"kiln: error: {{sys.executable}} cannot {0}: {{error}}. Install Tensorkiln's Python "
             "package with its '{2}' extra, or set KILN_PYTHON to a Python that has it")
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

[[noreturn]] void become(const PythonCommand& command, const std::vector<std::string>& arguments) {
  std::error_code ignored;
  const fs::path programs = fs::read_symlink("/proc/self/exe", ignored).parent_path();
  offer_built_package(programs);
  const std::string python = find_python(programs);
  const std::string program = fmt::format(kProgram, command.name, command.module, command.extra);

  std::vector<const char*> words = {python.c_str(), "-c", program.c_str()};
  for (const std::string& argument : arguments) words.push_back(argument.c_str());
  words.push_back(nullptr);
  execvp(words[0], const_cast<char**>(words.data()));
  fail("`kiln {}` needs Python, but '{}' cannot be started: {}; KILN_PYTHON names another",
       command.name, python, std::strerror(errno));
}

}  // namespace

void generate(const std::vector<std::string>& arguments) {
  become({"generate", "tensorkiln._generation.command", "generate"}, arguments);
}

void serve(const std::vector<std::string>& arguments) {
  become({"serve", "tensorkiln.serve.command", "ray"}, arguments);
}

}  // namespace cli
