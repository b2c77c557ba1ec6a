# Too long for every change. `./dev stress` builds and runs it.
add_executable(test_stress EXCLUDE_FROM_ALL stress_test.cpp)
target_include_directories(test_stress PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(test_stress PRIVATE tensorkiln GTest::gtest_main ${CMAKE_DL_LIBS})
target_compile_options(test_stress PRIVATE -O0)
