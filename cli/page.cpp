#include "page.h"

#include <filesystem>

#include "json.h"
#include "text.h"

namespace cli {
namespace {

constexpr std::string_view kPage =
#include "page.inc"
    ;
constexpr std::string_view kDataMark = "{{data}}";

std::string encode(const std::string& text) { return json_string(text); }
std::string encode(kiln::DataType type) { return json_string(kiln::to_string(type)); }
std::string encode(const kiln::NamedTensor& input);
std::string encode(const kiln::TensorUse& use);
std::string encode(const kiln::InspectedLayer& entry);
std::string encode(const kiln::ArenaBlock& block);
std::string encode(const kiln::ProductRate& rate);

template <class T>
  requires std::is_arithmetic_v<T>
std::string encode(T number) {
  return fmt::format("{}", number);
}

std::string encode(std::optional<size_t> index) { return index ? encode(*index) : "null"; }

template <class T>
std::string encode(const std::vector<T>& items) {
  std::vector<std::string> parts;
  for (const T& item : items) parts.push_back(encode(item));
  return "[" + join(parts, ",") + "]";
}

struct Member {
  template <class T>
  Member(const char* key, const T& value) : text(fmt::format("\"{}\":{}", key, encode(value))) {}
  std::string text;
};

std::string object(std::initializer_list<Member> members) {
  std::vector<std::string> parts;
  for (const Member& member : members) parts.push_back(member.text);
  return "{" + join(parts, ",") + "}";
}

std::string encode(const kiln::NamedTensor& input) {
  return object(
      {{"name", input.name}, {"type", input.tensor.type()}, {"shape", input.tensor.shape()}});
}

std::string encode(const kiln::TensorUse& use) {
  constexpr const char* kPlaces[] = {"input", "output", "weights", "arena", "temporary"};
  return object({{"place", std::string(kPlaces[static_cast<int>(use.place)])},
                 {"name", use.name},
                 {"type", use.type},
                 {"shape", use.shape},
                 {"order", use.order},
                 {"bytes", use.bytes},
                 {"block", use.block},
                 {"producers", use.producers}});
}

std::string encode(const kiln::InspectedLayer& entry) {
  return object({{"name", entry.layer.name},
                 {"tactic", entry.layer.tactic},
                 {"nodes", entry.layer.nodes},
                 {"operators", entry.operators},
                 {"outputs", entry.layer.outputs},
                 {"parent", entry.parent},
                 {"onHost", entry.on_host},
                 {"timed", entry.timed},
                 {"bytes", entry.bytes},
                 {"reads", entry.reads},
                 {"writes", entry.writes},
                 {"flops", entry.flops},
                 {"ms", entry.ms},
                 {"computeMs", entry.compute_ms},
                 {"memoryMs", entry.memory_ms}});
}

std::string encode(const kiln::ArenaBlock& block) {
  return object({{"offset", block.offset},
                 {"bytes", block.bytes},
                 {"first", block.first},
                 {"last", block.last}});
}

std::string encode(const kiln::ProductRate& rate) {
  return object({{"factors", rate.factors}, {"flopsPerSecond", rate.flops_per_second}});
}

}  // namespace

void check_page_is_built_in() {
  if (!kPage.empty()) return;
  fail(
      "--html needs the layout library dagre, which was missing when kiln was built; install "
      "node-dagre-layout, or give CMake -DKILN_DAGRE=/path/to/dagre.min.js, and build again");
}

std::string page_of(const std::string& model, const kiln::Description& description,
                    const kiln::Tensors& inputs, const kiln::Inspection& inspection) {
  const std::string data = object({{"model", std::filesystem::path(model).filename().string()},
                                   {"version", std::string(kiln::version())},
                                   {"device", description.device_name},
                                   {"inputs", inputs},
                                   {"outputs", inspection.outputs},
                                   {"layers", inspection.layers},
                                   {"arena", inspection.arena},
                                   {"arenaBytes", inspection.arena_bytes},
                                   {"weightBytes", description.weight_bytes},
                                   {"productRates", inspection.product_rates},
                                   {"bytesPerSecond", inspection.bytes_per_second}});
  const size_t mark = kPage.find(kDataMark);
  std::string page(kPage.substr(0, mark));
  // Without '<', no name can end the element that holds the data.
  for (const char c : data)
    page += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  return page.append(kPage.substr(mark + kDataMark.size()));
}

}  // namespace cli
