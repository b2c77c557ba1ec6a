kiln_library(runtime LINKS kiln_eval kiln_format kiln_plan)
