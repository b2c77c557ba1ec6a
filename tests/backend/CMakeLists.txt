add_executable(run_cases run_cases.cpp)
target_link_libraries(run_cases PRIVATE tensorkiln)

file(GLOB cases CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/cases/*/model.onnx)
list(TRANSFORM cases REPLACE "/model.onnx$" "")
add_test(NAME cases COMMAND run_cases ${cases})
