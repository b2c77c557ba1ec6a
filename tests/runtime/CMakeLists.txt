kiln_test(runtime LINKS kiln_runtime kiln_cpu kiln_random_graph)
