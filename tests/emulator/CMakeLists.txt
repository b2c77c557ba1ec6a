kiln_library(emulator HOT LINKS kiln_cuda_driver)
get_target_property(sources kiln_emulator SOURCES)
list(FILTER sources EXCLUDE REGEX /stand_in/exports.cpp$)
set_target_properties(kiln_emulator PROPERTIES SOURCES "${sources}")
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

# build/emulator/ holds it under the names of the driver and of NVRTC.
add_library(kiln_emulator_stand_in MODULE stand_in/exports.cpp)
target_link_libraries(kiln_emulator_stand_in PRIVATE kiln_emulator)
set_target_properties(
  kiln_emulator_stand_in PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
                                    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator)
add_custom_command(
  TARGET kiln_emulator_stand_in POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink libcuda.so.1
          ${PROJECT_BINARY_DIR}/emulator/libnvrtc.so.${KILN_CUDA_MAJOR})
