# Programs and plugins for TensorRT 10 and 11. A process of their own, since the library remembers
# which version a program has told it.
kiln_test(binaries LINKS tensorkiln ${CMAKE_DL_LIBS})

# The plugin library is linked to a library of NVIDIA's name, and finds ours under `kiln exec`.
add_library(nvinfer_10_stub SHARED nvinfer_stub.cpp)
set_target_properties(nvinfer_10_stub PROPERTIES OUTPUT_NAME nvinfer SOVERSION 10
                                                 LIBRARY_OUTPUT_DIRECTORY stub)
add_library(plugin_for_10 MODULE plugin_for_10.cpp)
target_include_directories(plugin_for_10 PRIVATE ${PROJECT_SOURCE_DIR}/include
                                                 ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(plugin_for_10 PRIVATE nvinfer_10_stub)
set_target_properties(plugin_for_10 PROPERTIES SKIP_BUILD_RPATH ON)

add_executable(plugin_host plugin_host.cpp)
target_include_directories(plugin_host PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(plugin_host PRIVATE tensorkiln GTest::gtest_main ${CMAKE_DL_LIBS})
target_compile_definitions(plugin_host PRIVATE PLUGIN_LIBRARY="$<TARGET_FILE:plugin_for_10>")
target_compile_options(plugin_host PRIVATE -O0)
add_dependencies(plugin_host plugin_for_10 kiln)
add_test(NAME binaries_plugin COMMAND kiln exec $<TARGET_FILE:plugin_host>)
set_tests_properties(binaries_plugin PROPERTIES
                     ENVIRONMENT "KILN_DEVICE=cpu;XDG_CACHE_HOME=${CMAKE_CURRENT_BINARY_DIR}")
