# A project of its own, which builds against an installed Tensorkiln:
#
#   cmake -S examples/cpp -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
#   cmake --build build-examples
#   build-examples/run examples/digits/model.onnx

cmake_minimum_required(VERSION 3.22)
project(TensorkilnExamples LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(Tensorkiln 0.1 REQUIRED)

foreach(example run dynamic_shapes refit)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE Tensorkiln::tensorkiln)
endforeach()
