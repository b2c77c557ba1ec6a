# Other folders run the same graphs on their devices.
add_library(kiln_random_graph STATIC random_graph.cpp mismatch.cpp)
target_include_directories(kiln_random_graph PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(kiln_random_graph PUBLIC kiln_ir)
if(NOT CMAKE_BUILD_TYPE)
  target_compile_options(kiln_random_graph PRIVATE -O0)
endif()

kiln_test(passes LINKS kiln_passes kiln_random_graph)
