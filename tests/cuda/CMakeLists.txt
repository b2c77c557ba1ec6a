kiln_test(cuda LINKS kiln_cuda kiln_emulator kiln_passes kiln_random_graph)
target_sources(test_cuda PRIVATE attention_cases.cpp batched_cases.cpp cases.cpp fused_cases.cpp
                                 handover_cases.cpp loop_cases.cpp)
