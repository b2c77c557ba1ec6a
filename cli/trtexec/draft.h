#pragma once

#include <array>

#include "../shapes.h"
#include "flags.h"

namespace cli::trtexec {

/// The settings, and what only becomes one once all flags are read.
struct Draft : Settings {
  /// By profile: the smallest, usual and largest shapes.
  std::map<int, std::array<std::vector<kiln::NamedShape>, 3>> bounds;
  int open_profile = 0;
  int open_pair = 0;
  bool denies_tempfiles = false;
  std::optional<std::string> constraints;
};

void note_no_effect(Draft& draft, std::string_view flag, std::string_view why);

template <class R, class T>
void configure(Draft& draft, R (nvinfer1::IBuilderConfig::*set)(T) noexcept,
               std::type_identity_t<T> value) {
  draft.configure.emplace_back([=](nvinfer1::IBuilderConfig& config) { (config.*set)(value); });
}

/// Once all flags are read: derives the settings that several make, and fails if some are at odds.
void settle(Draft& draft);

}  // namespace cli::trtexec
