kiln_test(cpu LINKS kiln_cpu)
# With AVX-512, oneDNN leaves no product with weights to our own kernel.
add_test(NAME cpu_avx2 COMMAND test_cpu --gtest_filter=Products.*)
set_tests_properties(cpu_avx2 PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=AVX2)
