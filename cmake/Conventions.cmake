# Compiler settings, and the functions that every folder's CMakeLists.txt is written with.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# Most of the library is a compiler that runs once for a model, so by default it is built for a
# quick build. The folders whose loops touch tensor data ask for more with HOT.
if(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O1)
endif()
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

find_program(KILN_CCACHE ccache)
if(KILN_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER
      ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_ctime,include_file_mtime
      ${KILN_CCACHE})
endif()

find_package(Threads REQUIRED)

# Parsing the standard headers is half the time of a typical file. Precompiling them takes as long as
# it saves on four files.
function(kiln_precompile target)
  get_target_property(sources ${target} SOURCES)
  list(LENGTH sources count)
  if(count GREATER 4)
    target_precompile_headers(${target} PRIVATE <algorithm> <array> <cmath> <deque> <functional>
                              <map> <memory> <mutex> <optional> <set> <span> <stdexcept> <string>
                              <unordered_map> <variant> <vector> ${ARGN})
  endif()
endfunction()

# kiln_library(NAME [HOT] [FOLDERS ...] LINKS ...): the static library kiln_NAME, of every source in
# the folders, or else below this one.
function(kiln_library name)
  cmake_parse_arguments(ARG "HOT" "" "FOLDERS;LINKS" ${ARGN})
  if(ARG_FOLDERS)
    list(TRANSFORM ARG_FOLDERS APPEND /*.cpp)
    file(GLOB sources CONFIGURE_DEPENDS ${ARG_FOLDERS})
  else()
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  endif()
  add_library(kiln_${name} STATIC ${sources})
  target_include_directories(kiln_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(kiln_${name} PUBLIC ${ARG_LINKS})
  kiln_precompile(kiln_${name})
  if(ARG_HOT AND NOT CMAKE_BUILD_TYPE)
    target_compile_options(kiln_${name} PRIVATE -O2)
  endif()
endfunction()

# kiln_test(NAME LINKS ...): the GoogleTest program test_NAME, of every *_test.cpp in this folder.
function(kiln_test name)
  cmake_parse_arguments(ARG "" "" "LINKS" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
  add_executable(test_${name} ${sources})
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(test_${name} PRIVATE ${ARG_LINKS} GTest::gtest_main)
  kiln_precompile(test_${name} <gtest/gtest.h>)
  if(NOT CMAKE_BUILD_TYPE)
    target_compile_options(test_${name} PRIVATE -O0)
  endif()
  add_test(NAME ${name} COMMAND test_${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()
