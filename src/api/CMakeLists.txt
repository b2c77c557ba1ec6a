find_package(nlohmann_json REQUIRED)

kiln_library(api FOLDERS kiln kiln/generation tensorrt tensorrt/layers LINKS kiln_session)
target_link_libraries(kiln_api PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(kiln/version.cpp PROPERTIES
                            COMPILE_DEFINITIONS KILN_VERSION="${PROJECT_VERSION}")

# The library that programs link. It takes all of each part that defines exported functions.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_library(tensorkiln SHARED $<TARGET_OBJECTS:kiln_api> $<TARGET_OBJECTS:kiln_plugins>
                              $<TARGET_OBJECTS:kiln_boundary>)
add_library(Tensorkiln::tensorkiln ALIAS tensorkiln)
target_include_directories(tensorkiln INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(tensorkiln PRIVATE kiln_api)
target_link_options(tensorkiln PRIVATE LINKER:--version-script=${exports})
# Not the release's number: a program that was linked against any release loads every later one.
set_target_properties(tensorkiln PROPERTIES SOVERSION 0 LINK_DEPENDS ${exports} LINKER_LANGUAGE CXX)

# What stands in for the libraries of TensorRT 10 and 11. They are modules, which have no soname, so
# that ldconfig never offers them for NVIDIA's.
foreach(major 10 11)
  set(stand_in tensorkiln_trt${major})
  add_library(${stand_in} MODULE tensorrt/unversioned.cpp)
  target_compile_definitions(${stand_in} PRIVATE KILN_FAMILY=trt_${major})
  target_include_directories(${stand_in} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${stand_in} PRIVATE tensorkiln)
  set_target_properties(${stand_in} PROPERTIES INSTALL_RPATH $ORIGIN)
  list(APPEND stand_ins ${stand_in})
endforeach()
set_target_properties(tensorkiln PROPERTIES KILN_STAND_INS "${stand_ins}")

# `kiln exec` finds the headers here as it does in an installed tree and in a wheel.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${PROJECT_BINARY_DIR}/include/tensorkiln SYMBOLIC)

set(in_wheel COMPONENT Python EXCLUDE_FROM_ALL)
install(TARGETS ${stand_ins} LIBRARY DESTINATION lib ${in_wheel})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ DESTINATION include/tensorkiln ${in_wheel})

# The names that TensorRT's programs give their linker. They carry no version, so a binary that was
# linked against NVIDIA's library loads this one only under `kiln exec`.
set(link_names nvinfer nvinfer_plugin nvonnxparser nvinfer_10 nvinfer_plugin_10 nvonnxparser_10
               tensorrt_rtx tensorrt_onnxparser_rtx)
set_target_properties(tensorkiln PROPERTIES KILN_LINK_NAMES "${link_names}")
foreach(name ${link_names})
  add_custom_command(TARGET tensorkiln POST_BUILD
                     COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_LINKER_FILE_NAME:tensorkiln>
                             $<TARGET_FILE_DIR:tensorkiln>/lib${name}.so)
endforeach()
