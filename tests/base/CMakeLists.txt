kiln_test(base LINKS kiln_base)
