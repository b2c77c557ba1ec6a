#pragma once

#include "base/error.h"

namespace tk {

/// A reader may refuse its input. Any other exception, or a failed assertion, stops the fuzzer.
template <class Action>
int attempt(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.fault() == Fault::internal) throw;
  }
  return 0;
}

}  // namespace tk
