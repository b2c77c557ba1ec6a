kiln_library(emulator HOT LINKS kiln_cuda_driver)
target_include_directories(kiln_emulator PUBLIC ${PROJECT_SOURCE_DIR}/tests)
# The sanitizers cannot follow a switch of stacks.
target_compile_options(kiln_emulator PRIVATE -fno-sanitize=all)
kiln_embed_headers(kiln_emulator ${CMAKE_CURRENT_SOURCE_DIR}/device emulator/host_compiler.h
                   tk::emulator::device_headers)

# The checks on memory rely on how GCC instruments code.
find_program(KILN_HOST_COMPILER g++ REQUIRED)
set_property(
  SOURCE host_compiler.cpp
  PROPERTY COMPILE_DEFINITIONS KILN_HOST_COMPILER="${KILN_HOST_COMPILER}"
           KILN_EMULATOR_CACHE="${PROJECT_BINARY_DIR}/emulator-cache")
