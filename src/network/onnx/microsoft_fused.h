#pragma once

#include "network/call.h"

namespace tk {

/// Applies the operator that the attribute "activation" names, if there is one.
Value fused_activation(const Call& c, Value x);

}  // namespace tk
