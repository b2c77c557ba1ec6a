kiln_library(plan LINKS kiln_ir)
