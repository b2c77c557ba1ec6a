#include "kiln/generator.h"

#include <nanobind/stl/pair.h>

#include "parts.h"
#include "values.h"

namespace kiln::python {
namespace {

nb::object open(const Model& model, const Tokens& end_tokens, int64_t context_length,
                int64_t head_size, const Options& options) {
  const DecoderConfig config = {end_tokens, context_length, head_size};
  auto* const kept =
      new Generator(unlocked([&] { return Generator::open(model, config, options); }));
  nb::object generator = nb::cast(kept, nb::rv_policy::reference);
  delete_with(generator, kept);
  return generator;
}

void start(Generator& generator, const std::vector<Tokens>& prompts,
           std::optional<int64_t> max_tokens, double temperature, int64_t top_k, double top_p,
           std::optional<uint64_t> seed) {
  unlocked([&] { return generator.start(prompts, {max_tokens, temperature, top_k, top_p, seed}); });
}

std::vector<std::pair<size_t, int64_t>> next(Generator& generator) {
  std::vector<std::pair<size_t, int64_t>> chosen;
  for (const auto& [prompt, id] : unlocked([&] { return generator.next(); })) {
    chosen.emplace_back(prompt, id);
  }
  return chosen;
}

}  // namespace

void bind_generator(nb::module_& module) {
  nb::class_<Generator>(module, "Generator")
      .def_static("open", open,
                  nb::sig("def open(model: object, end_tokens: list[int], context_length: int, "
                          "head_size: int, options: Options, /) -> Generator"))
      .def("start", start, "prompts"_a, "max_tokens"_a.none(), "temperature"_a, "top_k"_a,
           "top_p"_a, "seed"_a.none())
      .def("next", next)
      .def("reused_tokens", &Generator::reused_tokens)
      .def("device_name", &Generator::device_name);
}

}  // namespace kiln::python
