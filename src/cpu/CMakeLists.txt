kiln_library(cpu HOT LINKS kiln_runtime)
target_compile_options(kiln_cpu PRIVATE -fopenmp-simd $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
# Nothing reads errno or the floating-point flags, and keeping them would stop vectorization.
set_source_files_properties(integer_math.cpp packed_panel.cpp vector_math.cpp windows.cpp
                            PROPERTIES SKIP_PRECOMPILE_HEADERS ON
                            COMPILE_OPTIONS "-fno-math-errno;-fno-trapping-math;-ffp-contract=fast")

if(KILN_ONEDNN)
  # Debian's package file for oneDNN insists on OpenCL's headers, which a CPU engine does not need.
  find_path(KILN_ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl.hpp)
  find_library(KILN_ONEDNN_LIBRARY dnnl)
  if(NOT KILN_ONEDNN_INCLUDE_DIR OR NOT KILN_ONEDNN_LIBRARY)
    message(FATAL_ERROR "oneDNN was not found. Install libdnnl-dev, or pass -DKILN_ONEDNN=OFF.")
  endif()
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  target_compile_definitions(kiln_cpu PRIVATE KILN_ONEDNN)
  target_include_directories(kiln_cpu SYSTEM PRIVATE ${KILN_ONEDNN_INCLUDE_DIR})
  target_link_libraries(kiln_cpu PRIVATE ${KILN_ONEDNN_LIBRARY} OpenMP::OpenMP_CXX)
endif()
