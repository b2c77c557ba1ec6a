# Apart from tests/api, whose every kernel is also compiled for the emulator.
kiln_test(layers LINKS tensorkiln ${CMAKE_DL_LIBS})
set_target_properties(test_layers PROPERTIES CXX_STANDARD 17)
