kiln_test(eval LINKS kiln_eval)
