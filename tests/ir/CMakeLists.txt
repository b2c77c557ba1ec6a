kiln_test(ir LINKS kiln_plan)
