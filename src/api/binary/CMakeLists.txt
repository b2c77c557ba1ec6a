kiln_library(binary LINKS kiln_boundary ${CMAKE_DL_LIBS})
