#pragma once

// Small groups that need nothing of each other, and so may overlap within one stream.

#include "plan/plan.h"

namespace tk {

/// Moves such groups next to each other and gives them one `wave`. Whatever a wave uses stays alive
/// to its end, so that the arena adds no hazard. Sizes that are open count as their least.
void form_waves(Plan& plan);

}  // namespace tk
