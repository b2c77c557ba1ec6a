kiln_test(plan LINKS kiln_plan)
