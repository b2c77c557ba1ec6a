find_package(fmt REQUIRED)

# ONNX Runtime loads it by its path. It stays loaded, as the library's threads may outlive its use.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(tensorkiln_ort MODULE ${sources})
target_include_directories(tensorkiln_ort PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(tensorkiln_ort SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(tensorkiln_ort PRIVATE tensorkiln fmt::fmt)
target_link_options(tensorkiln_ort PRIVATE LINKER:-z,nodelete)
