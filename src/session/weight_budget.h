#pragma once

#include "runtime/engine.h"

namespace tk::api {

/// Sets the streaming budget that a text of `kiln::Options::weight_budget` gives.
void apply_weight_budget(const Engine& engine, const std::string& budget);

}  // namespace tk::api
