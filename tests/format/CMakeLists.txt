kiln_test(format LINKS kiln_format)
