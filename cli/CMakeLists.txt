find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_library(KILN_LIBZIP zip REQUIRED)  # Its CMake package would need its programs installed too.

file(GLOB sources CONFIGURE_DEPENDS *.cpp trtexec/*.cpp)
add_executable(kiln ${sources})
target_link_libraries(kiln PRIVATE tensorkiln CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json
                                   ${KILN_LIBZIP} ${CMAKE_DL_LIBS})
include(page/page.cmake)
get_target_property(stand_ins tensorkiln KILN_STAND_INS)
add_dependencies(kiln ${stand_ins})

if(NOT CMAKE_BUILD_TYPE)
  # These two hold the header-only libraries, which take long to optimize and run once.
  set_source_files_properties(main.cpp json.cpp PROPERTIES COMPILE_OPTIONS -O0)
  # The same goes for these, which only set things up.
  set_source_files_properties(exec.cpp trtexec/draft.cpp trtexec/engine.cpp trtexec/flags.cpp
                              trtexec/trtexec.cpp trtexec/values.cpp PROPERTIES COMPILE_OPTIONS -O0)
endif()
