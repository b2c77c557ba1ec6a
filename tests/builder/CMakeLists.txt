kiln_test(builder LINKS kiln_builder)
