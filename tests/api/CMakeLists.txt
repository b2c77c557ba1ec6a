# Through the shared library and the public headers alone, in the oldest C++ that those promise.
kiln_test(api LINKS tensorkiln ${CMAKE_DL_LIBS})
set_target_properties(test_api PROPERTIES CXX_STANDARD 17)

# The same program on the CUDA device, with the emulator in place of NVIDIA's libraries.
add_dependencies(test_api kiln_emulator_stand_in)
add_test(NAME api_emulated COMMAND test_api)
set_tests_properties(api_emulated PROPERTIES
                     ENVIRONMENT "KILN_DEVICE=cuda;LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/emulator")

# NVTX loads its tool once in a process, so the test of its ranges runs apart.
if(CudaHeaders_nvtx3_nvToolsExt_h)
  add_library(kiln_nvtx_tool MODULE nvtx_tool.cpp)
  target_link_libraries(kiln_nvtx_tool PRIVATE CudaHeaders::CudaHeaders)
  add_dependencies(test_api kiln_nvtx_tool)
  add_test(NAME api_nvtx COMMAND test_api --gtest_filter=*Nvtx*)
  get_test_property(api_emulated ENVIRONMENT emulated)
  set_property(TEST api_nvtx PROPERTY ENVIRONMENT ${emulated}
                                      NVTX_INJECTION64_PATH=$<TARGET_FILE:kiln_nvtx_tool>)
endif()

add_library(api_cxx11 OBJECT oldest_standard.cpp)
target_link_libraries(api_cxx11 PRIVATE tensorkiln)
set_target_properties(api_cxx11 PROPERTIES CXX_STANDARD 11)
target_compile_options(api_cxx11 PRIVATE -pedantic-errors -fno-exceptions -fno-rtti)

add_test(NAME api_exports COMMAND ${CMAKE_NM} -DC --defined-only $<TARGET_FILE:tensorkiln>)
set_tests_properties(api_exports PROPERTIES
                     PASS_REGULAR_EXPRESSION " T createInferBuilder_INTERNAL"
                     FAIL_REGULAR_EXPRESSION "tk::|fmt::|nlohmann| [A-Za-z] [a-z ]*std::")
