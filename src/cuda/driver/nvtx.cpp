#include "cuda/driver/nvtx.h"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#define KILN_HAS_NVTX
#endif

namespace tk::cuda {
namespace {

#ifdef KILN_HAS_NVTX
/// Null if there is no tool.
nvtxDomainHandle_t domain() {
  static const nvtxDomainHandle_t handle = nvtxDomainCreateA("Tensorkiln");
  return handle;
}

void push(const char* name) {
  nvtxEventAttributes_t attributes{.version = NVTX_VERSION,
                                   .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                   .messageType = NVTX_MESSAGE_TYPE_ASCII};
  attributes.message.ascii = name;
  nvtxDomainRangePushEx(domain(), &attributes);
}

void pop() { nvtxDomainRangePop(domain()); }
#else
void* domain() { return nullptr; }
void push(const char* /*name*/) {}
void pop() {}
#endif

}  // namespace

bool is_nvtx_observed() { return domain() != nullptr; }

NvtxRange::NvtxRange(const char* name) : is_open_(name != nullptr && is_nvtx_observed()) {
  if (is_open_) push(name);
}

NvtxRange::~NvtxRange() {
  if (is_open_) pop();
}

}  // namespace tk::cuda
