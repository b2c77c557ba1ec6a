# `cmake --install`, and the Debian package. Whatever has one of TensorRT's names goes into a folder
# of our own, which no compiler, linker or loader searches unasked.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(headers ${CMAKE_INSTALL_INCLUDEDIR}/tensorkiln)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/Tensorkiln)
set(generated ${PROJECT_BINARY_DIR}/package)

# Every path is relative to the file that holds it, so an installed tree can be moved.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set_target_properties(kiln PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})

install(TARGETS kiln)
install(TARGETS tensorkiln EXPORT Tensorkiln INCLUDES DESTINATION ${headers})
get_target_property(stand_ins tensorkiln KILN_STAND_INS)
install(TARGETS ${stand_ins} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(DIRECTORY include/ DESTINATION ${headers})
install(FILES LICENSE README.md DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/tensorkiln)
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/tensorkiln)

# For build scripts that say -lnvinfer.
file(MAKE_DIRECTORY ${generated}/links)
get_target_property(names tensorkiln KILN_LINK_NAMES)
foreach(name ${names})
  file(CREATE_LINK ../libtensorkiln.so ${generated}/links/lib${name}.so SYMBOLIC)
endforeach()
install(DIRECTORY ${generated}/links/ DESTINATION ${CMAKE_INSTALL_LIBDIR}/tensorkiln)

install(EXPORT Tensorkiln NAMESPACE Tensorkiln:: FILE TensorkilnConfig.cmake DESTINATION ${package})
write_basic_package_version_file(${generated}/TensorkilnConfigVersion.cmake
                                 COMPATIBILITY AnyNewerVersion)
install(FILES ${generated}/TensorkilnConfigVersion.cmake DESTINATION ${package})

configure_file(cmake/tensorkiln.pc.in ${generated}/tensorkiln.pc @ONLY)
install(FILES ${generated}/tensorkiln.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME tensorkiln)
set(CPACK_PACKAGE_CONTACT "The Tensorkiln authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Inference engine for ONNX models with TensorRT's API")
set(CPACK_PACKAGE_DESCRIPTION "The library, its headers and the kiln command.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY >=)
include(CPack)
