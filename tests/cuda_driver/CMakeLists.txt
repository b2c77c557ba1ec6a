kiln_test(cuda_driver LINKS kiln_emulator kiln_eval)

# With the emulator in place of NVIDIA's libraries, the code that loads and calls them is tested too.
add_dependencies(test_cuda_driver kiln_emulator_stand_in)
add_test(NAME cuda_driver_stand_in COMMAND test_cuda_driver --gtest_filter=On/Launches.*/gpu)
set_tests_properties(
  cuda_driver_stand_in
  PROPERTIES ENVIRONMENT "LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/emulator"
             FAIL_REGULAR_EXPRESSION SKIPPED)
