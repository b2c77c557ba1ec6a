kiln_library(passes LINKS kiln_eval)
