# libFuzzer targets for everything that reads a file. `./dev fuzz` builds and runs them.
option(KILN_FUZZ "Build the fuzzers, with Clang and -fsanitize=fuzzer-no-link" OFF)
if(NOT KILN_FUZZ)
  return()
endif()

function(kiln_fuzzer name)
  add_executable(fuzz_${name} ${name}.cpp)
  target_include_directories(fuzz_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

kiln_fuzzer(engine kiln_runtime kiln_cpu)
kiln_fuzzer(onnx kiln_builder)
kiln_fuzzer(tensor kiln_network)
kiln_fuzzer(cache kiln_runtime)
target_sources(fuzz_onnx PRIVATE mutate_protobuf.cpp)
