kiln_test(runtime LINKS kiln_runtime kiln_cpu)
