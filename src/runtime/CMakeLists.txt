kiln_library(runtime LINKS kiln_format)
