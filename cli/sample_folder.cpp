#include "sample_folder.h"

#include <zip.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>
#include <memory>

#include "kiln/tensor_file.h"
#include "npy.h"
#include "text.h"

namespace cli {
namespace {

namespace fs = std::filesystem;

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

Archive open_archive(const std::string& path) {
  int code = 0;
  Archive archive(zip_open(path.c_str(), ZIP_RDONLY, &code), zip_discard);
  if (archive) return archive;
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  fail("cannot read '{}' as a file from numpy.savez: {}", path, reason);
}

/// To its end, where its checksum is verified. The size that the archive claims is not trusted.
std::string read_member(zip_t* archive, zip_int64_t index, const std::string& label) {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> member(
      zip_fopen_index(archive, index, 0), zip_fclose);
  if (!member) fail("cannot read '{}': {}", label, zip_strerror(archive));
  std::string bytes;
  std::array<char, 1 << 16> block;
  while (const zip_int64_t count = zip_fread(member.get(), block.data(), block.size())) {
    if (count < 0) fail("cannot read '{}': {}", label, zip_file_strerror(member.get()));
    bytes.append(block.data(), count);
  }
  return bytes;
}

kiln::Tensors read_npz(const std::string& path) {
  const Archive archive = open_archive(path);
  kiln::Tensors tensors;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    const char* const member = zip_get_name(archive.get(), i, 0);
    if (member == nullptr) fail("cannot read '{}': {}", path, zip_strerror(archive.get()));
    std::string name = member;
    const std::string label = path + "/" + name;
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    if (name == fmt::format("arr_{}", i)) name.clear();  // NumPy was given no name for it.
    tensors.push_back({name, parse_npy(read_member(archive.get(), i, label), label)});
  }
  return tensors;
}

kiln::Tensors read_data_set(const fs::path& folder) {
  kiln::Tensors tensors;
  while (true) {
    const fs::path file = folder / fmt::format("input_{}.pb", tensors.size());
    if (std::error_code error; !fs::exists(file, error)) return tensors;
    tensors.push_back(kiln::read_onnx_tensor(file).value());
  }
}

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  return text;
}

}  // namespace

std::vector<kiln::Sample> read_samples(const std::string& folder) {
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  std::vector<fs::path> paths(begin(entries), end(entries));
  if (error) fail("cannot list the folder of samples '{}': {}", folder, error.message());
  std::ranges::sort(paths);

  std::vector<kiln::Sample> samples;
  for (const fs::path& path : paths) {
    const std::string name = lower_case(path.filename());
    if (name.starts_with("._")) continue;  // macOS keeps a file's attributes in one of these.
    if (name.ends_with(".npz")) {
      samples.push_back({read_npz(path), path});
    } else if (name.starts_with("test_data_set_")) {
      samples.push_back({read_data_set(path), path});
    }
  }
  if (samples.empty()) {
    fail(
        "'{}' holds no samples; save the inputs of each with numpy.savez(FILE, NAME=array), or in "
        "an ONNX test_data_set_* folder",
        folder);
  }
  return samples;
}

}  // namespace cli
