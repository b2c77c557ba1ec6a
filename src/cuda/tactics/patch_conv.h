#pragma once

// The convolution of few channels, which reads its taps from a patch in shared memory.

#include "cuda/tactics/contraction.h"

namespace tk::cuda {

/// Whether the channels do not fill 16 bytes, as an image's do not, and that kernel can take them.
/// It then reads the image as it lies, in any layout and type.
bool is_thin_conv(const Node& conv, const Gpu& gpu);

Candidates patch_candidates(const Contraction& problem);
/// Whether those are likelier to be fastest than an implicit matrix product.
bool favours_patches(const Contraction& problem);

}  // namespace tk::cuda
