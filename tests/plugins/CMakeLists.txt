# Through the shared library and the public headers alone, on the CPU and on the emulator.
kiln_test(plugins LINKS tensorkiln ${CMAKE_DL_LIBS})
add_test(NAME plugins_emulated COMMAND test_plugins)
set_tests_properties(plugins_emulated PROPERTIES
                     ENVIRONMENT "KILN_DEVICE=cuda;LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/emulator")

# The example lists its creators. The other registers them, and has no run-time type information.
add_library(soft_clip MODULE ${PROJECT_SOURCE_DIR}/examples/plugin/soft_clip.cpp)
add_library(rotate_plugin MODULE rotate_library.cpp)
target_compile_options(rotate_plugin PRIVATE -O0 -fno-rtti)
target_link_libraries(soft_clip PRIVATE tensorkiln)
target_link_libraries(rotate_plugin PRIVATE tensorkiln ${CMAKE_DL_LIBS})

add_library(counted_handles MODULE handles_library.cpp)
target_link_options(counted_handles PRIVATE LINKER:-soname,libcublas.so.13)

add_dependencies(test_plugins kiln_emulator_stand_in soft_clip rotate_plugin counted_handles)
target_compile_definitions(test_plugins PRIVATE
                           SOFT_CLIP_LIBRARY="$<TARGET_FILE_NAME:soft_clip>"
                           ROTATE_LIBRARY="$<TARGET_FILE_NAME:rotate_plugin>"
                           HANDLES_LIBRARY="$<TARGET_FILE_NAME:counted_handles>"
                           KILN_LIBRARY="$<TARGET_FILE_NAME:tensorkiln>")
