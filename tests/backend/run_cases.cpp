// run_cases FOLDER...
//
// Runs folders in the layout of ONNX's backend tests on the device that KILN_DEVICE names, with
// TF32 off. The data sets of a folder run in order on one session. It prints a line for each:
//
//   PASS folder
//   WRONG folder: the first difference
//   REFUSED folder: the error

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "kiln/kiln.h"
#include "kiln/tensor_file.h"

namespace {

namespace fs = std::filesystem;

/// What ONNX's own runner allows, unless the folder's data.json says otherwise.
struct Tolerance {
  double relative = 1e-3;
  double absolute = 1e-7;
};

Tolerance read_tolerance(const fs::path& folder) {
  std::string json;
  std::getline(std::ifstream(folder / "data.json"), json, '\0');
  const auto number = [&](const char* key, double fallback) {
    const size_t place = json.find(key);
    return place == std::string::npos ? fallback
                                      : std::stod(json.substr(json.find(':', place) + 1));
  };
  return {number("\"rtol\"", Tolerance().relative), number("\"atol\"", Tolerance().absolute)};
}

std::vector<kiln::Tensor> read_tensors(const fs::path& data_set, const std::string& kind) {
  std::vector<kiln::Tensor> tensors;
  const auto next = [&] {
    return data_set / (kind + "_" + std::to_string(tensors.size()) + ".pb");
  };
  while (fs::exists(next())) tensors.push_back(kiln::read_onnx_tensor(next())->tensor);
  return tensors;
}

std::string describe(const kiln::Tensor& tensor) {
  std::string sizes;
  for (const int64_t size : tensor.shape()) {
    sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  }
  return to_string(tensor.type()) + "[" + sizes + "]";
}

template <class T, class Close>
std::string compare_as(const kiln::Tensor& actual, const kiln::Tensor& expected, Close is_close) {
  const std::vector<T> a = actual.values<T>().value();
  const std::vector<T> e = expected.values<T>().value();
  const auto [got, wanted] = std::mismatch(a.begin(), a.end(), e.begin(), is_close);
  if (got == a.end()) return "";
  std::ostringstream text;
  text.precision(9);
  text << "element " << got - a.begin() << " is " << *got << " instead of " << *wanted;
  return text.str();
}

/// Empty if they agree. Integers must be equal.
std::string compare(const kiln::Tensor& actual, const kiln::Tensor& expected, Tolerance tolerance) {
  if (describe(actual) != describe(expected)) {
    return "it is " + describe(actual) + " instead of " + describe(expected);
  }
  if (!is_float(expected.type())) return compare_as<int64_t>(actual, expected, std::equal_to());
  // ONNX's runner allows bfloat16 two units in its last place.
  if (expected.type() == kiln::DataType::bfloat16) {
    tolerance.relative = std::max(tolerance.relative, 0x1p-6);
  }
  return compare_as<double>(actual, expected, [&](double a, double e) {
    if (!std::isfinite(e)) return a == e || (std::isnan(a) && std::isnan(e));
    return std::abs(a - e) <= tolerance.absolute + tolerance.relative * std::abs(e);
  });
}

std::string check_data_set(const kiln::Session& session, const fs::path& data_set) {
  const std::vector<kiln::Tensor> given = read_tensors(data_set, "input");
  kiln::Tensors inputs;
  for (size_t i = 0; i < given.size(); ++i) {
    inputs.push_back({session.inputs().at(i).name, given[i]});
  }
  const kiln::Tensors outputs = session.run(inputs).value();
  const std::vector<kiln::Tensor> expected = read_tensors(data_set, "output");
  if (outputs.size() != expected.size()) return std::to_string(outputs.size()) + " outputs";
  const Tolerance tolerance = read_tolerance(data_set.parent_path());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string difference = compare(outputs[i].tensor, expected[i], tolerance);
    if (!difference.empty()) return "output '" + outputs[i].name + "': " + difference;
  }
  return "";
}

std::string check_case(const fs::path& folder) {
  kiln::Options options;
  options.tf32 = false;
  const kiln::Session session =
      kiln::Session::open((folder / "model.onnx").string(), options).value();
  for (int number = 0;; ++number) {
    const fs::path data_set = folder / ("test_data_set_" + std::to_string(number));
    if (!fs::exists(data_set)) return number == 0 ? "it has no data set" : "";
    const std::string difference = check_data_set(session, data_set);
    if (!difference.empty()) return "data set " + std::to_string(number) + ": " + difference;
  }
}

bool report(const char* folder) {
  std::string problem;
  const char* verdict = "REFUSED";
  try {
    problem = check_case(folder);
    verdict = problem.empty() ? "PASS" : "WRONG";
  } catch (const std::exception& error) {
    problem = error.what();
  }
  std::replace(problem.begin(), problem.end(), '\n', ' ');
  std::printf("%s %s%s%s\n", verdict, folder, problem.empty() ? "" : ": ", problem.c_str());
  std::fflush(stdout);
  return problem.empty();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) {
    std::fputs("usage: run_cases FOLDER...\n", stderr);
    return 2;
  }
  return std::count_if(argv + 1, argv + argc, report) == argc - 1 ? 0 : 1;
}
