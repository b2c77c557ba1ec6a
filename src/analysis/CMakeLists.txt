kiln_library(analysis LINKS kiln_builder kiln_plan)
