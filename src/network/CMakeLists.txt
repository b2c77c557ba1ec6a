find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
kiln_library(network LINKS kiln_eval)
target_include_directories(kiln_network SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
