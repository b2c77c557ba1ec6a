cmake_minimum_required(VERSION 3.22)
project(Tensorkiln VERSION 0.1.0 LANGUAGES CXX)

option(KILN_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(KILN_ONEDNN "Use oneDNN and OpenMP in the CPU device" ON)

include(cmake/Conventions.cmake)

foreach(folder base ir eval network passes format builder plan runtime cpu cuda analysis boundary
               api/binary plugins session api provider)
  add_subdirectory(src/${folder})
endforeach()
add_subdirectory(cli)
add_subdirectory(python)

if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  include(cmake/Install.cmake)
endif()

if(KILN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
