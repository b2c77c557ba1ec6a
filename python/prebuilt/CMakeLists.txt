# Lets scikit-build-core pack the build folder KILN_BUILD, without compiling or reconfiguring it.
cmake_minimum_required(VERSION 3.22)
project(PrebuiltTensorkiln LANGUAGES NONE)

install(SCRIPT ${KILN_BUILD}/src/api/cmake_install.cmake COMPONENT Python)
install(SCRIPT ${KILN_BUILD}/python/cmake_install.cmake COMPONENT Python)
