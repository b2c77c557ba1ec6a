// A tool for NVTX to load, which writes down the ranges as "name{...}".

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <string>

namespace {

std::string ranges;

nvtxDomainHandle_t create_domain(const char* /*name*/) {
  return reinterpret_cast<nvtxDomainHandle_t>(&ranges);
}

int push(nvtxDomainHandle_t /*domain*/, const nvtxEventAttributes_t* attributes) {
  ranges.append(attributes->message.ascii).append("{");
  return 0;
}

int pop(nvtxDomainHandle_t /*domain*/) {
  ranges += "}";
  return 0;
}

}  // namespace

extern "C" __attribute__((visibility("default"))) std::string* kiln_nvtx_ranges() {
  return &ranges;
}

extern "C" __attribute__((visibility("default"))) int InitializeInjectionNvtx2(
    NvtxGetExportTableFunc_t get_table) {
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
  *table[NVTX_CBID_CORE2_DomainCreateA] = reinterpret_cast<NvtxFunctionPointer>(create_domain);
  *table[NVTX_CBID_CORE2_DomainRangePushEx] = reinterpret_cast<NvtxFunctionPointer>(push);
  *table[NVTX_CBID_CORE2_DomainRangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}
