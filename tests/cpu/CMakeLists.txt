kiln_test(cpu LINKS kiln_cpu)
