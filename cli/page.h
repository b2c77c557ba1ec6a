#pragma once

// What `kiln inspect --html` writes. The page's own sources are in page/.

#include <string>

#include "kiln/inspect.h"

namespace cli {

/// Fails if the layout library was not found when this program was built.
void check_page_is_built_in();

std::string page_of(const std::string& model, const kiln::Description& description,
                    const kiln::Tensors& inputs, const kiln::Inspection& inspection);

}  // namespace cli
