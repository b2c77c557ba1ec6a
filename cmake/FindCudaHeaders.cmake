# Finds the headers of the CUDA driver and NVRTC, and of cuBLASLt, cuDNN and NVTX if they are there:
# in a toolkit, or else in NVIDIA's Python packages. Nothing is linked; the libraries are loaded at
# run time. Defines the target CudaHeaders::CudaHeaders, and CudaHeaders_ROOT_DIR.

set(toolkits ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda /opt/cuda)
file(GLOB packages ${PROJECT_SOURCE_DIR}/.venv/lib/python3*/site-packages/nvidia/*)
# An active environment, or the one in which a wheel is being built.
foreach(prefix $ENV{VIRTUAL_ENV} ${CMAKE_PREFIX_PATH})
  file(GLOB found ${prefix}/lib/python3*/site-packages/nvidia/* ${prefix}/nvidia/*)
  list(APPEND packages ${found})
endforeach()

set(folders "")
# cublasLt.h includes nv/target, which of the Python packages only nvidia-cuda-cccl has.
foreach(header cuda.h nvrtc.h crt/host_defines.h nv/target cublasLt.h cudnn.h nvtx3/nvToolsExt.h)
  string(MAKE_C_IDENTIFIER CudaHeaders_${header} variable)
  find_path(${variable} ${header} HINTS ${toolkits} PATHS ${packages} PATH_SUFFIXES include)
  mark_as_advanced(${variable})
  if(${variable})
    list(APPEND folders ${${variable}})
  endif()
endforeach()
list(REMOVE_DUPLICATES folders)

if(CudaHeaders_cuda_h)
  file(STRINGS ${CudaHeaders_cuda_h}/cuda.h line REGEX "^#define CUDA_VERSION [0-9]+")
  string(REGEX MATCH "[0-9]+" number "${line}")
  math(EXPR major "${number} / 1000")
  math(EXPR minor "${number} % 1000 / 10")
  set(CudaHeaders_VERSION ${major}.${minor})
endif()
if(CudaHeaders_nvrtc_h)
  get_filename_component(CudaHeaders_ROOT_DIR ${CudaHeaders_nvrtc_h} DIRECTORY)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(
  CudaHeaders
  REQUIRED_VARS CudaHeaders_cuda_h CudaHeaders_nvrtc_h
  VERSION_VAR CudaHeaders_VERSION
  REASON_FAILURE_MESSAGE "Run ./dev build to install them, or set CUDA_HOME to a CUDA toolkit.")

if(CudaHeaders_FOUND AND NOT TARGET CudaHeaders::CudaHeaders)
  add_library(CudaHeaders::CudaHeaders INTERFACE IMPORTED GLOBAL)
  target_include_directories(CudaHeaders::CudaHeaders INTERFACE ${folders})
endif()
