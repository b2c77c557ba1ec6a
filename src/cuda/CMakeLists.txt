list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
find_package(CudaHeaders 12.4 REQUIRED)
string(REGEX MATCH "^[0-9]+" major ${CudaHeaders_VERSION})
set(KILN_CUDA_MAJOR ${major} CACHE INTERNAL "The major version of the CUDA headers")

# Defines `function`, which the header `declaration` declares, as the .cuh files of a folder.
function(kiln_embed_headers target folder declaration function)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/embedded_headers.cpp)
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/jit/embed_headers.cmake)
  file(GLOB headers CONFIGURE_DEPENDS ${folder}/*.cuh)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DFOLDER=${folder} -DDECLARATION=${declaration} -DFUNCTION=${function}
            -DOUTPUT=${output} -P ${script}
    DEPENDS ${headers} ${script}
    VERBATIM)
  target_sources(${target} PRIVATE ${output})
endfunction()

# What talks to NVIDIA's libraries is a library of its own, which the emulator links alone.
kiln_library(cuda_driver FOLDERS driver jit vendor
             LINKS kiln_base kiln_runtime CudaHeaders::CudaHeaders ${CMAKE_DL_LIBS})
kiln_embed_headers(kiln_cuda_driver ${CMAKE_CURRENT_SOURCE_DIR}/kernels cuda/jit/compiler.h
                   tk::cuda::kernel_headers)
# Where the headers came from is the last place to look for the libraries at run time.
set_source_files_properties(driver/shared_library.cpp PROPERTIES
                            COMPILE_DEFINITIONS KILN_CUDA_ROOT="${CudaHeaders_ROOT_DIR}")

kiln_library(cuda FOLDERS . codegen tactics weights run compile
             LINKS kiln_cuda_driver kiln_plan kiln_eval)
