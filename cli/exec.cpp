// The stand-ins are links in a folder of the user's, made when first needed. So nothing that is
// installed bears one of TensorRT's names, and a wheel, which cannot hold links, needs no more.

#include "exec.h"

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <map>

#include "files.h"
#include "terminal.h"
#include "text.h"

namespace cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kHelp = R"(Run a command with Tensorkiln standing in for TensorRT
Usage: kiln exec [--onnxruntime] COMMAND [ARGUMENT ...]

For that command and those that it starts, these lead to Tensorkiln: the Python modules tensorrt
and tensorrt_rtx, the libraries of TensorRT and TensorRT-RTX, and the tool trtexec. So do the
variables by which build scripts find TensorRT, such as TENSORRT_PATH. For a program that insists on
one version, set KILN_TENSORRT_VERSION, as in 10.10.0.

  --onnxruntime   Also give every onnxruntime.InferenceSession Tensorkiln as its first provider
)";

constexpr std::array kTools = {"trtexec", "tensorrt_rtx"};
constexpr std::array kModules = {"tensorrt", "tensorrt_rtx"};

/// The file that each library's name leads to.
std::map<std::string, fs::path> library_links(const fs::path& library) {
  // What is linked to one of NVIDIA's names here asks for ours when it runs.
  std::map<std::string, fs::path> links = {{"libtensorkiln.so.0", library}};
  for (const char* name : {"tensorrt_rtx", "tensorrt_onnxparser_rtx"}) {
    for (const char* version :
         {"", ".1", ".1.5", ".1.5.0", ".1.6", ".1.6.0", ".1.6.1", ".1.7", ".1.7.0", ".1.7.1"}) {
      links[fmt::format("lib{}.so{}", name, version)] = library;
    }
  }
  for (const char* name : {"nvinfer", "nvinfer_plugin", "nvonnxparser", "nvinfer_lean",
                           "nvinfer_dispatch", "nvinfer_vc_plugin"}) {
    links[fmt::format("lib{}.so", name)] = library;
    links[fmt::format("lib{}_10.so", name)] =
        library;  // Windows's name, which some builds ask for.
    for (const int major : {10, 11}) {
      links[fmt::format("lib{}.so.{}", name, major)] =
          library.parent_path() / fmt::format("libtensorkiln_trt{}.so", major);
    }
  }
  return links;
}

fs::path own_library() {
  Dl_info info{};
  // The text lies in the library, which the address of a function need not.
  if (dladdr(kiln::version(), &info) == 0) fail("cannot find Tensorkiln's library");
  return fs::canonical(info.dli_fname);
}

/// Whoever can write there chooses the code that the command runs.
bool make_private_folder(const fs::path& folder) {
  if (folder.string().find_first_of(":;$") != std::string::npos) return false;  // Search paths.
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  mkdir(folder.c_str(), 0700);
  struct stat status{};
  return lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == geteuid() && (status.st_mode & 022) == 0 &&
         access(folder.c_str(), W_OK) == 0;
}

fs::path private_folder() {
  std::vector<std::string> choices;
  const auto consider = [&](const char* base, const std::string& rest) {
    if (base && *base == '/') choices.push_back(base + rest);
  };
  consider(std::getenv("XDG_CACHE_HOME"), "/tensorkiln/exec");
  consider(std::getenv("HOME"), "/.cache/tensorkiln/exec");
  const std::string temporary = fmt::format("/tensorkiln-exec-{}", geteuid());
  consider(std::getenv("TMPDIR"), temporary);
  consider("/tmp", temporary);
  for (const std::string& choice : choices) {
    if (make_private_folder(choice)) return choice;
  }
  fail("cannot make a folder that only you can write to; tried {}", join(choices));
}

/// Other commands may be making the same link.
void link(const fs::path& name, const fs::path& target) {
  if (symlink(target.c_str(), name.c_str()) != 0 && errno != EEXIST) {
    fail("cannot make the link '{}': {}", name.string(), std::strerror(errno));
  }
}

/// Adds whatever the folder for this copy of Tensorkiln lacks.
fs::path make_stand_ins(const fs::path& program, const fs::path& library) {
  constexpr const char* kLayout = "2";  // Changes with what a link leads to, as none is made again.
  const std::string copy = join({program, library, kiln::version(), kLayout});
  const fs::path root = private_folder() / fmt::format("{:016x}", std::hash<std::string>()(copy));
  for (const char* part : {"bin", "lib", "python"}) fs::create_directories(root / part);

  for (const char* tool : kTools) link(root / "bin" / tool, program);
  for (const auto& [name, file] : library_links(library)) link(root / "lib" / name, file);
  // With these, the folder looks like an unpacked TensorRT.
  link(root / "lib64", "lib");
  link(root / "include", program.parent_path().parent_path() / "include/tensorkiln");
  // A wheel's library finds its own dependencies there, relative to the name it is loaded by.
  const fs::path bundled = library.parent_path() / "tensorkiln.libs";
  if (fs::exists(bundled)) link(root / "lib" / bundled.filename(), bundled);

  for (const char* module : kModules) {
    const fs::path file = root / "python" / fmt::format("{}.py", module);
    if (fs::exists(file)) continue;
    write_file(
        file,
        {fmt::format(
            "import sys\n\nimport tensorkiln.{0}\n\n"
            "tensorkiln.{0}.{0} = tensorkiln.{0}  # NVIDIA's has an inner module of its name.\n"
            "sys.modules[__name__] = sys.modules['{0}.{0}'] = tensorkiln.{0}\n",
            module)});
  }
  return root;
}

/// A folder whose module `onnxruntime` loads the real one and puts the provider first.
fs::path make_onnxruntime_stand_in(const fs::path& root) {
  const fs::path file = root / "onnxruntime" / "onnxruntime.py";
  fs::create_directories(file.parent_path());
  if (!fs::exists(file)) {
    write_file(file, {"from tensorkiln._ort.stand_in import load\n\nload(__file__)\n"});
  }
  return file.parent_path();
}

void search_first(const char* variable, const fs::path& folder, const char* if_unset = "") {
  const char* const old = std::getenv(variable);
  const std::string rest = old ? old : if_unset;
  // An empty entry would mean the current folder.
  setenv(variable, (folder.string() + (rest.empty() ? "" : ":") + rest).c_str(), 1);
}

/// Not TENSORRT_INCLUDE_DIR or TENSORRT_SDK_DIR: the crate trtx, which reads those, needs the text
/// of NVIDIA's headers and has its own copy.
void direct_build_scripts(const fs::path& root) {
  setenv("TENSORRT_PATH", root.c_str(), 1);
  setenv("TENSORRT_INCLUDE_PATH", (root / "include").c_str(), 1);
  for (const char* variable : {"TENSORRT_LIB_PATH", "TENSORRT_LIB_DIR"}) {
    setenv(variable, (root / "lib").c_str(), 1);
  }
  for (const char* variable : {"CUDA_PATH", "CUDA_HOME"}) {
    const char* const toolkit = std::getenv(variable);
    if (toolkit && *toolkit)
      setenv("CUDA_INCLUDE_PATH", (fs::path(toolkit) / "include").c_str(), 0);
  }
}

}  // namespace

int exec(std::vector<std::string> command) {
  if (!command.empty() && (command[0] == "-h" || command[0] == "--help")) {
    fmt::print("{}", kHelp);
    return 0;
  }
  const bool onnxruntime = !command.empty() && command[0] == "--onnxruntime";
  if (onnxruntime) command.erase(command.begin());
  if (!command.empty() && command[0] == "--") command.erase(command.begin());
  if (command.empty()) fail("no command given\n{}", kHelp);

  const fs::path program = fs::canonical("/proc/self/exe");
  const fs::path root = make_stand_ins(program, own_library());
  const fs::path built_package = program.parent_path().parent_path() / "python";
  if (fs::exists(built_package / "tensorkiln")) search_first("PYTHONPATH", built_package);
  search_first("PYTHONPATH", root / "python");
  if (onnxruntime) search_first("PYTHONPATH", make_onnxruntime_stand_in(root));
  search_first("LD_LIBRARY_PATH", root / "lib");
  search_first("PATH", root / "bin", "/usr/bin:/bin");
  direct_build_scripts(root);

  std::vector<char*> arguments;
  for (std::string& argument : command) arguments.push_back(argument.data());
  arguments.push_back(nullptr);
  std::signal(SIGXFSZ, SIG_DFL);  // `main` ignores it, which the command would inherit.
  execvp(arguments[0], arguments.data());
  const int error = errno;
  say("error", fmt::format("cannot run '{}': {}", command[0], std::strerror(error)));
  return error == ENOENT ? 127 : 126;  // As a shell does.
}

bool is_trtexec(const std::string& program) {
  return std::count(kTools.begin(), kTools.end(), fs::path(program).filename().string()) > 0;
}

}  // namespace cli
