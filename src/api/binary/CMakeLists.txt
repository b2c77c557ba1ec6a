kiln_library(binary LINKS kiln_boundary)
