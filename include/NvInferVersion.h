#pragma once

// Plain literals, because build scripts search this file for them.

// The release of TensorRT-RTX whose enum values and virtual order these headers follow.
#define TRT_MAJOR_RTX 1
#define TRT_MINOR_RTX 5
#define TRT_PATCH_RTX 0
#define TRT_BUILD_RTX 0

// Programs choose their code path by these, and must take that of TensorRT 10. NVIDIA has no patch
// release 99, so a factory that is handed this version knows that its caller used these headers.
#define NV_TENSORRT_MAJOR 10
#define NV_TENSORRT_MINOR 16
#define NV_TENSORRT_PATCH 99
#define NV_TENSORRT_BUILD 0

#define NV_TENSORRT_VERSION_INT(major, minor, patch) (10000L * (major) + 100L * (minor) + (patch))
#define NV_TENSORRT_VERSION \
  NV_TENSORRT_VERSION_INT(NV_TENSORRT_MAJOR, NV_TENSORRT_MINOR, NV_TENSORRT_PATCH)

/// What `createInferBuilder` and `createInferRuntime` tell the library.
#define KILN_TRT_ABI_VERSION NV_TENSORRT_VERSION_INT(TRT_MAJOR_RTX, TRT_MINOR_RTX, TRT_PATCH_RTX)
