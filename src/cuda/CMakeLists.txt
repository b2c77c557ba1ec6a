# driver/ is a library of its own, which the emulator links without the rest.
file(GLOB sources CONFIGURE_DEPENDS *.cpp codegen/*.cpp tactics/*.cpp)
add_library(kiln_cuda STATIC ${sources})
target_link_libraries(kiln_cuda PUBLIC kiln_cuda_driver kiln_plan kiln_eval)
