kiln_library(builder LINKS kiln_network kiln_passes kiln_format)
