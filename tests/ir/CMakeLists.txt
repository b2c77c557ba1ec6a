kiln_test(ir LINKS kiln_ir)
