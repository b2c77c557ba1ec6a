# Lets scikit-build-core pack the build folder KILN_BUILD, without compiling or reconfiguring it.
cmake_minimum_required(VERSION 3.22)
project(PrebuiltTensorkiln LANGUAGES NONE)

install(SCRIPT ${KILN_BUILD}/src/api/cmake_install.cmake COMPONENT Python)
install(SCRIPT ${KILN_BUILD}/python/cmake_install.cmake COMPONENT Python)

execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/../../tools/licenses.py
                        ${KILN_BUILD} ${SKBUILD_METADATA_DIR}/licenses/bundled
                RESULT_VARIABLE failed)
if(failed)
  message(WARNING "The wheel lacks the licences of what it bundles. Add them before you pass it on.")
endif()
