# The package is assembled in this folder of the build tree, so PYTHONPATH=build/python imports it.

if(NOT Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/bin/python)
endif()
find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -c
                          "import ml_dtypes, nanobind; print(nanobind.cmake_dir())"
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind 3 QUIET CONFIG)
endif()
if(NOT nanobind_FOUND)
  set(missing "The Python package needs Python 3.11 or later, its headers, nanobind 3 and ml_dtypes")
  if(SKBUILD)
    message(FATAL_ERROR ${missing})
  endif()
  message(STATUS "${missing}; leaving it out")
  return()
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/tensorkiln)
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tensorkiln tensorkiln/*)
file(GLOB links ${package}/*)
foreach(link ${links})
  if(NOT EXISTS ${link})  # Its module has moved.
    file(REMOVE ${link})
  endif()
endforeach()
foreach(module ${modules})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tensorkiln/${module} ${package}/${module} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)
# PyTorch finds the backend by an entry point, which pyproject.toml gives only an installed package.
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/tensorkiln_checkout.dist-info)
file(WRITE ${metadata}/METADATA "Name: tensorkiln-checkout\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt
     "[torch_dynamo_backends]\ntensorkiln = tensorkiln._torch.backend:compile_graph\n")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS bindings/*.cpp)
# nanobind uses the stable ABI from Python 3.12 on, if it sees this target. CMake defines it only
# from 3.26, and on Linux it is the same as the other.
add_library(Python::SABIModule ALIAS Python::Module)
nanobind_add_module(kiln_native STABLE_ABI NB_DOMAIN tensorkiln NB_SUPPRESS_WARNINGS NOMINSIZE
                    ${sources})
file(GLOB for_one_version ${package}/_native.cpython-*)
if(for_one_version AND Python_VERSION VERSION_GREATER_EQUAL 3.12)
  file(REMOVE ${for_one_version})  # From an earlier build, and Python would prefer it.
endif()
target_link_libraries(kiln_native PRIVATE tensorkiln)
set_target_properties(kiln_native PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package}
                                             INSTALL_RPATH $ORIGIN/lib)
# Bindings take long to optimize, and only these are on a path where microseconds count.
list(FILTER sources EXCLUDE REGEX "/(session|watches).cpp$")
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O0)

nanobind_add_stub(kiln_python MODULE tensorkiln._native RECURSIVE DEPENDS kiln_native
                  PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR} OUTPUT_PATH ${package}
                  OUTPUT ${package}/_native/__init__.pyi)

set_target_properties(tensorkiln_ort PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package}
                                                INSTALL_RPATH $ORIGIN/lib)
add_dependencies(kiln_python tensorkiln_ort)

# What a wheel holds beside the Python sources. The package's folder is the prefix.
set(in_wheel COMPONENT Python EXCLUDE_FROM_ALL)
set_target_properties(kiln PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
install(TARGETS kiln RUNTIME DESTINATION bin ${in_wheel})
install(TARGETS tensorkiln LIBRARY DESTINATION lib ${in_wheel} NAMELINK_SKIP)
install(TARGETS kiln_native tensorkiln_ort LIBRARY DESTINATION . ${in_wheel})
install(DIRECTORY ${package}/_native DESTINATION . ${in_wheel})
