#include "session/weight_budget.h"

#include <charconv>
#include <cmath>
#include <map>

#include "base/error.h"
#include "runtime/engine_weights.h"

namespace tk::api {
namespace {

size_t parse_budget(const std::string& text, size_t streamable) {
  const char* const end = text.data() + text.size();
  double number = -1;
  const std::string_view unit(std::from_chars(text.data(), end, number).ptr, end);
  const auto all = static_cast<double>(streamable);
  const std::map<std::string_view, double> units = {
      {"", 1}, {"K", 0x1p10}, {"M", 0x1p20}, {"G", 0x1p30}, {"%", all / 100}};
  if (!std::isfinite(number) || number < 0 || !units.contains(unit) ||
      (unit == "%" && number > 100)) {
    fail(Fault::invalid_argument,
         "the weight budget is '{}', but must be auto, a share such as 25%, or bytes such as 512M",
         text);
  }
  return static_cast<size_t>(std::min(std::round(number * units.at(unit)), all));
}

}  // namespace

void apply_weight_budget(const Engine& engine, const std::string& budget) {
  EngineWeights& weights = engine.weights();
  weights.set_budget(budget == "auto" ? weights.automatic_budget(engine.arena_size())
                                      : parse_budget(budget, weights.streaming(0).streamable));
}

}  // namespace tk::api
