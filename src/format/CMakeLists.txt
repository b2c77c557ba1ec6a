find_program(KILN_FLATC flatc REQUIRED)
find_path(KILN_FLATBUFFERS_INCLUDE flatbuffers/flatbuffers.h REQUIRED)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/engine_generated.h
  COMMAND ${KILN_FLATC} --cpp --scoped-enums -o ${generated} ${CMAKE_CURRENT_SOURCE_DIR}/engine.fbs
  DEPENDS engine.fbs)

kiln_library(format LINKS kiln_ir)
target_sources(kiln_format PRIVATE ${generated}/engine_generated.h)
target_include_directories(kiln_format SYSTEM PRIVATE ${generated} ${KILN_FLATBUFFERS_INCLUDE})
