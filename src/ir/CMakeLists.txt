kiln_library(ir LINKS kiln_base)
