kiln_library(eval HOT LINKS kiln_ir)
target_compile_options(kiln_eval PRIVATE -fopenmp-simd $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
set_source_files_properties(gemm.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
