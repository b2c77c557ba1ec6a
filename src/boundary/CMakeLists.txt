kiln_library(boundary LINKS kiln_format)
target_include_directories(kiln_boundary PUBLIC ${PROJECT_SOURCE_DIR}/include)
