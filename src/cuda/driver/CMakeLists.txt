list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
find_package(CudaHeaders 12.3 REQUIRED)

kiln_library(cuda_driver LINKS kiln_runtime CudaHeaders::CudaHeaders ${CMAKE_DL_LIBS})

set(kernels ${PROJECT_SOURCE_DIR}/src/cuda/kernels)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/kernel_headers.cpp)
set(script ${CMAKE_CURRENT_SOURCE_DIR}/embed_kernels.cmake)
file(GLOB headers CONFIGURE_DEPENDS ${kernels}/*.cuh)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${kernels} -DOUTPUT=${embedded} -P ${script}
  DEPENDS ${headers} ${script}
  COMMENT "Embedding the CUDA kernels")
target_sources(kiln_cuda_driver PRIVATE ${embedded})

# Where the headers came from is the last place to look for the libraries at run time.
set_source_files_properties(
  shared_library.cpp PROPERTIES COMPILE_DEFINITIONS KILN_CUDA_ROOT="${CudaHeaders_ROOT_DIR}")
